/* Lets a process into a running attempt, for `capsched run --in`. The keeper has no part in it, and
 * nothing is recorded: from then on the process is one of the attempt's like any other. */
#pragma once

#include "agent/node/node.h"
#include "cgroup/cgroup.h"

enum entry_verdict {
    ENTRY_OPEN,
    ENTRY_NOT_HERE,
    ENTRY_STARTING, /* its command has not been executed yet */
    ENTRY_FROZEN,
    ENTRY_ENDING, /* its first process has gone, or it is being killed */
};

struct entry_facts {
    uid_t uid;
    pid_t first_pid;
    pid_t command_pid; /* another, if the first process only holds a terminal */
    const char *mark;  /* as in struct cgroup_entry */
};

/* Sets the facts unless the attempt is not here. Only the uid is known unless it is open. */
enum entry_verdict node_check_entry(const struct node *node, struct attempt_id id,
                                    struct entry_facts *ret_facts);
/* For an attempt that is open. -EBUSY if the process is in another attempt, whose limits, freeze
 * and kill it would escape. */
int node_open_door(const struct node *node, struct attempt_id id, pid_t pid,
                   struct cgroup_door *ret_door);
