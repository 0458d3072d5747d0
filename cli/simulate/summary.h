/* The results of a simulation, for each queue. */
#pragma once

#include "base/json.h"
#include "base/units.h"

#include <stddef.h>

struct outside_summary {
    double cpu_seconds;
    double memory_byte_seconds;
    double gpu_seconds;
    uint64_t n_reclaimed;
    uint64_t n_deadlines_missed; /* of the queue's tasks, because of anyone's outside use */
};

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
    double kept_cpu_seconds;
    struct outside_summary outside;
    usec_t *waits; /* of each task, until it first started */
    size_t n_waits;
    size_t waits_capacity;
};

struct summary {
    struct queue_summary *queues; /* by position in the policy */
    size_t n_queues;
    uint64_t n_without_queue; /* rejected jobs */
    bool has_outside_use;
    struct outside_summary outside_without_queue;
    usec_t ended;
    double offered_cpu_seconds;
};

void summary_clear(struct summary *summary);
/* Both sort the waits. */
void summary_print(struct summary *summary);
json_t *summary_json(struct summary *summary);
