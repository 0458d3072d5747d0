/* When the keeper is told to stop, each task gets its warning and its grace, as from the agent. At
 * a reboot the agent has gone by then, so the keeper does it, from the agent's ledgers. An agent
 * that is there leaves the warnings to it. */
#pragma once

#include "agent/keeper/defaults.h"
#include "agent/keeper/records.h"
#include "cgroup/process-tree.h"

struct shutdown_task;

/* All zeroes is a shutdown that has not begun. */
struct shutdown {
    struct shutdown_task *tasks; /* by name */
    size_t n_tasks;
    struct process_table process_table;
};

/* The supervisor's part, which allocates nothing. From here on no task starts, and however one
 * exits, it is lost. Returns the moment by which the worker should be done. */
usec_t shutdown_order(const struct records *records);

/* The worker's part, to be called after each wait. Returns when to call it again at the latest, or
 * USEC_NEVER once all tasks have gone. */
usec_t shutdown_step(struct shutdown *shutdown, const struct records *records,
                     const struct defaults *defaults, usec_t now);
void shutdown_clear(struct shutdown *shutdown);
