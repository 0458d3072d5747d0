/* The methods that change a job's tasks. Each is answered once the change is on disk. */
#include "agent/api/access.h"
#include "agent/api/request.h"

#include <inttypes.h>
#include <signal.h>

static void answer_for_ended_job(struct call *call) {
    uint32_t number;
    if (!call_check_stored_job(call, true, &number))
        return;
    call_reply(call, call_parameter(call, "signal") ? json_pack("{sb}", "delivered", false)
                                                    : json_pack("{si}", "changed", 0));
}

/* NULL if the call has been dealt with. */
static const struct job *find_own_job(struct call *call, struct actor *ret_actor,
                                      uint32_t *ret_number) {
    const struct job *job = call_find_job(call);
    if (!job) {
        call_query(call, query_job, answer_for_ended_job);
        return NULL;
    }
    *ret_actor = caller_as_actor(call, job);
    return call_check_actor(call, job, ret_actor) &&
                   call_task_number(call, job->indices, ret_number)
               ? job
               : NULL;
}

static void answer_changed(struct call *call, int64_t count) {
    if (count < 0) {
        call_fail_errno(call, (int)count);
        return;
    }
    call->result = json_pack("{sI}", "changed", (json_int_t)count);
    call_step_aside(call);
    call_after_save(call, call_reply_result);
}

static void apply(struct call *call) {
    const enum change change =
        call_flag(call, "now") ? CHANGE_CANCEL_NOW : (enum change)call->method->variant;
    struct actor actor;
    uint32_t number;
    const struct job *job = find_own_job(call, &actor, &number);
    if (!job)
        return;
    const enum authority holder =
        number == ALL_TASKS ? change_holder(job, change)
                            : change_holder_of_task(call->controller, job, number, change);
    if (holder > actor.authority) {
        call_fail(call, ERROR_NOT_PERMITTED, "Job %" PRId64 " was %s by %s. Ask them to %s it.",
                  job->id, change == CHANGE_RESUME ? "suspended" : "held", authority_name(holder),
                  change == CHANGE_RESUME ? "resume" : "release");
        return;
    }
    answer_changed(call, change_job(call->controller, job->id, number, change, &actor));
}

/* False if the call has been answered. */
static bool check_later_feature(struct call *call, const char *feature) {
    struct admission admission = {0};
    (void)admit_later_feature(call->controller, feature, &admission);
    return call_check_admission(call, 0, &admission);
}

static void requeue(struct call *call) {
    struct actor actor;
    uint32_t number;
    const struct job *job = find_own_job(call, &actor, &number);
    if (job && !job_is_requeueable(job))
        call_fail(call, ERROR_REFUSED, "Job %" PRId64 " is never requeued: it %s.", job->id,
                  job->attachment ? "is attached to its caller"
                                  : "has --no-requeue or --on-reclaim cancel");
    else if (job && check_later_feature(call, "Requeueing"))
        answer_changed(call, change_requeue(call->controller, job->id, number,
                                            call_flag(call, "hold"), &actor));
}

static void send_signal(struct call *call) {
    const char *to = json_member_text(call->parameters, "to");
    const int target = to ? WORD_FIND(signal_target_names, to) : SIGNAL_TO_COMMAND;
    if (target < 0) {
        call_fail(call, ERROR_INVALID_REQUEST, "`to` must be command, script, steps or all.");
        return;
    }
    struct actor actor;
    uint32_t number;
    const struct job *job = find_own_job(call, &actor, &number);
    if (!job || (target != SIGNAL_TO_COMMAND && !check_later_feature(call, "A signal's target")))
        return;
    const int64_t count = change_signal(job, number, (int)call_integer(call, "signal", 0), target);
    call_reply(call, json_pack("{sb}", "delivered", count > 0));
}

#define CHANGE_METHOD(method_name, change, ...)                                                    \
    {                                                                                              \
        .name = (method_name), .run = apply, .variant = (change), .needs_names = true,             \
        .acts_on_arrival = true, .parameters = PARAMETERS(PARAMETER_JOB_ID, __VA_ARGS__)           \
    }

const struct method method_hold = CHANGE_METHOD("Hold", CHANGE_HOLD, PARAMETER_TASK);
const struct method method_release = CHANGE_METHOD("Release", CHANGE_RELEASE, PARAMETER_TASK);
const struct method method_suspend = CHANGE_METHOD("Suspend", CHANGE_SUSPEND, PARAMETER_TASK);
const struct method method_resume = CHANGE_METHOD("Resume", CHANGE_RESUME, PARAMETER_TASK);
const struct method method_cancel =
    CHANGE_METHOD("Cancel", CHANGE_CANCEL, PARAMETER_TASK, {"now", FIELD_FLAG, 0, 0, false});
const struct method method_signal = {
    .name = "Signal",
    .run = send_signal,
    .is_unrepeatable = true,
    .needs_names = true,
    .parameters =
        PARAMETERS(PARAMETER_JOB_ID, PARAMETER_TASK, {"signal", FIELD_INTEGER, 1, NSIG - 1, true},
                   {"to", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false}),
};
const struct method method_requeue = {
    .name = "Requeue",
    .run = requeue,
    .is_unrepeatable = true,
    .needs_names = true,
    .parameters = PARAMETERS(PARAMETER_JOB_ID, PARAMETER_TASK, {"hold", FIELD_FLAG, 0, 0, false}),
};
