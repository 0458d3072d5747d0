/* Retry: the failed tasks of a job, and with them the jobs that its failure cancelled. */
#include "agent/controller/retry.h"
#include "agent/api/job-json.h"
#include "agent/api/request.h"

#include <inttypes.h>

enum {
    DEPENDENTS_NAMED = 5
};

static void free_retry(void *userdata) {
    retry_free(userdata);
}

static void read_retry(struct call *call, struct store_reader *reader) {
    struct retry *retry = call->userdata;
    if (retry_read(retry, reader, call_integer(call, "id", 0), call_integer(call, "task", -1)) < 0)
        return;
    call->result =
        retry->n_jobs == 0 ? json_object() : json_pack("{so}", "job", job_json(retry->jobs[0].row));
}

static struct actor actor_for(const struct call *call, const struct job_row *row) {
    return (struct actor){caller_identity(call),
                          caller_authority(call, (uid_t)row->uid, row->user, row->queue)};
}

/* If the job is not queued again, returns false and the admission says why. */
static bool retry_dependent(struct call *call, const struct stored_job *stored,
                            struct admission *ret_admission) {
    const struct actor actor = actor_for(call, stored->row);
    struct job_spec spec;
    if (actor.authority == AUTHORITY_NONE)
        return admission_refuse(ret_admission, ADMISSION_NOT_PERMITTED,
                                "It belongs to %s, who can retry it.", stored->row->user);
    if (!stored_job_get_spec(call->controller, stored, &spec, ret_admission))
        return false;
    const int64_t count = stored_job_retry(call->controller, stored, &actor, &spec, ret_admission);
    if (count < 0)
        return admission_refuse(ret_admission, ADMISSION_REFUSED, "%s.", strerror((int)-count));
    return count > 0;
}

static void retry_dependents(struct call *call, const struct retry *retry, json_t *notes) {
    size_t n_retried = 0;
    size_t n_left = 0;
    for (size_t i = 1; i < retry->n_jobs; i++) {
        const struct stored_job *stored = &retry->jobs[i];
        struct admission admission = {0};
        if (!stored_job_is_retryable(stored))
            continue;
        if (!retry_dependent(call, stored, &admission)) {
            if (++n_left <= DEPENDENTS_NAMED)
                notes_add(notes, "Job %" PRId64 " stays cancelled. %s", stored->row->id,
                          admission.message);
        } else if (++n_retried <= DEPENDENTS_NAMED) {
            notes_add(notes, "Job %" PRId64 ", which its failure had cancelled, is queued again.",
                      stored->row->id);
        }
    }
    if (n_retried > DEPENDENTS_NAMED)
        notes_add(notes, "%zu more jobs are queued again.", n_retried - DEPENDENTS_NAMED);
    if (n_left > DEPENDENTS_NAMED)
        notes_add(notes, "%zu more jobs stay cancelled.", n_left - DEPENDENTS_NAMED);
}

static void retry_jobs(struct call *call, const struct retry *retry) {
    const struct stored_job *stored = &retry->jobs[0];
    const struct actor actor = actor_for(call, stored->row);
    struct admission admission = {0};
    struct job_spec spec;
    int64_t count = 0;
    if (stored_job_is_retryable(stored) &&
        stored_job_get_spec(call->controller, stored, &spec, &admission)) {
        if (!request_read(call, &spec))
            return;
        count = stored_job_retry(call->controller, stored, &actor, &spec, &admission);
    }
    if (!call_check_admission(call, (int)MIN(count, 0), &admission))
        return;
    json_t *notes = admission_notes(&admission);
    if (count > 0)
        retry_dependents(call, retry, notes);
    json_decref(call->result);
    call->result = json_pack("{sI so*}", "changed", (json_int_t)count, "notes", notes);
    call_after_save(call, call_reply_result);
}

static void start_retry(struct call *call);

static void finish_retry(struct call *call) {
    const struct retry *retry = call->userdata;
    uint32_t number;
    if (!call_check_stored_job(call, true, &number))
        return;
    const struct job_row *row = retry->jobs[0].row;
    if (save_failure(call->controller))
        call_fail(call, ERROR_FAILED, "The agent cannot write its database: %s. Try again later.",
                  save_failure(call->controller));
    else if (retry_is_stale(call->controller, retry))
        start_retry(call);
    else if (call_count_storage(call, (uid_t)row->uid, row->user, start_retry))
        retry_jobs(call, retry);
}

static void start_retry(struct call *call) {
    struct retry *retry = retry_new(call->controller);
    if (!retry) {
        call_fail_errno(call, -ENOMEM);
        return;
    }
    if (call->userdata)
        retry_free(call->userdata);
    call->userdata = retry;
    call->free_userdata = free_retry;
    call_query(call, read_retry, finish_retry);
}

const struct method method_retry = {
    .name = "Retry",
    .run = start_retry,
    .is_unrepeatable = true,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID, PARAMETER_TASK),
    .job_fields = FOR_RETRY,
};
