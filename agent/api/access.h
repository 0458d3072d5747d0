/* Finding the job that a call names, and who may do what to it. Those that take the call's `id` or
 * `task` fail the call when they return false or NULL. */
#pragma once

#include "agent/api/methods.h"
#include "agent/controller/change.h"

/* `job` is as in ListJobs. */
bool caller_owns(const struct call *call, const json_t *job);
/* The owner, the queue's admins and operators. Needs the caller's names. */
bool caller_may_manage(const struct call *call, uid_t owner, const char *owner_name,
                       const char *queue);
struct sched_identity caller_identity(const struct call *call);

/* The job of `id` if it is in memory. Does not fail the call. */
struct job *call_find_job(const struct call *call);
void call_fail_no_job(struct call *call, job_id_t id);
/* ALL_TASKS if the call names none. */
bool call_task_number(struct call *call, struct task_indices indices, uint32_t *ret_number);
bool call_check_manager(struct call *call, uid_t owner, const char *owner_name, const char *queue);

/* Whether the cluster has room for one more unfinished job of this user's. */
bool call_check_weight(struct call *call, uid_t owner, const char *owner_name);

/* A query whose result is {} if there is no job `id`, or has its "job" as in ListJobs. */
void query_job(struct call *call, struct store_reader *reader);
/* The same, where `complete` adds to the job. */
typedef int job_completer_fn(const struct call *call, json_t *job, const struct job_row *row,
                             struct store_reader *reader);
void query_job_with(struct call *call, struct store_reader *reader, job_completer_fn *complete);
/* After query_job(): checks that the job and the task exist, and with `must_manage` that the caller
 * may change them. */
bool call_check_stored_job(struct call *call, bool must_manage, uint32_t *ret_number);
