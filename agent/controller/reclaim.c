#include "agent/controller/reclaim.h"

#include "agent/controller/announce.h"
#include "agent/controller/attempt-events.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/notices.h"
#include "agent/controller/queue-history.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"

#include <stdio.h>

struct sentence {
    char text[768];
};

static struct formatted time_until(usec_t moment) {
    const usec_t remaining = moment - now_monotonic();
    /* Round it, so that a grace of 30 s is not logged as 29.998 s. */
    const usec_t grain = remaining > 2 * USEC_PER_SEC ? USEC_PER_SEC / 10 : USEC_PER_MSEC;
    return format_duration(remaining > 0 ? (remaining + grain / 2) / grain * grain : 0);
}

static struct formatted time_worked(const struct attempt *attempt) {
    return format_duration(attempt_time_worked(attempt));
}

void reclaim_note_claim(struct controller *controller, const struct sched_action *action) {
    const struct job *job = action->job_userdata;
    const struct sched_job_spec spec = job_sched_spec(job);
    struct log_fields fields = job_log_fields(job);
    fields.has_task = true;
    fields.task = task_index(job->indices, action->task);
    const struct formatted label = job_task_label(job, action->task);

    if (action->kind == SCHED_MISS) {
        statistics_count_miss(&controller->statistics, fields.queue, action->is_for_outside);
        queue_history_count(controller, fields.queue, SAMPLED_MISSED_DEADLINE);
        fields.reason = action->is_for_outside ? "outside-use" : NULL;
        log_event(EVENT_DEADLINE_MISSED, &fields,
                  "Queue %s did not get room for %s of %s by its deadline: %s.", fields.queue,
                  label.text, fields.user, action->explanation);
        return;
    }
    static const char *const rights[GROUND_COUNT] = {
        [GROUND_GUARANTEE] = "of its share",     [GROUND_PART] = "as a user's part",
        [GROUND_USER_TURN] = "as a user's turn", [GROUND_UNIT] = "as its one whole unit",
        [GROUND_QUEUE_TURN] = "as its turn",
    };
    const enum claim_ground ground = action->claimant.ground;
    const usec_t due = action->kind == SCHED_CLAIM ? action->moment : USEC_NEVER;
    /* A sharing claim is found again after a restart, if it still has its ground. */
    if (ground == GROUND_GUARANTEE)
        save_claim(controller, job->id, fields.task, due);
    else
        announce_claim(controller, job->id, fields.task, due);
    fields.reason = claim_ground_names[ground];
    if (action->kind == SCHED_CLAIM)
        log_event(EVENT_CLAIM_OPENED, &fields, "Queue %s claims %s %s for %s of %s, due in %s.",
                  fields.queue,
                  format_resources(controller_resource_names(controller), &spec.request).text,
                  rights[ground], label.text, fields.user, time_until(due).text);
}

static bool is_for_pressure(const struct sched_action *action) {
    return action->reason == END_NODE_PRESSURE;
}

static struct sentence describe_claim(const struct controller *controller, const struct job *job,
                                      const struct sched_claimant *claimant) {
    static const struct {
        const char *before_queue;
        const char *after_queue;
    } words[GROUND_COUNT] = {
        [GROUND_GUARANTEE] = {"", ""},
        [GROUND_PART] = {"a teammate is below their part of ", " and"},
        [GROUND_USER_TURN] = {"it is the turn of a teammate in ", ", who"},
        [GROUND_UNIT] = {"", " is due one whole unit of what it has none of, and"},
        [GROUND_QUEUE_TURN] = {"it is the turn of ", ", which"},
    };
    struct sentence need;
    (void)snprintf(need.text, sizeof(need.text), "%squeue %s%s needs %.256s%s for %s of %s",
                   words[claimant->ground].before_queue, claimant->queue,
                   words[claimant->ground].after_queue,
                   format_resources(controller_resource_names(controller), &claimant->lacking).text,
                   claimant->ground == GROUND_GUARANTEE ? " back" : "",
                   job_task_label(job, claimant->task).text, claimant->user);
    return need;
}

static struct sentence describe_need(const struct controller *controller,
                                     const struct sched_action *action) {
    struct sentence need = {"the node is short of memory"};
    const struct sched_claimant *claimant = &action->claimant;
    const struct job *job = is_for_pressure(action) ? NULL : job_find(controller, claimant->job);
    if (job)
        need = describe_claim(controller, job, claimant);
    else if (!is_for_pressure(action) && claimant->job == 0)
        need = (struct sentence){"it should finish sooner by starting again on another node"};
    else if (!is_for_pressure(action))
        need = (struct sentence){"its room is needed back"};
    return need;
}

static const char *describe_choice(const struct sched_action *action) {
    return action->explanation ? action->explanation : "it runs on borrowed capacity";
}

static void stop_victim(struct controller *controller, struct attempt *attempt,
                        const struct sched_action *action) {
    const enum end_reason reason = is_for_pressure(action) ? END_NODE_PRESSURE : END_RECLAIMED;
    const struct sentence need = describe_need(controller, action);
    const struct formatted label = attempt_label(attempt);
    struct log_fields fields = attempt_log_fields(attempt);
    fields.reason = end_reason_names[reason];
    const struct formatted work = time_worked(attempt);

    if (action->kind == SCHED_WARN)
        log_event(EVENT_RECLAIM_WARNED, &fields,
                  "Warning %s of %s in queue %s with %s, to be killed in %s: %s. Chosen because "
                  "%s. It has run for %s.",
                  label.text, fields.user, fields.queue,
                  attempt->job->given & GIVEN_RECLAIM_SIGNAL
                      ? "its --reclaim-signal"
                      : format_signal(attempt->job->warn_signal).text,
                  time_until(action->moment).text, need.text, describe_choice(action), work.text);
    else
        log_event(
            EVENT_RECLAIM_KILLED, &fields,
            "Freezing and killing %s of %s in queue %s: %s. Chosen because %s. %s of work is lost.",
            label.text, fields.user, fields.queue, need.text, describe_choice(action), work.text);
    const bool is_paging = !is_for_pressure(action) && !attempt->is_paged_out &&
                           attempt->order.suspension.depth == SUSPENSION_IN_SWAP;
    free(attempt->message);
    attempt->message =
        text_format("%s, and %s.%s",
                    attempt->order.booking.borrowed ? "It ran on borrowed capacity"
                                                    : "Its queue has kill-to-share set",
                    need.text, is_paging ? " It could not be paged out in time." : "");
    attempt_record_event(controller, attempt, action->kind == SCHED_WARN ? "warned" : "killed",
                         action);
    /* The core checks the claim again before it orders the kill, so the warning sets no timer. */
    attempt_order_stop(controller, attempt, reason,
                       action->kind == SCHED_WARN ? USEC_NEVER : now_monotonic());
}

static void call_off_reclaim(struct controller *controller, struct attempt *attempt) {
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(EVENT_RECLAIM_DROPPED, &fields, "Sparing %s of %s: nobody needs its room any more.",
              attempt_label(attempt).text, fields.user);
    attempt_record_event(controller, attempt, "spared", NULL);
    order_pardon(&attempt->order);
    attempt_send_order(attempt);
    free(MOVE(attempt->message));
    if (!attempt->task->is_cancelling)
        attempt->stopping = END_NONE;
    attempt_apply_suspension(controller, attempt);
    job_notify_watches(controller, attempt->job, false);
}

static void set_suspension(struct controller *controller, struct attempt *attempt,
                           enum suspension_depth depth) {
    suspension_set_depth(&attempt->order.suspension, depth, attempt->order.placed, now_monotonic());
    attempt->task->suspended_by_reclaim = depth != SUSPENSION_NONE;
    attempt->is_paged_out = false;
    attempt_apply_suspension(controller, attempt);
    if (depth != SUSPENSION_NONE)
        notices_raise(controller, attempt->job, NOTIFY_RECLAIM, attempt->order.id.task);
    if (attempt->phase == ATTEMPT_RUNNING)
        save_attempt(controller, attempt);
    save_soon(controller);
}

static enum suspension_purpose purpose_of(enum claim_ground ground) {
    static const enum suspension_purpose purposes[GROUND_COUNT] = {
        [GROUND_GUARANTEE] = SUSPENDED_FOR_GUARANTEE, [GROUND_PART] = SUSPENDED_FOR_PART,
        [GROUND_USER_TURN] = SUSPENDED_FOR_TURN,      [GROUND_UNIT] = SUSPENDED_FOR_UNIT,
        [GROUND_QUEUE_TURN] = SUSPENDED_FOR_TURN,
    };
    return purposes[ground];
}

static void suspend(struct controller *controller, struct attempt *attempt,
                    const struct sched_action *action) {
    const struct log_fields fields = attempt_log_fields(attempt);
    const struct sentence need = describe_need(controller, action);
    const bool pages_out = action->kind == SCHED_PAGE_OUT;
    attempt->order.suspension.purpose = purpose_of(action->claimant.ground);
    log_event(EVENT_TASK_SUSPENDED, &fields,
              "%s %s of %s in queue %s: %s. Chosen because %s. Its %s of work is kept%s.",
              pages_out ? "Freezing and paging out" : "Freezing", attempt_label(attempt).text,
              fields.user, fields.queue, need.text, describe_choice(action),
              time_worked(attempt).text, pages_out ? ", if that is done in time" : "");
    if (attempt->order.suspension.depth == SUSPENSION_NONE) {
        queue_history_count(controller, attempt->queue, SAMPLED_SUSPENSION);
        attempt_record_event(controller, attempt, "paused", action);
    }
    free(attempt->suspension_cause);
    attempt->suspension_cause = text_format(
        "It %s %s.",
        attempt->order.booking.borrowed ? "runs on borrowed capacity, and" : "gives way because",
        need.text);
    set_suspension(controller, attempt, pages_out ? SUSPENSION_IN_SWAP : SUSPENSION_FROZEN);
}

static void set_borrowed(struct controller *controller, struct attempt *attempt, bool borrowed) {
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(borrowed ? EVENT_TASK_DEMOTED : EVENT_TASK_PROMOTED, &fields,
              "The guarantee of queue %s %s %s of %s.", fields.queue,
              borrowed ? "no longer covers" : "now covers", attempt_label(attempt).text,
              fields.user);
    attempt_set_borrowed(controller, attempt, borrowed);
}

static void resume(struct controller *controller, struct attempt *attempt) {
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(EVENT_TASK_RESUMED, &fields, "Thawing %s of %s after %s: there is room for it again.",
              attempt_label(attempt).text, fields.user,
              format_duration(now_monotonic() - attempt->order.suspension.since).text);
    struct sched_run_state state;
    sched_run_get_state(attempt->run, &state);
    /* First, so that a crash between the two never leaves more guaranteed than the queue has. */
    if (state.borrowed != attempt->order.booking.borrowed)
        set_borrowed(controller, attempt, state.borrowed);
    attempt_record_event(controller, attempt, "continued", NULL);
    set_suspension(controller, attempt, SUSPENSION_NONE);
}

void reclaim_note_paged_out(struct controller *controller, struct attempt *attempt) {
    if (attempt->is_paged_out || !attempt->run)
        return;
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(EVENT_TASK_PAGED_OUT, &fields, "The memory of %s of %s is in swap, which frees %s.",
              attempt_label(attempt).text, fields.user,
              format_size(attempt->order.booking.resources.amount[RESOURCE_MEMORY]).text);
    attempt_record_event(controller, attempt, "paged-out", NULL);
    attempt->is_paged_out = true;
    sched_run_paged_out(controller->sched, attempt->run);
    dispatch_soon(controller);
}

static void observe(struct controller *controller, const struct attempt *attempt,
                    const struct sched_action *action) {
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(
        EVENT_RECLAIM_OBSERVED, &fields,
        "But for observe-only, %s of %s in queue %s would be reclaimed now: %s. Chosen because %s.",
        attempt_label(attempt).text, fields.user, fields.queue,
        describe_need(controller, action).text, describe_choice(action));
}

void reclaim_act_on_run(struct controller *controller, const struct sched_action *action) {
    struct attempt *attempt = sched_run_userdata(action->run);
    if (action->kind == SCHED_WARN || action->kind == SCHED_KILL)
        stop_victim(controller, attempt, action);
    else if (action->kind == SCHED_PARDON)
        call_off_reclaim(controller, attempt);
    else if (action->kind == SCHED_SUSPEND || action->kind == SCHED_PAGE_OUT)
        suspend(controller, attempt, action);
    else if (action->kind == SCHED_RESUME)
        resume(controller, attempt);
    else if (action->kind == SCHED_OBSERVE)
        observe(controller, attempt, action);
    else
        set_borrowed(controller, attempt, action->kind == SCHED_DEMOTE);
}
