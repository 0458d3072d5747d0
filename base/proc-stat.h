/* What /proc says of one process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct proc_stat {
    char name[16];
    char state;
    bool ended; /* a zombie, with no thread left running */
    bool kernel_thread;
    bool environment_is_empty; /* and not merely out of reach, as in the middle of an exec */
    pid_t parent;
    pid_t session;
    uint64_t start_ticks;
};

/* -ESRCH if there is no such process. */
int proc_stat_read(pid_t pid, struct proc_stat *ret_stat);
int proc_stat_parse(const char *text, struct proc_stat *ret_stat);
int proc_real_uid(pid_t pid, uid_t *ret_uid);
