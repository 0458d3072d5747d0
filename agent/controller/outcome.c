/* What becomes of a task when its attempt ends. */

#include "agent/controller/brake.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/growth.h"
#include "agent/controller/host.h"
#include "agent/controller/launch-loader.h"
#include "agent/controller/notices.h"
#include "agent/controller/obstacle.h"
#include "agent/controller/private.h"
#include "agent/controller/queue-history.h"
#include "agent/controller/save.h"
#include "agent/controller/storage.h"
#include "base/clock.h"
#include "base/crash.h"
#include "model/requeue.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    SIGNAL_EXIT_BASE = 128
};

struct attempt_outcome attempt_blank_outcome(enum end_reason reason, const char *message) {
    return (struct attempt_outcome){
        .reason = reason,
        .ended_realtime = now_realtime(),
        .exit_code = -1,
        .message = message,
        .usage = usage_unknown,
    };
}

int outcome_exit_status(enum end_reason reason, int exit_code, int signal) {
    if (signal > 0)
        return SIGNAL_EXIT_BASE + signal;
    return exit_code > 0 || (exit_code == 0 && reason == END_EXITED) ? exit_code : 1;
}

/* A borrowed task that the kernel kills for want of memory is requeued at no cost. But it may be
 * the cause itself, as when it is bound to one NUMA node, and would then never end. */
static enum end_reason blame(struct task *task, const struct attempt *attempt) {
    enum {
        KERNEL_KILLS_IN_A_ROW_MAX = 5
    };
    const enum end_reason reason = attempt->outcome.reason;
    const bool is_kernel_kill = reason == END_NODE_PRESSURE && attempt->order.stop.reason != reason;
    task->n_kernel_kills = is_kernel_kill ? task->n_kernel_kills + 1 : 0;
    return task->n_kernel_kills >= KERNEL_KILLS_IN_A_ROW_MAX ? END_OUT_OF_MEMORY : reason;
}

/* Applies the rule for requeueing to the task's failures and memory, and returns its next state. */
static enum job_state decide_task(struct task *task, const struct attempt *attempt,
                                  int64_t restart_memory_bytes) {
    const struct job *job = task->job;
    const struct requeue_terms terms = {job_is_requeueable(job), job->retries,
                                        job->retry_memory_bytes};
    const struct attempt_end end = {
        .reason = blame(task, attempt),
        .exit_code = attempt->outcome.exit_code,
        .memory_bytes = attempt->order.booking.resources.amount[RESOURCE_MEMORY],
        .restart_memory_bytes = restart_memory_bytes,
        .n_earlier_failures = task->n_failures,
        .is_cancelling = task->is_cancelling,
        .may_still_run = attempt->may_still_run,
    };
    const struct task_decision decision = task_state_after(&terms, &end);
    task->n_failures += decision.counts_as_failure;
    if (decision.memory_bytes > 0)
        task->memory_bytes = decision.memory_bytes;
    return decision.state;
}

static void log_ended(const struct attempt *attempt) {
    const struct attempt_outcome *outcome = &attempt->outcome;
    struct log_fields fields = attempt_log_fields(attempt);
    fields.reason = end_reason_names[outcome->reason];
    char how[96] = "";
    if (outcome->signal > 0)
        (void)snprintf(how, sizeof(how), " (%s)", format_signal(outcome->signal).text);
    else if (outcome->exit_code >= 0)
        (void)snprintf(how, sizeof(how), " (status %d)", outcome->exit_code);
    const usec_t duration = MAX(outcome->ended_realtime - attempt->started_realtime, 0);
    log_event(EVENT_TASK_ENDED, &fields,
              "Attempt %" PRIu32 " of %s of %s ended after %s: %s%s.%s%s",
              attempt->order.id.attempt, attempt_label(attempt).text, fields.user,
              format_duration(duration).text, fields.reason, how, attempt->message ? " " : "",
              attempt->message ? attempt->message : "");
}

static void log_requeued(const struct attempt *attempt, const struct task *task) {
    struct log_fields fields = attempt_log_fields(attempt);
    fields.reason = end_reason_names[attempt->outcome.reason];
    char terms[128] = "at no cost to its retries";
    if (task->memory_bytes > attempt->order.booking.resources.amount[RESOURCE_MEMORY])
        (void)snprintf(terms, sizeof(terms), "with %s of memory",
                       format_size(task->memory_bytes).text);
    else if (!end_is_interruption(attempt->outcome.reason) &&
             attempt->outcome.reason != END_REQUEUED)
        (void)snprintf(terms, sizeof(terms), "for retry %" PRIu32 " of %" PRIu32 " in %s",
                       task->n_failures, task->job->retries,
                       format_duration(MAX(task_start_time(task) - now_realtime(), 0)).text);
    log_event(EVENT_TASK_REQUEUED, &fields, "Requeued %s of %s in queue %s, %s.%s",
              attempt_label(attempt).text, fields.user, job_sched_spec(task->job).queue, terms,
              task->suspended_by_user ? " It was suspended, so it is held until it is resumed."
                                      : "");
}

static void log_postponed(const struct attempt *attempt) {
    struct log_fields fields = attempt_log_fields(attempt);
    fields.reason = end_reason_names[attempt->outcome.reason];
    log_event(
        EVENT_TASK_REQUEUED, &fields,
        "Trying %s of %s again in %s, at no cost to its retries: what it lacks may come back.",
        attempt_label(attempt).text, fields.user,
        format_duration(obstacle_wait(attempt->job).next_try_in).text);
}

static void record(struct attempt *attempt, const struct attempt_outcome *outcome) {
    /* A task that requeues itself may exit before its node has the order. */
    const bool is_requeued = attempt->order.stop.reason == END_REQUEUED &&
                             (outcome->reason == END_EXITED || outcome->reason == END_SIGNALED ||
                              outcome->reason == END_TIMEOUT || outcome->reason == END_REQUEUED);
    /* What we noted of a reclaim or a drain says more than the node can, but only if that is how it
     * ended. */
    const bool keeps_note =
        attempt->message && (is_requeued || end_is_interruption(outcome->reason));
    if (!keeps_note) {
        free(attempt->message);
        attempt->message = outcome->message ? strdup(outcome->message) : NULL;
    }
    attempt->outcome = *outcome;
    attempt->outcome.reason = is_requeued ? END_REQUEUED
                              : attempt->may_still_run
                                  ? outcome->reason
                                  : end_reason_for_people(outcome->reason, attempt->message);
    attempt->outcome.message = attempt->message;
    attempt->phase = ATTEMPT_ENDED;
    if (attempt->started_realtime == 0)
        attempt->started_realtime = outcome->ended_realtime;
}

/* A suspension lasts until the attempt's end, which may have come while no agent ran. */
static void count_work(struct controller *controller, struct attempt *attempt) {
    struct suspension *suspension = &attempt->order.suspension;
    const struct attempt_outcome *outcome = &attempt->outcome;
    const usec_t ended = now_monotonic() - (now_realtime() - outcome->ended_realtime);
    suspension_set_depth(suspension, SUSPENSION_NONE, attempt->order.placed, ended);
    const bool is_lost = outcome->reason == END_RECLAIMED || outcome->reason == END_NODE_PRESSURE;
    const usec_t worked = outcome->ended_realtime - attempt->started_realtime - suspension->earlier;
    if (is_lost)
        queue_history_count(controller, attempt->queue, SAMPLED_RECLAIM);
    if (!is_lost && suspension->count == 0)
        return;
    statistics_count_work(&controller->statistics, attempt->queue, is_lost,
                          mul_div(is_lost ? MAX(worked, 0) : suspension->kept,
                                  attempt->order.booking.resources.amount[RESOURCE_CPUS], MILLI));
}

/* Returns its task. */
static struct task *release(struct controller *controller, struct attempt *attempt) {
    if (attempt->run)
        sched_run_end(controller->sched, MOVE(attempt->run));
    attempt->job->n_borrowed -= attempt->order.booking.borrowed;
    struct task *task = MOVE(attempt->task);
    task->attempt = NULL;
    list_remove(&attempt->placed_link);
    task->suspended_by_reclaim = false;
    dispatch_soon(controller);
    return task;
}

static void set_state_after(struct controller *controller, struct task *task,
                            enum job_state state) {
    task->requeued = MAX(now_realtime(), task_start_time(task));
    if (state == JOB_WAITING)
        task_requeue(controller, task);
    else
        task_set_state(controller, task, state);
    launch_loader_review(controller, task->job);
    job_settle(controller, task->job);
}

static void forget_unstarted(struct controller *controller, struct attempt *attempt) {
    struct task *task = release(controller, attempt);
    if (attempt->phase != ATTEMPT_LOADING)
        attempt->host->ops->forget(attempt->host, attempt->order.id);
    attempt_remove(controller, attempt);
    if (task->is_cancelling)
        job_note_failure(task->job, 1, END_CANCELLED, NULL);
    set_state_after(controller, task, task->is_cancelling ? JOB_CANCELLED : JOB_WAITING);
}

/* `state` is what becomes of its task. */
static void tell_of_end(struct controller *controller, const struct attempt *attempt,
                        enum job_state state) {
    const enum end_reason reason = attempt->outcome.reason;
    if (reason == END_RECLAIMED || reason == END_NODE_PRESSURE)
        notices_raise(controller, attempt->job, NOTIFY_RECLAIM, attempt->order.id.task);
    else if (state != JOB_SUCCEEDED && reason != END_CANCELLED && reason != END_REQUEUED)
        statistics_count_failure(&controller->statistics, attempt->queue, reason);
    if (state == JOB_FAILED)
        notices_raise(controller, attempt->job, NOTIFY_FAIL, attempt->order.id.task);
}

void attempt_ended(struct controller *controller, struct attempt *attempt,
                   const struct attempt_outcome *outcome) {
    if (attempt->phase == ATTEMPT_ENDED)
        return;
    if (outcome->never_ran) {
        forget_unstarted(controller, attempt);
        return;
    }
    CRASH_POINT("finish-reported");
    const int64_t restart_memory_bytes = growth_restart_memory(controller, attempt, outcome);
    struct task *task = release(controller, attempt);
    record(attempt, outcome);
    count_work(controller, attempt);
    const bool is_postponed = !task->is_cancelling && obstacle_postpones(controller, attempt);
    save_attempt(controller, attempt);
    if (!is_postponed && attempt->order.id.attempt > 1)
        storage_charge(controller, task->job->owner, STORAGE_ATTEMPT_BYTES);
    log_ended(attempt);

    /* The next try has the same number, and takes this one's place in the history. */
    task->n_attempts = attempt->order.id.attempt - is_postponed;
    task->awaits_save = true;
    if (is_postponed) {
        log_postponed(attempt);
        set_state_after(controller, task, JOB_WAITING);
        return;
    }
    const uint32_t n_earlier_failures = task->n_failures;
    const enum job_state state = decide_task(task, attempt, restart_memory_bytes);
    if (!job_state_is_final(state) && task->n_failures > n_earlier_failures)
        brake_pause_task(controller, task);
    tell_of_end(controller, attempt, state);
    if (!job_state_is_final(state))
        log_requeued(attempt, task);
    else if (state != JOB_SUCCEEDED)
        job_note_failure(task->job,
                         outcome_exit_status(outcome->reason, outcome->exit_code, outcome->signal),
                         attempt->outcome.reason, attempt->message);
    set_state_after(controller, task, state);
    brake_note_attempt(controller, attempt);
}

void attempt_give_up(struct controller *controller, struct attempt *attempt, enum end_reason reason,
                     const char *message, usec_t last_seen_realtime) {
    struct attempt_outcome outcome = attempt_blank_outcome(reason, message);
    if (last_seen_realtime != 0)
        outcome.ended_realtime = MAX(last_seen_realtime, attempt->started_realtime);
    attempt_ended(controller, attempt, &outcome);
}
