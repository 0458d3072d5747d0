/* Retry: failed tasks have left memory, and perhaps their job has, so they come back from disk. */
#include "agent/api/job-json.h"
#include "agent/api/request.h"
#include "agent/controller/records.h"
#include "base/array.h"

#include <inttypes.h>

struct retry {
    uint64_t n_retries_before;
    struct job_row *job; /* one allocation, with its text */
    uint16_t weight_kib; /* 0 on one machine */

    struct task_row *failed;
    size_t n_failed;
    size_t capacity;
};

static void retry_free(void *userdata) {
    struct retry *retry = userdata;
    free(retry->job);
    free(retry->failed);
    free(retry);
}

static uint16_t read_weight_kib(struct store_reader *reader, job_id_t id) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_launch(reader, id);
    struct launch_row row;
    return store_next(&cursor, &row) && row.description && row.environment ? launch_weight_kib(&row)
                                                                           : 0;
}

static void read_failed(struct call *call, struct store_reader *reader) {
    struct retry *retry = call->userdata;
    const job_id_t id = call_integer(call, "id", 0);
    AUTO(store_cursor_end) struct store_cursor job = store_select_job(reader, id);
    AUTO(store_cursor_end) struct store_cursor tasks = store_select_tasks(
        reader, id, call_integer(call, "task", 0), call_integer(call, "task", INT64_MAX));
    struct job_row job_row;
    struct task_row row;
    if (!store_next(&job, &job_row)) {
        call->result = json_object();
        return;
    }
    retry->job = store_copy_row(&job, &job_row);
    while (store_next(&tasks, &row)) {
        if (WORD_FIND(job_state_names, row.state) != JOB_FAILED)
            continue;
        if (ARRAY_RESERVE(retry->failed, retry->capacity, retry->n_failed + 1) < 0)
            return;
        row.state = NULL;
        retry->failed[retry->n_failed++] = row;
    }
    if (call->controller->is_clustered)
        retry->weight_kib = read_weight_kib(reader, id);
    if (retry->job)
        call->result = json_pack("{so}", "job", job_json(&job_row));
}

static int revive_task(struct controller *controller, struct job *job, const struct task_row *row) {
    uint32_t number;
    if (!task_number(job->indices, row->task, &number))
        return -EBADMSG;
    struct task *task = task_find(controller, job, number);
    const int r = task ? 0 : task_new(controller, job, number, JOB_FAILED, &task);
    if (r < 0)
        return r;
    task->n_attempts = (uint32_t)row->n_attempts;
    task->memory_bytes =
        row->memory > job_spec(job).request.amount[RESOURCE_MEMORY] ? row->memory : 0;
    task->n_failures = 0;
    task->awaits_save = true;
    task_set_state(controller, task, job->untouched_state == JOB_HELD ? JOB_HELD : JOB_WAITING);
    task_offer(controller, task);
    return 0;
}

static bool changes_request(const struct call *call) {
    return call_parameter(call, "resources") || call_parameter(call, "time_limit");
}

/* A job that had ended comes in like a new one. Fails the call and returns false if it may not. */
static bool admit(struct call *call, const struct job *job, const struct job_row *row,
                  struct sched_job_spec *ret_spec) {
    const struct sched_identity identity = caller_identity(call);
    struct sched_admission admission = {.verdict = ADMIT_OK};
    const int r = job_spec_from_row(call->controller, row, ret_spec);
    if (job)
        *ret_spec = job_spec(job);
    if (r == -ENXIO)
        call_fail(call, ERROR_REFUSED,
                  "Job %" PRId64 " asks for a resource that no node has any more.", row->id);
    else if (r < 0)
        call_fail_errno(call, r);
    if (r < 0 || !request_read(call, false, ret_spec) ||
        (!job && !call_check_weight(call, (uid_t)row->uid, row->user)))
        return false;
    if (!job || changes_request(call))
        sched_admit(call->controller->sched, &identity, ret_spec, job ? job->scheduled : NULL,
                    &admission);
    if (admission.verdict != ADMIT_OK)
        call_fail_admission(call, &admission);
    return admission.verdict == ADMIT_OK;
}

/* Returns how many tasks wait again. */
static int64_t revive(struct call *call, struct job *job, const struct retry *retry,
                      const struct sched_job_spec *spec) {
    struct controller *controller = call->controller;
    int r = job ? 0 : job_from_row(controller, retry->job, &job);
    if (r < 0)
        return r;
    job_set_weight(controller, job, retry->weight_kib);
    struct sched_job_spec own_spec = *spec;
    own_spec.userdata = job;
    r = changes_request(call) ? sched_job_update(controller->sched, job->scheduled, &own_spec) : 0;
    if (job->ended != 0)
        range_set_clear(&job->untouched);
    size_t count = 0;
    while (r == 0 && count < retry->n_failed &&
           (r = revive_task(controller, job, &retry->failed[count])) == 0)
        count++;
    save_job(controller, job); /* if nothing came back, this also drops the job again */
    if (count == 0)
        return r;
    job->ended = 0;
    if (job->counts[JOB_FAILED] == 0)
        free(MOVE(job->failure));
    job_offer(controller, job);
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields, "%s retried %zu failed %s of job %" PRId64 " of %s.",
              call->peer->name, count, count == 1 ? "task" : "tasks", job->id, fields.user);
    return (int64_t)count;
}

static void start_retry(struct call *call);

static void apply(struct call *call) {
    const struct retry *retry = call->userdata;
    struct server *server = call->server;
    struct job *job = call_find_job(call);
    uint32_t number;
    if (!call_check_stored_job(call, true, &number))
        return;
    if (save_failure(call->controller)) {
        call_fail(call, ERROR_FAILED, "The agent cannot write its database: %s. Try again later.",
                  save_failure(call->controller));
        return;
    }
    if (retry->n_retries_before != server->n_retries || (!job && retry->job->ended == ROW_NULL)) {
        start_retry(call); /* what we read is out of date */
        return;
    }
    if (retry->job->caller && retry->n_failed > 0) {
        call_fail(call, ERROR_REFUSED,
                  "Job %" PRId64 " was attached to its caller. Start it again with `capsched run`.",
                  retry->job->id);
        return;
    }
    struct sched_job_spec spec;
    if (retry->n_failed > 0 && !admit(call, job, retry->job, &spec))
        return;
    const int64_t count = retry->n_failed > 0 ? revive(call, job, retry, &spec) : 0;
    server->n_retries += count > 0;
    json_decref(call->result);
    call->result = json_pack("{sI}", "changed", (json_int_t)count);
    if (count < 0)
        call_fail_errno(call, (int)count);
    else
        call_after_save(call, call_reply_result);
}

static void start_retry(struct call *call) {
    struct retry *retry = calloc(1, sizeof(*retry));
    if (!retry) {
        call_fail_errno(call, -ENOMEM);
        return;
    }
    if (call->userdata)
        retry_free(call->userdata);
    retry->n_retries_before = call->server->n_retries;
    call->userdata = retry;
    call->free_userdata = retry_free;
    call_query(call, read_failed, apply);
}

const struct method method_retry = {
    .name = "Retry",
    .run = start_retry,
    .needs_names = true,
    .parameters =
        PARAMETERS(PARAMETER_JOB_ID, PARAMETER_TASK, {"resources", PARAMETER_OBJECT, 0, 0, false},
                   {"time_limit", PARAMETER_SECONDS, 0, SECONDS_MAX, false}),
};
