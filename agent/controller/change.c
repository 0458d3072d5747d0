#include "agent/controller/change.h"

#include "agent/controller/audit.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/notices.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/requeue.h"

#include <assert.h>
#include <inttypes.h>
#include <signal.h>

static const char *const change_verbs[] = {
    [CHANGE_CANCEL] = "cancelled", [CHANGE_CANCEL_NOW] = "cancelled", [CHANGE_HOLD] = "held",
    [CHANGE_RELEASE] = "released", [CHANGE_SUSPEND] = "suspended",    [CHANGE_RESUME] = "resumed",
};

static bool is_cancel(enum change change) {
    return change == CHANGE_CANCEL || change == CHANGE_CANCEL_NOW;
}

/* The state that the change puts a task in that has no attempt. */
static enum job_state state_after(enum change change, enum job_state state) {
    if (is_cancel(change) && !job_state_is_final(state))
        return JOB_CANCELLED;
    if (change == CHANGE_HOLD && state == JOB_WAITING)
        return JOB_HELD;
    return change == CHANGE_RELEASE && state == JOB_HELD ? JOB_WAITING : state;
}

/* A hold or a suspension also affects a task that a lower authority holds: it takes over. */
static bool affects(enum change change, enum authority authority, const struct task *task) {
    if (change == CHANGE_RESUME)
        return task->suspended_by_user && !job_state_is_final(task->state);
    if (!task->attempt)
        return state_after(change, task->state) != task->state ||
               (change == CHANGE_HOLD && task->state == JOB_HELD && task->held_by < authority);
    if (change == CHANGE_SUSPEND)
        return task->held_by < authority && task->attempt->stopping == END_NONE;
    return is_cancel(change);
}

enum authority change_holder(const struct job *job, enum change change) {
    if (change != CHANGE_RELEASE && change != CHANGE_RESUME)
        return AUTHORITY_NONE;
    enum authority holder = change == CHANGE_RELEASE ? job->held_by : job->suspended_by;
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        if (affects(change, holder, task))
            holder = MAX(holder, task->held_by);
    return holder;
}

enum authority change_holder_of_task(const struct controller *controller, const struct job *job,
                                     uint32_t number, enum change change) {
    if (change != CHANGE_RELEASE && change != CHANGE_RESUME)
        return AUTHORITY_NONE;
    if (change == CHANGE_RELEASE && range_set_contains(&job->untouched, number))
        return job->held_by;
    const struct task *task = task_find(controller, job, number);
    return task && affects(change, AUTHORITY_NONE, task) ? task->held_by : AUTHORITY_NONE;
}

/* Warns it, and has it killed after its queue's grace. */
static void stop_attempt(struct controller *controller, struct attempt *attempt,
                         enum end_reason reason, bool at_once, const struct actor *actor) {
    /* A grace would thaw a task that a higher authority has suspended. */
    at_once |= attempt->task->held_by > actor->authority;
    const usec_t grace = at_once ? 0 : sched_queue_grace(controller->sched, attempt->queue);
    const usec_t kill_at = usec_add(now_monotonic(), grace);
    const char *by = actor->identity.user;
    save_task(controller, attempt->task);
    sched_run_stopping(controller->sched, attempt->run, kill_at);
    dispatch_soon(controller);
    if (stop_overrides(reason, attempt->stopping)) {
        free(attempt->message);
        attempt->message = by && !text_equal(by, attempt->job->owner->name)
                               ? text_format("It was %s by %s.", end_reason_names[reason], by)
                               : NULL;
    }
    attempt_order_stop(controller, attempt, reason, kill_at);
}

static void change_task(struct controller *controller, struct task *task, enum change change,
                        const struct actor *actor) {
    if (!affects(change, actor->authority, task))
        return;
    if (!is_cancel(change)) {
        const bool holds = change == CHANGE_HOLD || change == CHANGE_SUSPEND;
        task->held_by = holds ? actor->authority : AUTHORITY_NONE;
        task->suspended_by_user = change == CHANGE_SUSPEND;
    }
    if (task->attempt && is_cancel(change)) {
        task->is_cancelling = true;
        stop_attempt(controller, task->attempt, END_CANCELLED, change == CHANGE_CANCEL_NOW, actor);
    } else if (task->attempt) {
        attempt_apply_suspension(controller, task->attempt);
    } else if (change == CHANGE_RESUME) {
        task_requeue(controller, task);
    } else {
        task->is_cancelling = is_cancel(change) && actor->identity.user;
        task_set_state(controller, task, state_after(change, task->state));
        task_offer(controller, task);
    }
}

static int64_t count_affected(const struct job *job, enum change change, enum authority authority) {
    const bool affects_untouched =
        state_after(change, job->untouched_state) != job->untouched_state ||
        (change == CHANGE_HOLD && job->untouched_state == JOB_HELD && job->held_by < authority);
    int64_t count = affects_untouched ? range_set_size(&job->untouched) : 0;
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        count += affects(change, authority, task);
    if (count == 0 && change == CHANGE_RESUME && job->suspended_by != AUTHORITY_NONE)
        return job->counts[JOB_WAITING] + job->counts[JOB_HELD] + job->counts[JOB_RUNNING];
    return count;
}

/* A task that is cancelled before it ran also fails its job. A running task notes its own failure
 * when it ends. */
static void settle(struct controller *controller, struct job *job) {
    if (job_state(job) == JOB_CANCELLED)
        job_note_failure(job, 1, END_CANCELLED, NULL);
    job_settle(controller, job);
}

/* A hold outlasts a cancel by anyone who could not release it, since a retry may follow. */
static void change_hold_of_job(struct controller *controller, struct job *job, enum change change,
                               const struct actor *actor) {
    const enum authority held_by = job->held_by;
    if (change == CHANGE_HOLD)
        job->held_by = MAX(held_by, actor->authority);
    else if (change == CHANGE_RELEASE ||
             (is_cancel(change) && actor->identity.user && actor->authority >= held_by))
        job->held_by = AUTHORITY_NONE;
    job->is_held_for_failures &= job->held_by == AUTHORITY_OWNER;
    if (job->held_by != held_by)
        save_job(controller, job);
}

/* Without this, the next tasks would take the place of frozen ones that end, as in a reboot. */
static void suspend_array(struct controller *controller, struct job *job,
                          enum authority authority) {
    const enum authority suspended_by = job->suspended_by;
    job->suspended_by = MAX(suspended_by, authority);
    job_withdraw(controller, job);
    save_job(controller, job);
}

/* Resuming the last suspended task of an array resumes the array. */
static void review_suspension(struct controller *controller, struct job *job, enum change change,
                              const struct actor *actor) {
    if (job->suspended_by == AUTHORITY_NONE || job->suspended_by > actor->authority ||
        (change != CHANGE_RESUME && change != CHANGE_RELEASE))
        return;
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        if (affects(CHANGE_RESUME, actor->authority, task))
            return;
    job->suspended_by = AUTHORITY_NONE;
    job->ready = now_realtime();
    save_job(controller, job);
    job_offer(controller, job);
}

static void change_all(struct controller *controller, struct job *job, enum change change,
                       const struct actor *actor) {
    change_hold_of_job(controller, job, change, actor);
    job_set_untouched_state(controller, job, state_after(change, job->untouched_state));
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        change_task(controller, task, change, actor);
    if (change == CHANGE_SUSPEND && job->indices.count > 1)
        suspend_array(controller, job, actor->authority);
    review_suspension(controller, job, change, actor);
    job_offer(controller, job);
    settle(controller, job);
}

static int change_one(struct controller *controller, struct job *job, uint32_t number,
                      enum change change, const struct actor *actor) {
    struct task *task;
    const int r = task_get(controller, job, number, &task);
    if (r < 0 || !affects(change, actor->authority, task))
        return r == -ENOENT ? 0 : r;
    struct log_fields fields = job_log_fields(job);
    fields.has_task = true;
    fields.task = task_index(job->indices, number);
    log_event(EVENT_JOB_CHANGED, &fields, "%s %s %s of %s.", actor->identity.user,
              change_verbs[change], job_task_label(job, number).text, fields.user);
    audit_record(controller, job, actor, change_verbs[change], number, NULL);
    change_task(controller, task, change, actor);
    review_suspension(controller, job, change, actor);
    settle(controller, job);
    return 1;
}

int64_t change_job(struct controller *controller, job_id_t id, uint32_t number, enum change change,
                   const struct actor *actor) {
    struct job *job = job_find(controller, id);
    assert(job);
    if (job->ended != 0)
        return 0;
    if (number != ALL_TASKS)
        return change_one(controller, job, number, change, actor);
    const int64_t count = count_affected(job, change, actor->authority);
    const struct log_fields fields = job_log_fields(job);
    if (count > 0)
        log_event(EVENT_JOB_CHANGED, &fields, "%s %s job %" PRId64 " of %s.", actor->identity.user,
                  change_verbs[change], job->id, fields.user);
    if (count > 0)
        audit_record(controller, job, actor, change_verbs[change], ALL_TASKS, NULL);
    /* Ignore a hold that affects no task now, or it would hold a task that is requeued later. */
    if (count > 0 || change == CHANGE_RELEASE)
        change_all(controller, job, change, actor);
    return count;
}

void change_cancel_for_cause(struct controller *controller, struct job *job, const char *message) {
    if (job->ended != 0)
        return;
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields, "Cancelling job %" PRId64 " of %s. %s", job->id,
              fields.user, message);
    job_note_failure(job, 1, END_CANCELLED, message);
    change_all(controller, job, CHANGE_CANCEL, &(struct actor){.authority = AUTHORITY_OWNER});
}

void change_hold_for_failures(struct controller *controller, struct job *job) {
    change_all(controller, job, CHANGE_HOLD, &(struct actor){.authority = AUTHORITY_OWNER});
    job->is_held_for_failures = true;
    notices_raise_hold(controller, job);
}

int64_t change_signal(const struct job *job, uint32_t number, int signal,
                      enum signal_target target) {
    int64_t count = 0;
    LIST_FOREACH (struct attempt, attempt, &job->placed, placed_link) {
        const struct task *task = attempt->task;
        /* Without a freezer, CONT would resume it. */
        if (signal == SIGCONT && task->state == JOB_SUSPENDED)
            continue;
        if ((number == ALL_TASKS || number == task->number) && attempt->phase == ATTEMPT_RUNNING) {
            order_add_signal(&attempt->order, signal, target);
            attempt_send_order(attempt);
            count++;
        }
    }
    return count;
}

int64_t change_requeue(struct controller *controller, job_id_t id, uint32_t number, bool holds,
                       const struct actor *actor) {
    struct job *job = job_find(controller, id);
    assert(job && job_is_requeueable(job));
    int64_t count = 0;
    LIST_FOREACH (struct task, task, &job->tasks, job_link) {
        if ((number != ALL_TASKS && number != task->number) || !task->attempt ||
            task->attempt->phase == ATTEMPT_LOADING || task->is_cancelling)
            continue;
        const struct log_fields fields = attempt_log_fields(task->attempt);
        log_event(EVENT_JOB_CHANGED, &fields, "%s requeued %s of %s.", actor->identity.user,
                  attempt_label(task->attempt).text, fields.user);
        if (holds)
            task->held_by = MAX(task->held_by, actor->authority);
        stop_attempt(controller, task->attempt, END_REQUEUED, false, actor);
        count++;
    }
    if (count > 0)
        audit_record(controller, job, actor, "requeued", number, holds ? "to be held" : NULL);
    return count;
}
