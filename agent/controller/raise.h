/* Gives a job's running tasks the longer time limit, or the larger memory, that an update has given
 * the job. Nothing is ever taken from a task that runs, since that could end it. */
#pragma once

#include "agent/controller/job.h"

struct host;

enum raise_kind {
    RAISE_TIME,
    RAISE_MEMORY,
};

struct raise_outcome {
    uint32_t n_raised;
    uint32_t n_borrowed; /* of those, how many were guaranteed until now */
    uint32_t n_refused;
    uint32_t n_with_more; /* than their job asks for now */
    char refusal[768];    /* sentences on the first that was refused */
    /* NULL, or a node on which a task with more time would now outlast the start of a drain. */
    const struct host *closing_host;
};

/* It is safe to repeat. */
void job_raise(struct controller *controller, const struct actor *actor, job_id_t id,
               enum raise_kind kind, struct raise_outcome *ret_outcome);
