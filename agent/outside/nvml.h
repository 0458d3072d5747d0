/* Asks NVIDIA's management library which processes compute on a GPU. It is loaded at run time.
 * Every call may block, and only one thread at a time may make them. */
#pragma once

#include "base/cleanup.h"
#include "config/gpus.h"

#include <sys/types.h>

/* All zeroes is not loaded. */
struct nvml {
    bool is_loaded;
    bool is_open; /* it holds the GPUs' files, so that none can sleep or be reset */
    char failure[200];
};

struct nvml_pids {
    pid_t *pids;
    size_t count;
};

static inline void nvml_pids_cleanup(struct nvml_pids *list) {
    free(list->pids);
}

/* False if the kernel shows that no program uses CUDA. This touches no GPU. */
bool nvml_may_have_processes(void);

/* These three return false with the reason in `failure`. */
bool nvml_load(struct nvml *nvml);
bool nvml_open(struct nvml *nvml);
/* Those that only draw, as a display server does, are left out. A PID may be of another namespace.
 */
bool nvml_list(struct nvml *nvml, const struct gpu *gpu, struct nvml_pids *ret_list);

void nvml_close(struct nvml *nvml);
