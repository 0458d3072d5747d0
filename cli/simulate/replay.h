/* Plays a workload to the real scheduling core on a virtual clock, in the agent's place. */
#pragma once

#include "cli/simulate/summary.h"
#include "cli/simulate/workload.h"
#include "config/config.h"
#include "sched/history.h"

struct replay_options {
    usec_t until; /* USEC_NEVER to go on until nothing more can happen */
    bool print_events;
    struct history *history; /* to sample the queues into, or NULL */
    const char *file_name;   /* the workload's, for errors */
};

/* Takes out of `config` the settings that the workload's format has no data for. The summary
 * borrows from it. False after printing why the workload does not fit the configuration. */
bool replay(struct config *config, const struct workload *workload, struct replay_options options,
            struct summary *ret_summary);
