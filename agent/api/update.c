/* Update: changes what a job's tasks start with from now on. */
#include "agent/api/request.h"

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

static void log_updated(const struct call *call, const struct job *job) {
    const struct sched_job_spec spec = job_spec(job);
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields,
              "%s updated job %" PRId64 " (%s) of %s: it is in queue %s at priority %" PRId32
              ", and asks for %s.",
              call->peer->name, job->id, job->name, fields.user, fields.queue, spec.priority,
              format_resources(controller_names(call->controller), &spec.request).text);
}

static void update(struct call *call) {
    struct job *job = call_find_job(call);
    if (!job || job->ended != 0) {
        call_query(call, query_job, refuse_ended);
        return;
    }
    const struct actor actor = caller_as_actor(call, job);
    struct job_request request = job_request_of(job);
    struct admission admission;
    if (!call_check_actor(call, job, &actor) || !request_read(call, &request))
        return;
    if (!job_admit(call->controller, &actor, job, &request, &admission)) {
        call_fail_admission(call, &admission);
        return;
    }
    AUTO_FREE char *name = json_to_bytes(call_parameter(call, "name"));
    const int r = !name && call_parameter(call, "name")
                      ? -ENOMEM
                      : job_set_request(call->controller, job, &request);
    if (r < 0) {
        call_fail_errno(call, r);
        return;
    }
    if (name)
        job_rename(job, MOVE(name));
    log_updated(call, job);

    json_t *notes = admission_notes(&admission);
    const struct sched_job_spec spec = job_spec(job);
    notes_add_for_request(notes, call, &spec);
    if (job_find_earlier_attempt(job))
        notes_add(notes, "Tasks that already run keep their queue, resources and time limit.");
    call->result = json_pack("{so}", "notes", notes);
    call_after_save(call, call_reply_result);
}

const struct method method_update = {
    .name = "Update",
    .run = update,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID, PARAMETERS_OF_REQUEST),
};
