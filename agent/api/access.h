/* Finding the job that a call names, and who may do what to it. Those that take the call's `id` or
 * `task` fail the call when they return false or NULL. */
#pragma once

#include "agent/api/methods.h"
#include "agent/controller/change.h"

bool caller_is(const struct call *call, uid_t uid, const char *name);
/* `job` is as in ListJobs. */
bool caller_owns(const struct call *call, const json_t *job);
/* AUTHORITY_NONE if the caller may not change such a job. Both need the caller's names. */
enum authority caller_authority(const struct call *call, uid_t owner, const char *owner_name,
                                const char *queue);
/* This one also counts the queues that its tasks still run in after an update. */
struct actor caller_as_actor(const struct call *call, const struct job *job);
struct sched_identity caller_identity(const struct call *call);

/* The job of `id` if it is in memory. Does not fail the call. */
const struct job *call_find_job(const struct call *call);
void call_fail_no_job(struct call *call, job_id_t id);
/* ALL_TASKS if the call names none. */
bool call_task_number(struct call *call, struct task_indices indices, uint32_t *ret_number);
/* `action` is such as "drain a node". */
bool call_check_operator(struct call *call, const char *action);
bool call_check_actor(struct call *call, const struct job *job, const struct actor *actor);

/* For before an admission. False if the user's part of the database has to be counted first: the
 * call then goes on with `again`, and has no result. */
bool call_count_storage(struct call *call, uid_t owner, const char *owner_name,
                        call_step_fn *again);

/* A query whose result is {} if there is no job `id`, or has its "job" as in ListJobs. */
void query_job(struct call *call, struct store_reader *reader);
/* The same, where `complete` adds to the job. */
typedef int job_completer_fn(const struct call *call, json_t *job, const struct job_row *row,
                             struct store_reader *reader);
void query_job_with(struct call *call, struct store_reader *reader, job_completer_fn *complete);
/* After query_job(): checks that the job and the task exist, and with `must_manage` that the caller
 * may change them. */
bool call_check_stored_job(struct call *call, bool must_manage, uint32_t *ret_number);
