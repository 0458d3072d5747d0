/* Update: changes what a job's tasks start with from now on. */
#include "agent/api/prerequisites.h"
#include "agent/api/request.h"
#include "agent/controller/conditions.h"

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

static void update(struct call *call);

/* False if the call has been answered, or continues after a query. */
static bool check_waiting(struct call *call, const struct job *job) {
    struct admission admission = {0};
    if (call_parameter(call, "at_once") && !job->indices.is_array)
        (void)admission_refuse(&admission, ADMISSION_REFUSED, "Job %" PRId64 " is no array.",
                               job->id);
    else if (conditions_are_given(call->parameters))
        (void)conditions_admit(call->controller, job, call->parameters, &admission);
    return call_check_admission(call, 0, &admission) &&
           prerequisites_check_for_update(call, update);
}

static void update(struct call *call) {
    const struct job *job = call_find_job(call);
    if (!job || job->ended != 0) {
        call_query(call, query_job, refuse_ended);
        return;
    }
    const struct actor actor = caller_as_actor(call, job);
    struct job_spec spec = job_get_spec(job);
    if (!call_check_actor(call, job, &actor) || !request_read(call, &spec) ||
        !check_waiting(call, job))
        return;
    AUTO_FREE char *name = json_to_bytes(call_parameter(call, "name"));
    if (call_parameter(call, "name"))
        spec.name = name;
    struct admission admission = {0};
    int r = spec.name ? job_update(call->controller, &actor, job->id, &spec, &admission) : -ENOMEM;
    if (r == 0 && admission.verdict == ADMISSION_OK && conditions_are_given(call->parameters))
        r = conditions_update(call->controller, job->id, call->parameters);
    if (!call_check_admission(call, r, &admission))
        return;

    json_t *notes = admission_notes(&admission);
    notes_add_for_request(notes, call, &spec);
    if (job_find_earlier_attempt(job))
        notes_add(notes, "Tasks that already run keep their queue, resources and time limit.");
    json_decref(call->result);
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
