/* What history and usage share: the jobs of a period, one at a time, with all of their attempts. */
#pragma once

#include "cli/client/selection.h"

extern const struct verb_option history_query_options[];

/* Checks the options. `ret_since` is in seconds since the epoch, and 0 without --since. Returns an
 * exit status. */
int history_query_parse(const struct invocation *invocation, double *ret_since);

/* Returns an exit status. */
int history_query_visit_jobs(const struct invocation *invocation, double since, job_visitor *visit,
                             void *context);

/* Leaves out the attempts that ended before `since`. */
typedef void attempt_visitor(const json_t *job, const json_t *task, json_t *attempt, void *context);
int history_query_visit_attempts(const struct invocation *invocation, double since,
                                 attempt_visitor *visit, void *context);
