#include "agent/controller/change.h"

#include "agent/controller/attempt.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/save.h"
#include "base/clock.h"

#include <inttypes.h>

static const char *const past_tense[] = {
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

static bool affects(enum change change, const struct task *task) {
    if (!task->attempt)
        return state_after(change, task->state) != task->state;
    if (change == CHANGE_SUSPEND)
        return !task->suspended_by_user && !task->attempt->is_stopping;
    return is_cancel(change) || (change == CHANGE_RESUME && task->suspended_by_user);
}

static void cancel_attempt(struct controller *controller, struct attempt *attempt, bool at_once) {
    const usec_t grace = at_once ? 0 : sched_queue_grace(controller->sched, attempt->queue);
    const usec_t kill_at = usec_add(now_monotonic(), grace);
    attempt->task->is_cancelling = true;
    save_task(controller, attempt->task);
    sched_run_stopping(controller->sched, attempt->run, kill_at);
    dispatch_soon(controller);
    attempt_order_stop(controller, attempt, END_CANCELLED, kill_at);
}

static void change_task(struct controller *controller, struct task *task, enum change change) {
    if (!affects(change, task))
        return;
    if (!task->attempt) {
        task_set_state(controller, task, state_after(change, task->state));
        task_offer(controller, task);
    } else if (is_cancel(change)) {
        cancel_attempt(controller, task->attempt, change == CHANGE_CANCEL_NOW);
    } else {
        task->suspended_by_user = change == CHANGE_SUSPEND;
        attempt_apply_suspension(controller, task->attempt);
    }
}

static int64_t count_affected(const struct job *job, enum change change) {
    int64_t count = state_after(change, job->untouched_state) != job->untouched_state
                        ? range_set_size(&job->untouched)
                        : 0;
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        count += affects(change, task);
    return count;
}

/* Cancelled tasks that never ran fail the job too, but a running one has more to say. */
static void settle(struct controller *controller, struct job *job) {
    if (job_state(job) == JOB_CANCELLED)
        job_note_failure(job, 1, END_CANCELLED, NULL);
    job_settle(controller, job);
}

static void change_all(struct controller *controller, struct job *job, enum change change) {
    job_set_untouched_state(controller, job, state_after(change, job->untouched_state));
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        change_task(controller, task, change);
    job_offer(controller, job);
    settle(controller, job);
}

static int change_one(struct controller *controller, struct job *job, uint32_t number,
                      enum change change, const char *by) {
    struct task *task;
    const int r = task_get(controller, job, number, &task);
    if (r < 0 || !affects(change, task))
        return r == -ENOENT ? 0 : r;
    struct log_fields fields = job_log_fields(job);
    fields.has_task = true;
    fields.task = task_index(job->indices, number);
    log_event(EVENT_JOB_CHANGED, &fields, "%s %s %s of %s.", by, past_tense[change],
              job_task_label(job, number).text, fields.user);
    change_task(controller, task, change);
    settle(controller, job);
    return 1;
}

int64_t change_job(struct controller *controller, struct job *job, uint32_t number,
                   enum change change, const char *by) {
    if (job->ended != 0)
        return 0;
    if (number != ALL_TASKS)
        return change_one(controller, job, number, change, by);
    const int64_t count = count_affected(job, change);
    const struct log_fields fields = job_log_fields(job);
    if (count > 0)
        log_event(EVENT_JOB_CHANGED, &fields, "%s %s job %" PRId64 " of %s.", by,
                  past_tense[change], job->id, fields.user);
    /* A hold that reaches no task must not lie in wait for one that is requeued next week. */
    if (count > 0 || change == CHANGE_RELEASE)
        change_all(controller, job, change);
    return count;
}

void change_cancel_for_cause(struct controller *controller, struct job *job, const char *message) {
    if (job->ended != 0)
        return;
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields, "Cancelling job %" PRId64 " of %s. %s", job->id,
              fields.user, message);
    job_note_failure(job, 1, END_CANCELLED, message);
    change_all(controller, job, CHANGE_CANCEL);
}

int64_t change_signal(const struct job *job, uint32_t number, int signal) {
    int64_t count = 0;
    LIST_FOREACH (struct task, task, &job->tasks, job_link) {
        if ((number == ALL_TASKS || number == task->number) && task->attempt &&
            task->attempt->phase == ATTEMPT_RUNNING) {
            task->attempt->host->ops->signal(task->attempt->host, task->attempt->id, signal);
            count++;
        }
    }
    return count;
}
