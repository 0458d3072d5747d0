/* The machine's GPUs, as NVIDIA's driver lists them. It does so as soon as it is loaded, while
 * their device files are often made only when a program first wants them. */
#pragma once

#include "base/resources.h"

#include <stdbool.h>

#define GPU_RESOURCE "gpu"

enum {
    NVIDIA_MAJOR = 195,
    NVIDIA_LAST_GPU_MINOR = 247, /* those above are for what all GPUs share, such as nvidiactl */
    RENDER_MAJOR = 226,          /* /dev/dri/renderDN, by which the kernel gives out AMD's GPUs */
    RENDER_FIRST_MINOR = 128,
    RENDER_LAST_MINOR = 255,
    GPU_UUID_SIZE = 41,
};

struct gpu {
    unsigned minor_number;    /* its file is /dev/nvidia and this */
    unsigned bus_rank;        /* CUDA's number for it by PCI_BUS_ID, if no GPU is hidden */
    char uuid[GPU_UUID_SIZE]; /* empty if unknown: some drivers learn it at the GPU's first use */
    bool has_mig;
};

struct gpus {
    struct gpu items[DEVICES_MAX]; /* by minor number */
    size_t count;
    bool has_driver;    /* one that says which file is which GPU's */
    bool awaits_driver; /* there is an NVIDIA card, and nothing says how many */
    bool has_amd;
};

/* Leaves out the GPUs that the driver excludes, or that our container lacks. With no driver to
 * ask, as in some containers, it goes by the device files. `root` is "" but in tests. This wakes a
 * sleeping GPU, and may block. */
int gpus_find(const char *root, struct gpus *ret_gpus);
/* A number that changes when a GPU or a MIG instance comes or goes. It never waits for a GPU. */
int gpus_fingerprint(const char *root, uint64_t *ret_fingerprint);
bool gpus_equal(const struct gpus *a, const struct gpus *b);
/* NULL if there is none. */
const struct gpu *gpus_get(const struct gpus *gpus, unsigned minor_number);

/* Whether the file is an NVIDIA GPU's, by its device number or else by its name. */
bool gpu_file_is_nvidia(const char *file, unsigned *ret_minor_number);
bool gpu_file_is_render_node(const char *file, unsigned *ret_minor_number);
