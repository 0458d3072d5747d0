/* Wait: watches the job while it is in memory, and reads the store once it has left. */
#include "agent/api/access.h"
#include "agent/api/job-json.h"
#include "agent/controller/attempt.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "model/requeue.h"

#define PROGRESS_EVERY_USEC (100 * USEC_PER_MSEC)

struct wait {
    struct job_watch watch;
    struct call *call;
    const struct job *job;
    uint32_t number;
    sd_event_source *progress_timer;
    usec_t next_progress; /* monotonic */
};

static void start_wait(struct call *call);

static struct call *wait_free(struct wait *wait) {
    struct call *call = wait->call;
    call->abort = NULL;
    job_watch_remove(call->controller, &wait->watch);
    sd_event_source_disable_unref(wait->progress_timer);
    free(wait);
    return call;
}

static void abort_wait(struct call *call) {
    call_fail_errno(wait_free(call->userdata), -ECONNRESET);
}

static json_t *job_answer(const struct call *call, json_t *job) {
    if (!job)
        return NULL;
    if (!caller_owns(call, job) && !call->peer->is_operator)
        job_json_redact(job);
    return json_pack("{sO sO sO sO? sO? sO?}", "state", json_member(job, "state"),
                     "held_for_failures", json_member(job, "held_for_failures"), "task_counts",
                     json_member(job, "task_counts"), "exit_status",
                     json_member(job, "exit_status"), "reason", json_member(job, "reason"),
                     "message", json_member(job, "message"));
}

static bool was_requeued(const json_t *job, const json_t *attempt) {
    const int reason = WORD_FIND(end_reason_names, json_member_text(attempt, "reason"));
    const bool ends_on_reclaim =
        json_is_true(json_member(job, "attached")) ||
        json_is_true(json_member(job, "no_requeue")) ||
        WORD_FIND(on_reclaim_names, json_member_text(job, "on_reclaim")) == ON_RECLAIM_CANCEL;
    return reason != END_CANCELLED &&
           !(ends_on_reclaim && end_is_interruption(reason) && reason != END_NODE_LOST);
}

static json_t *task_answer(const struct call *call, json_t *job) {
    AUTO_JSON json_t *answer = job_answer(call, job);
    const json_t *task = json_array_get(json_member(job, "tasks"), 0);
    const json_t *attempts = json_member(task, "attempts");
    const int state = WORD_FIND(job_state_names, json_member_text(task, "state"));
    const json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
    if (state == JOB_CANCELLED && was_requeued(job, last))
        last = NULL; /* it was cancelled while it waited */
    const int reason = WORD_FIND(end_reason_names, json_member_text(last, "reason"));
    const int signal = (int)json_integer_value(json_member(last, "signal"));
    const int exit_code = (int)json_integer_value(json_member(last, "exit_code"));
    const bool has_failed = state != JOB_SUCCEEDED;
    const struct json_field fields[] = {
        {"state", json_incref(json_member(task, "state"))},
        {"exit_status",
         json_integer(has_failed
                          ? MAX(outcome_exit_status(MAX(reason, END_NONE), exit_code, signal), 1)
                          : 0)},
        {"reason", json_from_bytes(
                       has_failed ? end_reason_names[reason < 0 ? END_CANCELLED : reason] : NULL)},
        {"message", has_failed && json_member(last, "message")
                        ? json_incref(json_member(last, "message"))
                        : json_null()},
    };
    return json_set_fields(answer, fields, ARRAY_SIZE(fields)) < 0 ? NULL : MOVE(answer);
}

static int add_task(const struct call *call, json_t *job, const struct job_row *row,
                    struct store_reader *reader) {
    return job_json_add_tasks(job, row, reader, call_integer(call, "task", 0), 1);
}

static void read_end(struct call *call, struct store_reader *reader) {
    query_job_with(call, reader, call_parameter(call, "task") ? add_task : NULL);
}

static void answer_stored(struct call *call) {
    uint32_t number;
    if (!call_check_stored_job(call, false, &number))
        return;
    json_t *job = json_member(call->result, "job");
    const json_t *subject =
        number == ALL_TASKS ? job : json_array_get(json_member(job, "tasks"), 0);
    if (job_state_is_final(WORD_FIND(job_state_names, json_member_text(subject, "state"))))
        call_reply(call, number == ALL_TASKS ? job_answer(call, job) : task_answer(call, job));
    else if (save_failure(call->controller))
        call_fail(call, ERROR_FAILED,
                  "It has ended, but the agent cannot write that to its database: %s.",
                  save_failure(call->controller));
    else
        start_wait(call); /* it was retried, or has only now reached the disk */
}

static json_t *stopping_json(const struct attempt *attempt) {
    struct sched_run_state run;
    sched_run_get_state(attempt->run, &run);
    const enum end_reason reason = end_reason_for_people(attempt->stopping, attempt->message);
    return json_pack("{so so so}", "reason", json_string(end_reason_names[reason]), "message",
                     json_from_bytes(attempt->message), "seconds_left",
                     run.kill_at == USEC_NEVER
                         ? json_null()
                         : json_from_usec(MAX(run.kill_at - now_monotonic(), 0)));
}

static json_t *progress_answer(const struct wait *wait) {
    const struct controller *controller = wait->call->controller;
    AUTO_JSON json_t *job = live_job_json(controller, wait->job);
    json_t *answer = job_answer(wait->call, job);
    const struct task *task =
        wait->job->attachment ? controller_find_task(controller, wait->job, 0) : NULL;
    const struct attempt *attempt =
        task && task->attempt && task->attempt->run ? task->attempt : NULL;
    if (attempt && attempt->stopping != END_NONE)
        (void)json_object_set_new(answer, "stopping", stopping_json(attempt));
    if (attempt && task->suspended_by_reclaim)
        (void)json_object_set_new(
            answer, "suspension",
            json_pack("{so}", "message", json_from_bytes(attempt->suspension_cause)));
    return answer;
}

static int send_progress(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct wait *wait = userdata;
    wait->next_progress = now_monotonic() + PROGRESS_EVERY_USEC;
    if (wait->job->ended == 0)
        call_reply_more(wait->call, progress_answer(wait));
    return 0;
}

static void on_changed(struct job_watch *watch, const struct job *job, bool is_over) {
    struct wait *wait = CONTAINER_OF(watch, struct wait, watch);
    struct controller *controller = wait->call->controller;
    if (is_over && wait->number == ALL_TASKS) {
        AUTO_JSON json_t *object = live_job_json(controller, job);
        struct call *call = wait_free(wait);
        call_reply(call, job_answer(call, object));
    } else if (is_over ||
               (wait->number != ALL_TASKS && task_has_ended(controller, job, wait->number))) {
        call_query(wait_free(wait), read_end, answer_stored);
    } else if (wait->progress_timer) {
        timer_arm(wait->progress_timer, wait->next_progress);
    }
}

static void start_wait(struct call *call) {
    const struct job *job = call_find_job(call);
    uint32_t number = ALL_TASKS;
    if (job && !call_task_number(call, job->indices, &number))
        return;
    /* A job that has ended and is not marked any more is on disk, and no watch on it would be
     * called. */
    if (!job || (number == ALL_TASKS ? job->ended != 0 && list_is_empty(&job->save_link)
                                     : task_has_ended(call->controller, job, number))) {
        call_query(call, read_end, answer_stored);
        return;
    }
    struct wait *wait = malloc(sizeof(*wait));
    if (!wait) {
        call_fail_errno(call, -ENOMEM);
        return;
    }
    *wait = (struct wait){.watch.changed = on_changed, .call = call, .job = job, .number = number};
    job_watch_add(call->controller, job, &wait->watch);
    call->userdata = wait;
    call->abort = abort_wait;
    if (call_is_abandoned(call))
        abort_wait(call);
    else if (call->wants_more &&
             timer_new(call->context->event, send_progress, wait, &wait->progress_timer) >= 0)
        (void)send_progress(NULL, 0, wait);
}

const struct method method_wait = {.name = "Wait",
                                   .run = start_wait,
                                   .waits = true,
                                   .parameters = PARAMETERS(PARAMETER_JOB_ID, PARAMETER_TASK)};
