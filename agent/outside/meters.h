/* The kernel's counters for the whole machine and for one cgroup. Memory never includes the page
 * cache, since the kernel frees that for whoever needs it. */
#pragma once

#include "base/units.h"

#define CGROUP_MOUNT "/sys/fs/cgroup"

struct machine_memory {
    int64_t total_bytes;
    int64_t available_bytes;
    bool is_container; /* whose limit is the total */
};

/* In a container that has a limit, these are the container's figures. */
int meter_machine_memory(struct machine_memory *ret_memory);
/* All that its CPUs have worked since the boot. */
usec_t meter_machine_cpu_time(void);

/* `cgroup` is a directory of v1 or v2. Both are negative if it has no such counter. */
int64_t meter_memory(int directory_fd, const char *cgroup);
usec_t meter_cpu_time(int directory_fd, const char *cgroup);
