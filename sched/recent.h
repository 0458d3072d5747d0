/* Recent use: what each leaf and each of its users has used, on an average in which a moment counts
 * half as much with every `half-life`. The caller stores it, so that it outlives the core. */
#pragma once

#include "sched/sched.h"

struct sched_recent_use {
    const char *queue;            /* NULL for what the nodes have offered */
    const char *user;             /* NULL for the whole leaf */
    double average[RESOURCE_MAX]; /* in each resource's unit, counting up from 0 */
    usec_t typical_run;           /* of a user's tasks that have ended; 0 if none has */
};

/* Visits each record as it is at `now`, and forgets those that have faded. The strings are borrowed
 * for the visit. A visitor's negative result ends the walk and is returned. */
int sched_recent_use_visit(struct sched *sched, usec_t now,
                           int (*visit)(const struct sched_recent_use *use, void *userdata),
                           void *userdata);
/* Replaces one record. The time in which no core ran counts for nothing. */
int sched_recent_use_restore(struct sched *sched, const struct sched_recent_use *use);
