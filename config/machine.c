#include "config/machine.h"

#include <sched.h>
#include <stdio.h>

enum {
    KERNEL_CPUS_MAX = 8192
};

/* The CPUs that we may run on, which tasks inherit: a cpuset or taskset narrows them. */
static int64_t count_cpus(void) {
    cpu_set_t sets[KERNEL_CPUS_MAX / CPU_SETSIZE];
    if (sched_getaffinity(getpid(), sizeof(sets), sets) == 0)
        return CPU_COUNT_S(sizeof(sets), sets);
    return sysconf(_SC_NPROCESSORS_ONLN);
}

struct config_machine machine_detect(void) {
    struct config_machine machine = {
        .cpus_milli = count_cpus() * MILLI,
        .memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
    };
    if (gethostname(machine.host_name, sizeof(machine.host_name) - 1) < 0 || !*machine.host_name)
        (void)snprintf(machine.host_name, sizeof(machine.host_name), "localhost");
    return machine;
}
