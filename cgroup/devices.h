/* Denying a group some devices, by their numbers, and allowing all others. It may still make a
 * denied device's file, which opens nothing: NVIDIA's libraries make the files that are missing. */
#pragma once

#include "cgroup/group.h"

/* The program loaded last. Loading one costs far more than making a group, and all tasks without a
 * device are denied the same set. All zeroes is none. */
struct device_program {
    void *code;
    size_t size;
    int fd;
};

void device_program_clear(struct device_program *program);

/* 0 if we may load device programs and attach them in this v2 hierarchy. */
int devices_probe_bpf(const struct hierarchy *unified);
/* 0 if we may write rules in this v1 hierarchy. */
int devices_probe_v1(const struct hierarchy *hierarchy);
int devices_deny(const struct hierarchy *hierarchy, struct device_program *last, const char *group,
                 const struct cgroup_devices *devices);
/* Denies them to all but root in any v2 cgroup, until the descriptor that it returns is closed. */
int devices_deny_to_users(int group_fd, const struct cgroup_devices *devices);
