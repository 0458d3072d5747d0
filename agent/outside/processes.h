/* A holder's processes: finding them, choosing which to end, and reaching them. */
#pragma once

#include "base/proc-stat.h"

#include <stddef.h>

struct holder_process {
    struct proc_stat stat;
    int64_t memory_bytes; /* 0 until it is measured */
    pid_t pid;
    bool is_on_wanted_gpu;
};

struct holder_processes {
    struct holder_process *items;
    size_t count;
};

void holder_processes_clear(struct holder_processes *processes);

/* These three block. `inner` are the cgroups of the holders below it, which are left out. */
int holder_processes_find(const char *cgroup, char *const *inner,
                          struct holder_processes *ret_processes);
void holder_processes_measure(struct holder_processes *processes);
/* Writes one line, escaped, to their terminals. One that takes no output now is passed over. */
void holder_processes_tell(const struct holder_processes *processes, const char *text);

/* Keeps only those that must end to leave the wanted GPUs and to free `excess_bytes`. */
void holder_processes_choose(struct holder_processes *processes, int64_t excess_bytes);
/* -ESRCH if it has ended, even if another process has its PID. */
int holder_process_signal(const struct holder_process *process, int signal);
