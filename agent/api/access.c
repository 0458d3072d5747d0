#include "agent/api/access.h"

#include "agent/api/job-json.h"
#include "agent/api/limits.h"

#include <inttypes.h>

struct sched_identity caller_identity(const struct call *call) {
    return (struct sched_identity){call->peer->name, call->peer->group_names};
}

bool caller_may_manage(const struct call *call, uid_t owner, const char *owner_name,
                       const char *queue) {
    const struct sched_identity identity = caller_identity(call);
    return peer_is_user(call->peer, owner, owner_name) || peer_is_operator(call->peer) ||
           sched_is_queue_admin(call->controller->sched, queue, &identity);
}

struct job *call_find_job(const struct call *call) {
    struct job *job = job_find(call->controller, call_integer(call, "id", 0));
    return job && !job->is_new ? job : NULL;
}

void call_fail_no_job(struct call *call, job_id_t id) {
    if (id >= 1 && id <= call->controller->last_job_id && call->controller->is_clustered)
        call_fail(call, ERROR_NO_SUCH_JOB,
                  "The cluster has no job %" PRId64
                  ". History is kept for %s, and a job from before "
                  "its node joined can only be looked at, on that node.",
                  id, format_duration(call->controller->config->keep_history).text);
    else if (id >= 1 && id <= call->controller->last_job_id)
        call_fail(call, ERROR_NO_SUCH_JOB,
                  "There is no job %" PRId64 " any more: history is kept for %s.", id,
                  format_duration(call->controller->config->keep_history).text);
    else
        call_fail(call, ERROR_NO_SUCH_JOB,
                  "There is no job %" PRId64 ". `capsched jobs --all` lists them.", id);
}

bool call_task_number(struct call *call, struct task_indices indices, uint32_t *ret_number) {
    const int64_t index = call_integer(call, "task", -1);
    *ret_number = ALL_TASKS;
    if (index < 0 || task_number(indices, index, ret_number))
        return true;
    call_fail(call, ERROR_NO_SUCH_JOB,
              "Job %" PRId64 " has no task %" PRId64 ": its tasks are %" PRIu32 " to %" PRIu32
              "%s.",
              call_integer(call, "id", 0), index, indices.first,
              task_index(indices, indices.count - 1), indices.step > 1 ? ", in steps" : "");
    return false;
}

bool call_check_manager(struct call *call, uid_t owner, const char *owner_name, const char *queue) {
    if (caller_may_manage(call, owner, owner_name, queue))
        return true;
    call_fail(call, ERROR_NOT_PERMITTED,
              "Job %" PRId64
              " belongs to %s. Only they, the admins of queue %s and root may change it.",
              call_integer(call, "id", 0), owner_name, queue);
    return false;
}

bool call_check_weight(struct call *call, uid_t owner, const char *owner_name) {
    const bool is_full = call->controller->weight_kib >= LIMIT_WEIGHT_KIB;
    if (!is_full &&
        owner_holdings(call->controller, owner, owner_name).weight_kib < LIMIT_WEIGHT_KIB_PER_USER)
        return true;
    call_fail(call, ERROR_LIMIT_EXCEEDED,
              "The unfinished jobs of %s are at the limit of %s in etcd, with their commands and "
              "environments. Wait for some to end. An array counts as one job.",
              is_full ? "the cluster" : owner_name,
              format_size((is_full ? LIMIT_WEIGHT_KIB : LIMIT_WEIGHT_KIB_PER_USER) * KIB).text);
    return false;
}

bool caller_owns(const struct call *call, const json_t *job) {
    return peer_is_user(call->peer, (uid_t)json_integer_value(json_member(job, "uid")),
                        json_member_text(job, "user"));
}

void query_job_with(struct call *call, struct store_reader *reader, job_completer_fn *complete) {
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_job(reader, call_integer(call, "id", 0));
    struct job_row row;
    if (!store_next(&cursor, &row)) {
        call->result = json_object();
        return;
    }
    AUTO_JSON json_t *job = job_json(&row);
    if (job && (!complete || complete(call, job, &row, reader) >= 0))
        call->result = json_pack("{sO}", "job", job);
}

void query_job(struct call *call, struct store_reader *reader) {
    query_job_with(call, reader, NULL);
}

bool call_check_stored_job(struct call *call, bool must_manage, uint32_t *ret_number) {
    const json_t *job = json_member(call->result, "job");
    if (!job) {
        call_fail_no_job(call, call_integer(call, "id", 0));
        return false;
    }
    const uid_t owner = (uid_t)json_integer_value(json_member(job, "uid"));
    return (!must_manage || call_check_manager(call, owner, json_member_text(job, "user"),
                                               json_member_text(job, "queue"))) &&
           call_task_number(call, job_json_indices(job), ret_number);
}
