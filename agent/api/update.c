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

static void update(struct call *call) {
    const struct job *job = call_find_job(call);
    if (!job || job->ended != 0) {
        call_query(call, query_job, refuse_ended);
        return;
    }
    const struct actor actor = caller_as_actor(call, job);
    struct job_spec spec = job_get_spec(job);
    if (!call_check_actor(call, job, &actor) || !request_read(call, &spec))
        return;
    AUTO_FREE char *name = json_to_bytes(call_parameter(call, "name"));
    if (call_parameter(call, "name"))
        spec.name = name;
    struct admission admission = {0};
    const int r =
        spec.name ? job_update(call->controller, &actor, job->id, &spec, &admission) : -ENOMEM;
    if (!call_check_admission(call, r, &admission))
        return;

    json_t *notes = admission_notes(&admission);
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
    .parameters = PARAMETERS(PARAMETER_JOB_ID),
    .job_fields = FOR_UPDATE,
};
