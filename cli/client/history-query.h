/* The period that history and usage take, and its jobs, one at a time, with all of their attempts.
 */
#pragma once

#include "cli/client/selection.h"

/* In seconds since the epoch. It has `since` and not `until`, which by default are 0 and INFINITY.
 */
struct period {
    double since;
    double until;
};

extern const struct verb_option history_query_options[];

/* Checks the options. Returns an exit status. */
int history_query_parse(const struct invocation *invocation, struct period *ret_period);

/* Returns an exit status. */
int history_query_visit_jobs(const struct invocation *invocation, struct period period,
                             job_visitor *visit, void *context);

/* Leaves out the attempts that lie outside the period. A --state in which a task has ended is about
 * how the attempt did, whatever became of its job. */
typedef void attempt_visitor(const json_t *job, const json_t *task, json_t *attempt, void *context);
int history_query_visit_attempts(const struct invocation *invocation, struct period period,
                                 attempt_visitor *visit, void *context);
