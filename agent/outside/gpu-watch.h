/* Which outside processes compute on the node's GPUs. The driver can take seconds to answer, so it
 * is asked on a thread of its own, and a reading goes by the last answer. */
#pragma once

#include "agent/outside/reading.h"
#include "config/config.h"

#include <systemd/sd-event.h>

struct gpu_watch;

/* What tells the tasks' use of the GPUs from outside use. */
struct task_gpus {
    pid_t keeper;
    device_mask_t held; /* by tasks that have started */
};

struct gpu_watch_events {
    struct task_gpus (*get_task_gpus)(void *userdata);
    /* The driver has answered. `has_changed` means that a reading would now be different. */
    void (*answered)(void *userdata, bool has_changed);
    void *userdata;
};

int gpu_watch_new(sd_event *event, const struct gpu_watch_events *events,
                  struct gpu_watch **ret_watch);
void gpu_watch_free(struct gpu_watch *watch);
DEFINE_AUTO(struct gpu_watch *, gpu_watch_free);
/* It does nothing while the node has no NVIDIA GPU, or outside use is not counted. */
void gpu_watch_set_config(struct gpu_watch *watch, const struct config *config);

/* Whether the last answer is to a question from `since` or later. If not, it asks. */
bool gpu_watch_refresh(struct gpu_watch *watch, usec_t since);
/* Sets the holders' `gpus`. What is no other holder's goes to the HOLDER_SYSTEM. */
void gpu_watch_fill(const struct gpu_watch *watch, struct holder_reading *holders,
                    size_t n_holders);
device_mask_t gpu_watch_busy(const struct gpu_watch *watch);
/* The GPUs on which this outside process computes. */
device_mask_t gpu_watch_of_process(const struct gpu_watch *watch, pid_t pid);
/* NULL, or why some GPU cannot be watched, and what to do. */
const char *gpu_watch_advice(const struct gpu_watch *watch);
