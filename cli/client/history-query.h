/* The period that history and usage take, and its jobs, one at a time, with their attempts. */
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

/* Gets each job with one page of its tasks after another, of which the first is the job's own
 * `tasks`. These two return an exit status, and the visitor's first failure ends the walk. */
typedef int task_page_visitor(const json_t *job, const json_t *tasks, bool is_last, void *context);
int history_query_visit_jobs(const struct invocation *invocation, struct period period,
                             task_page_visitor *visit, void *context);

/* Leaves out the attempts that lie outside the period. A --state in which a task has ended is about
 * how the attempt did, whatever became of its job. */
typedef void attempt_visitor(const json_t *job, const json_t *task, json_t *attempt, void *context);
int history_query_visit_attempts(const struct invocation *invocation, struct period period,
                                 attempt_visitor *visit, void *context);
