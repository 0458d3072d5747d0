/* Update: changes what a job's tasks start with from now on. */
#include "agent/api/request.h"
#include "agent/controller/dispatch.h"

#include <inttypes.h>

static void refuse_ended(struct call *call) {
    uint32_t number;
    if (call_check_stored_job(call, true, &number))
        call_fail(
            call, ERROR_REFUSED,
            "Job %" PRId64
            " has ended. `capsched retry` runs its failed tasks again, and takes --mem and --time.",
            call_integer(call, "id", 0));
}

/* A job's name, or its retries, can change even where the job would no longer be admitted. */
static bool changes_request(const struct call *call) {
    static const char *const keys[] = {"queue", "resources", "time_limit", "no_preempt"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (call_parameter(call, keys[i]))
            return true;
    return false;
}

static int apply(struct call *call, struct job *job, const struct sched_job_spec *spec) {
    struct controller *controller = call->controller;
    AUTO_FREE char *name = json_to_bytes(call_parameter(call, "name"));
    const int r = !name && call_parameter(call, "name")
                      ? -ENOMEM
                      : sched_job_update(controller->sched, job->scheduled, spec);
    if (r < 0)
        return r;
    if (name)
        job_rename(job, MOVE(name));
    job->retries = (uint32_t)call_integer(call, "retries", job->retries);
    const struct sched_job_spec updated = job_spec(job);
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields,
              "%s updated job %" PRId64 " (%s) of %s: it is in queue %s at priority %" PRId32
              ", and asks for %s.",
              call->peer->name, job->id, job->name, fields.user, fields.queue, updated.priority,
              format_resources(controller_names(controller), &updated.request).text);
    save_job(controller, job);
    dispatch_soon(controller);
    return 0;
}

static void update(struct call *call) {
    struct job *job = call_find_job(call);
    if (!job || job->ended != 0) {
        call_query(call, query_job, refuse_ended);
        return;
    }
    struct sched_job_spec spec = job_spec(job);
    if (!call_check_manager(call, job->owner->uid, job->owner->name, spec.queue) ||
        !request_read(call, job->attachment, &spec))
        return;
    struct sched_admission admission = {.verdict = ADMIT_OK};
    const struct sched_identity identity = caller_identity(call);
    if (changes_request(call))
        sched_admit(call->controller->sched, &identity, &spec, job->scheduled, &admission);
    if (admission.verdict != ADMIT_OK) {
        call_fail_admission(call, &admission);
        return;
    }
    json_t *notes = request_notes(&admission);
    if (changes_request(call) && job->counts[JOB_RUNNING] + job->counts[JOB_SUSPENDED] > 0)
        (void)json_array_append_new(
            notes,
            json_string("Tasks that already run keep their queue, resources and time limit."));
    call->result = json_pack("{so}", "notes", notes);
    const int r = apply(call, job, &spec);
    if (r < 0)
        call_fail_errno(call, r);
    else
        call_after_save(call, call_reply_result);
}

const struct method method_update = {
    .name = "Update",
    .run = update,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID, PARAMETERS_OF_REQUEST),
};
