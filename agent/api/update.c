/* Update: changes what a job's tasks start with from now on, and raises what its running tasks
 * have. */
#include "agent/api/prerequisites.h"
#include "agent/api/request.h"
#include "agent/controller/conditions.h"
#include "agent/controller/host.h"
#include "agent/controller/raise.h"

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

/* Of the queue that the job is in after this call. */
static bool is_admin_of_target(const struct call *call, const struct actor *actor,
                               const struct job_spec *spec) {
    struct sched_admission choice;
    const char *queue = sched_choose_queue(controller_sched(call->controller), &actor->identity,
                                           spec->queue, &choice);
    return actor_is_admin_of(call->controller, actor, queue ? queue : spec->queue);
}

/* Returns how many running tasks did not get what the job has now. */
static uint32_t raise_running(const struct call *call, const struct actor *actor,
                              const struct job_spec *spec, enum raise_kind kind, json_t *notes) {
    struct raise_outcome outcome = {0};
    job_raise(call->controller, actor, spec->id, kind, &outcome);
    const bool is_time = kind == RAISE_TIME;
    const struct formatted amount = is_time ? format_duration(spec->time_limit)
                                            : format_size(spec->request.amount[RESOURCE_MEMORY]);
    if (outcome.n_raised > 0)
        notes_add(notes, "%" PRIu32 " running %s now %s %s%s.", outcome.n_raised,
                  outcome.n_raised == 1 ? "task" : "tasks", outcome.n_raised == 1 ? "has" : "have",
                  amount.text, is_time ? " in all" : " of memory");
    const struct host *host = outcome.closing_host;
    if (host)
        notes_add(
            notes, "But what runs on node %s is stopped before that: %s%s.", host->name,
            host->drain.is_on ? "" : "it has ",
            (host->drain.is_on ? drain_describe(&host->drain) : drain_describe_window(&host->drain))
                .text);
    if (outcome.n_borrowed > 0)
        notes_add(notes,
                  "That passes the queue's guarantee, so %" PRIu32
                  " of them %s now borrowed, and may be reclaimed.",
                  outcome.n_borrowed, outcome.n_borrowed == 1 ? "is" : "are");
    if (outcome.n_refused > 0)
        notes_add(notes, "%s", outcome.refusal);
    if (outcome.n_refused > 1)
        notes_add(notes, "In all, %" PRIu32 " running tasks keep the %s that they had.",
                  outcome.n_refused, is_time ? "time limit" : "memory");
    if (outcome.n_with_more > 0)
        notes_add(notes, "Tasks that already run keep their %s, since less could end them.",
                  is_time ? "longer time limit" : "larger memory");
    return outcome.n_refused;
}

static bool changes_fixed_terms(const struct call *call) {
    const json_t *resources = call_parameter(call, "resources");
    return call_parameter(call, "queue") || call_parameter(call, "no_preempt") ||
           json_object_size(resources) > (json_member(resources, "memory") ? 1 : 0);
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
    if (call_parameter(call, "time_limit") && is_admin_of_target(call, &actor, &spec))
        spec.given |= GIVEN_TIME_BY_ADMIN;
    struct admission admission = {0};
    int r = spec.name ? job_update(call->controller, &actor, job->id, &spec, &admission) : -ENOMEM;
    if (r == 0 && admission.verdict == ADMISSION_OK && conditions_are_given(call->parameters))
        r = conditions_update(call->controller, job->id, call->parameters);
    if (!call_check_admission(call, r, &admission))
        return;

    json_t *notes = admission_notes(&admission);
    notes_add_for_request(notes, call, &spec);
    json_int_t n_refused = 0;
    if (call_parameter(call, "time_limit"))
        n_refused += raise_running(call, &actor, &spec, RAISE_TIME, notes);
    if (json_member(call_parameter(call, "resources"), "memory"))
        n_refused += raise_running(call, &actor, &spec, RAISE_MEMORY, notes);
    if (changes_fixed_terms(call) && job_find_earlier_attempt(job))
        notes_add(notes, "Tasks that already run keep their queue and resources. Only --time and "
                         "--mem can be raised for them.");
    json_decref(call->result);
    call->result = json_pack("{so sI}", "notes", notes, "raises_refused", n_refused);
    call_after_save(call, call_reply_result);
}

const struct method method_update = {
    .name = "Update",
    .run = update,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID),
    .job_fields = FOR_UPDATE,
};
