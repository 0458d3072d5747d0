/* Which jobs a verb is about: by id, or by filter. */
#pragma once

#include "cli/client/target.h"

extern const struct verb_option filter_options[];
bool filter_given(const struct invocation *invocation);
/* Whom --me or --user names, or NULL. */
const char *filter_user(const struct invocation *invocation);
/* Sets user, queue and state, but for those that `parameters` has. A queue that is gone may still
 * have jobs in the history, so `ret_queue_problem` is NULL, or what to say if nothing is found.
 * Returns an exit status. */
int filters_add_parameters(struct client *client, const struct invocation *invocation,
                           json_t *parameters, const char **ret_queue_problem);

/* Fails unless there are ids or filters, and not both. Returns an exit status. */
int selection_check(const struct invocation *invocation);

/* Visits the jobs that pass the filters, with `parameters` added to those of ListJobs. The
 * visitor's scratch strings do not last, and its first failure ends the walk. Returns an exit
 * status. */
typedef int job_visitor(json_t *job, void *context);
int jobs_visit(struct client *client, const struct invocation *invocation, json_t *parameters,
               job_visitor *visit, void *context);

/* Calls `visit` for each task of the target, a page at a time; its scratch strings do not last.
 * Returns the job without its tasks, or NULL after saying why. */
typedef void task_visitor(const json_t *job, json_t *task, void *context);
json_t *job_visit_tasks(struct client *client, const json_t *target, task_visitor *visit,
                        void *context);
/* The same, but after the first task it may pass over those that have no attempt. */
json_t *job_visit_started_tasks(struct client *client, const json_t *target, task_visitor *visit,
                                void *context);
/* The index at which to go on after this answer of GetJob. NULL at the end. */
json_t *page_next_task(const json_t *page, bool only_started);

/* For the verbs that look at one job, which may have ended long ago. */
extern const struct verb_option before_cluster_options[];
void target_read_before_cluster(const struct invocation *invocation, json_t *target);
