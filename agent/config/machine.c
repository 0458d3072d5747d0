#include "agent/config/machine.h"

#include "base/array.h"
#include "base/text.h"

#include <dirent.h>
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

/* Not nvidiactl, nvidia-uvm and the like, which all GPUs share. */
static int is_gpu(const struct dirent *entry) {
    const char *number = text_after(entry->d_name, "nvidia");
    return number && *number && number[strspn(number, "0123456789")] == '\0';
}

int machine_find_gpus(const char *directory, char ***ret_files) {
    struct dirent **entries;
    const int count = scandir(directory, &entries, is_gpu, versionsort);
    if (count < 0) {
        *ret_files = NULL;
        return errno == ENOMEM ? -ENOMEM : 0;
    }
    AUTO(strings_free) char **files = NULL;
    int r = 0;
    for (int i = 0; i < count; i++) {
        AUTO_FREE char *path = text_format("%s/%s", directory, entries[i]->d_name);
        if (r == 0 && i < DEVICES_MAX)
            r = path ? strings_append(&files, path) : -ENOMEM;
        free(entries[i]);
    }
    free(entries);
    if (r == 0)
        *ret_files = MOVE(files);
    return r;
}

int machine_detect(struct config_machine *ret_machine) {
    *ret_machine = (struct config_machine){
        .cpus_milli = count_cpus() * MILLI,
        .memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
    };
    char *name = ret_machine->host_name;
    if (gethostname(name, sizeof(ret_machine->host_name) - 1) < 0 || *name == '\0')
        (void)snprintf(name, sizeof(ret_machine->host_name), "localhost");
    return machine_find_gpus("/dev", &ret_machine->gpu_files);
}
