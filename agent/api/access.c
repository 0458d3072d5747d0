#include "agent/api/access.h"

#include "agent/api/job-json.h"
#include "base/text.h"

#include <inttypes.h>

struct sched_identity caller_identity(const struct call *call) {
    return (struct sched_identity){call->peer->name, call->peer->group_names};
}

/* A call has no controller when it is about this node's archive, whose users are numbers. */
bool caller_is(const struct call *call, uid_t uid, const char *name) {
    if (call->controller && controller_options(call->controller)->users_by_name)
        return name && text_equal(call->peer->name, name);
    return call->peer->uid == uid;
}

enum authority caller_authority(const struct call *call, uid_t owner, const char *owner_name,
                                const char *queue) {
    const struct sched_identity identity = caller_identity(call);
    if (call->peer->is_operator)
        return AUTHORITY_OPERATOR;
    if (sched_is_queue_admin(controller_sched(call->controller), queue, &identity))
        return AUTHORITY_QUEUE_ADMIN;
    return caller_is(call, owner, owner_name) ? AUTHORITY_OWNER : AUTHORITY_NONE;
}

/* Moving a job neither takes its running tasks from their queue's admins, nor makes its owner one
 * of them. */
struct actor caller_as_actor(const struct call *call, const struct job *job) {
    const struct owner *owner = job->owner;
    const bool is_owner = caller_is(call, owner->uid, owner->name);
    const char *queue = job_sched_spec(job).queue;
    enum authority authority = caller_authority(call, owner->uid, owner->name, queue);
    LIST_FOREACH (const struct attempt, attempt, &job->placed, placed_link) {
        if (text_equal(attempt->queue, queue))
            continue;
        queue = attempt->queue;
        const enum authority there = caller_authority(call, owner->uid, owner->name, queue);
        authority = is_owner ? MIN(authority, there) : MAX(authority, there);
    }
    return (struct actor){caller_identity(call), authority};
}

const struct job *call_find_job(const struct call *call) {
    const struct job *job = controller_find_job(call->controller, call_integer(call, "id", 0));
    return job && !job->is_new ? job : NULL;
}

void call_fail_no_job(struct call *call, job_id_t id) {
    const bool was_given_out = id >= 1 && id <= controller_last_job_id(call->controller);
    if (was_given_out && controller_options(call->controller)->has_archives)
        call_fail(call, ERROR_NO_SUCH_JOB,
                  "The cluster has no job %" PRId64
                  ". History is kept for %s, and a job from before "
                  "its node joined can only be looked at, on that node.",
                  id, format_duration(call->context->config->keep_history).text);
    else if (was_given_out)
        call_fail(call, ERROR_NO_SUCH_JOB,
                  "There is no job %" PRId64 " any more: history is kept for %s.", id,
                  format_duration(call->context->config->keep_history).text);
    else
        call_fail(call, ERROR_NO_SUCH_JOB,
                  "There is no job %" PRId64 ". `capsched jobs --all` lists them.", id);
}

bool call_task_number(struct call *call, struct task_indices indices, uint32_t *ret_number) {
    const int64_t index = call_integer(call, "task", -1);
    *ret_number = ALL_TASKS;
    if (index < 0 || task_number(indices, index, ret_number))
        return true;
    call_fail(
        call, ERROR_NO_SUCH_JOB,
        "Job %" PRId64 " has no task %" PRId64 ": its tasks are %" PRIu32 " to %" PRIu32 "%s.",
        call_integer(call, "id", 0), index, indices.first, task_index(indices, indices.count - 1),
        indices.list       ? ", with gaps"
        : indices.step > 1 ? ", in steps"
                           : "");
    return false;
}

static bool check_authority(struct call *call, enum authority authority, const char *owner_name,
                            const char *queue) {
    if (authority != AUTHORITY_NONE)
        return true;
    call_fail(call, ERROR_NOT_PERMITTED,
              "Job %" PRId64
              " belongs to %s. Only they, the admins of queue %s and root may change it.",
              call_integer(call, "id", 0), owner_name, queue);
    return false;
}

bool call_check_actor(struct call *call, const struct job *job, const struct actor *actor) {
    return check_authority(call, actor->authority, job->owner->name, job_sched_spec(job).queue);
}

static void read_storage(struct call *call, struct store_reader *reader) {
    storage_count_read(&call->storage_count, reader);
    call->result = json_null();
}

static void take_storage(struct call *call) {
    storage_count_end(call->controller, &call->storage_count);
    json_decref(MOVE(call->result));
    call->after_count(call);
}

bool call_count_storage(struct call *call, uid_t owner, const char *owner_name,
                        call_step_fn *again) {
    storage_count_clear(&call->storage_count);
    const int r = storage_count_begin(call->controller, owner, owner_name, &call->storage_count);
    call->after_count = again;
    if (r < 0)
        call_fail_errno(call, r);
    else if (r > 0)
        call_query(call, read_storage, take_storage);
    return r == 0;
}

bool caller_owns(const struct call *call, const json_t *job) {
    return caller_is(call, (uid_t)json_integer_value(json_member(job, "uid")),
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
    const char *user = json_member_text(job, "user");
    const char *queue = json_member_text(job, "queue");
    if (must_manage &&
        !check_authority(call, caller_authority(call, owner, user, queue), user, queue))
        return false;
    AUTO_INDICES struct task_indices indices = {0};
    const int r = indices_from_json(json_member(job, "array"), &indices);
    if (r < 0)
        call_fail_errno(call, r);
    return r == 0 && call_task_number(call, indices, ret_number);
}

bool call_check_operator(struct call *call, const char *action) {
    if (!call->peer->is_operator)
        call_fail(call, ERROR_NOT_PERMITTED, "Only root may %s. Try again with sudo.", action);
    return call->peer->is_operator;
}
