/* Which jobs a verb is about: by id, or by filter. */
#pragma once

#include "cli/client/client.h"

/* "7" as {"id":7}, and "7.3" as {"id":7,"task":3}. NULL after a usage error. */
json_t *target_parse(const struct verb *verb, const char *text);
/* An array of all the arguments, so that a typo in the last is found before the first is acted
 * on. */
json_t *targets_parse(const struct invocation *invocation);
/* "Job 7" or "Task 7.3", as a scratch string. */
const char *show_target(const json_t *target);

extern const struct verb_option filter_options[];
bool filter_given(const struct invocation *invocation);
/* Whom --me or --user names, or NULL. */
const char *filter_user(const struct invocation *invocation);
/* The jobs that pass the filters, unfinished ones unless --all or --state says otherwise. Returns
 * an exit status. */
int jobs_select(struct client *client, const struct invocation *invocation, json_t **ret_jobs);

/* The same, a job at a time, with `parameters` added to those of ListJobs. The visitor's scratch
 * strings do not last, and its first failure ends the walk. */
typedef int job_visitor(json_t *job, void *context);
int jobs_visit(struct client *client, const struct invocation *invocation, json_t *parameters,
               job_visitor *visit, void *context);

/* Calls `visit` for each task of the target, a page at a time; its scratch strings do not last.
 * Returns the job without its tasks, or NULL after saying why. */
typedef void task_visitor(json_t *task, void *context);
json_t *job_visit_tasks(struct client *client, const json_t *target, task_visitor *visit,
                        void *context);

/* For the verbs that look at one job, which may have ended long ago. */
extern const struct verb_option before_cluster_options[];
void target_read_before_cluster(const struct invocation *invocation, json_t *target);
