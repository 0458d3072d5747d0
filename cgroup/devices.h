/* Denying a group some devices, by their numbers, and allowing all others. It may still make a
 * denied device's file, which opens nothing: NVIDIA's libraries make the files that are missing. */
#pragma once

#include "cgroup/group.h"

enum {
    DEVICE_PROGRAMS_KEPT = 16
};

/* The programs loaded last. Loading one costs far more than making a group, and the tasks of a
 * node are denied the same few sets over and over. All zeroes is empty. */
struct device_programs {
    struct device_program {
        void *code; /* NULL if the slot is free */
        size_t size;
        int fd;
    } slots[DEVICE_PROGRAMS_KEPT];
    size_t next_slot;
};

void device_programs_clear(struct device_programs *programs);

/* 0 if we may load device programs and attach them in this v2 hierarchy. */
int devices_probe_bpf(const struct hierarchy *unified);
/* 0 if we may write rules in this v1 hierarchy. */
int devices_probe_v1(const struct hierarchy *hierarchy);
int devices_deny(const struct hierarchy *hierarchy, struct device_programs *programs,
                 const char *group, const struct cgroup_devices *devices);
