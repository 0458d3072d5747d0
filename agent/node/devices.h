/* Devices as resources: which ones a task gets, and which it is refused. */
#pragma once

#include "agent/node/node.h"
#include "cgroup/cgroup.h"

static inline bool device_is_granted(device_mask_t mask, size_t position) {
    return position < DEVICES_MAX && (mask >> position & 1);
}

device_mask_t devices_gpus_of(const struct node *node, const struct device_grant *grant);
/* Those of the attempts that have gone to the keeper. */
device_mask_t devices_gpus_in_use(const struct node *node);

/* Changes the booking's devices for free ones where other attempts hold them, or where they are
 * gone. False if too few are free, or if one of its GPUs is in outside use. */
bool devices_choose_free(const struct node *node, struct attempt_booking *booking);

/* What a task with `grant` may not open. The caller frees the ranges. */
int devices_find_denied(const struct node *node, const struct device_grant *grant,
                        struct cgroup_devices *ret_denied);
