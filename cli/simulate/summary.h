/* The results of a simulation, for each queue. */
#pragma once

#include "base/units.h"

#include <stddef.h>

struct queue_summary {
    const char *path; /* borrowed; NULL for a queue that has children, and for the total */
    uint64_t n_jobs;
    uint64_t n_rejected;
    uint64_t n_finished;
    uint64_t n_cancelled;
    uint64_t n_evictions;
    uint64_t n_suspensions;
    uint64_t n_observed;
    uint64_t n_deadlines_missed;
    double cpu_seconds; /* with those that were lost */
    double lost_cpu_seconds;
    usec_t *waits; /* of each task, until it first started */
    size_t n_waits;
    size_t waits_capacity;
};

struct summary {
    struct queue_summary *queues; /* by position in the policy */
    size_t n_queues;
    uint64_t n_without_queue; /* rejected jobs */
    usec_t ended;
    double offered_cpu_seconds;
};

void summary_clear(struct summary *summary);
/* Both sort the waits. */
void summary_print(struct summary *summary);
void summary_print_json(struct summary *summary);
