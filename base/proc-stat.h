/* What /proc says of one process. */
#pragma once

#include "base/units.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct proc_stat {
    char name[16];
    char state;
    bool ended; /* a zombie, with no thread left running */
    bool kernel_thread;
    bool has_executed;         /* since its fork */
    bool environment_is_empty; /* and not merely out of reach, as in the middle of an exec */
    pid_t parent;
    pid_t session;
    dev_t terminal; /* its controlling one, or 0 */
    uint64_t start_ticks;
    usec_t cpu_time; /* with that of the children it has waited for */
};

/* -ESRCH if there is no such process. */
int proc_stat_read(pid_t pid, struct proc_stat *ret_stat);
int proc_stat_read_thread(pid_t pid, pid_t thread, struct proc_stat *ret_stat);
int proc_stat_parse(const char *text, struct proc_stat *ret_stat);
int proc_real_uid(pid_t pid, uid_t *ret_uid);
/* Its cgroup on v2, or else in systemd's own hierarchy, allocated. It is "/" if there is neither.
 */
int proc_read_cgroup(pid_t pid, char **ret_path);
