#include "agent/controller/attempt.h"

#include "agent/controller/account-check.h"
#include "agent/controller/admit.h"
#include "agent/controller/announce.h"
#include "agent/controller/attachment.h"
#include "agent/controller/dependency.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/growth.h"
#include "agent/controller/host.h"
#include "agent/controller/launch-loader.h"
#include "agent/controller/notices.h"
#include "agent/controller/private.h"
#include "agent/controller/reclaim.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/crash.h"
#include "base/text.h"
#include "model/requeue.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int attempt_add(struct controller *controller, struct job *job, struct host *host,
                struct attempt_id id, const char *queue, struct attempt **ret_attempt) {
    const size_t queue_size = strlen(queue) + 1;
    struct attempt *attempt = calloc(1, sizeof(*attempt) + queue_size);
    if (!attempt)
        return -ENOMEM;
    list_init(&attempt->save_link);
    list_append(&job->placed, &attempt->placed_link);
    attempt->job = job;
    attempt->host = host;
    const struct sched_job_spec spec = job_sched_spec(job);
    attempt->order = (struct order){.id = id,
                                    .time_limit = spec.time_limit,
                                    .booking.queue = attempt->queue,
                                    .stop = STOP_NONE};
    attempt->no_preempt = spec.no_preempt;
    attempt->claim_due = USEC_NEVER;
    attempt->deadline_margin = ROW_NULL;
    attempt->ready_realtime = MAX(job->submitted, job->ready);
    memcpy(attempt->queue, queue, queue_size);
    hash_insert(&controller->attempts, &attempt->by_id, attempt_id_hash(id));
    job->n_attempts_in_memory++;
    host->n_attempts++;
    *ret_attempt = attempt;
    return 0;
}

void attempt_remove(struct controller *controller, struct attempt *attempt) {
    if (attempt->run)
        sched_run_end(controller->sched, attempt->run);
    if (attempt->task)
        attempt->task->attempt = NULL;
    attempt->job->n_attempts_in_memory--;
    attempt->host->n_attempts--;
    hash_remove(&controller->attempts, &attempt->by_id);
    list_remove(&attempt->save_link);
    list_remove(&attempt->placed_link);
    free(attempt->cgroup);
    free(attempt->message);
    free(attempt->suspension_cause);
    free(attempt->events);
    free(attempt);
}

struct attempt *attempt_by_id(const struct controller *controller, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct attempt, attempt, &controller->attempts, by_id, attempt_id_hash(id))
        if (attempt_id_equal(attempt->order.id, id))
            return attempt;
    return NULL;
}

struct log_fields attempt_log_fields(const struct attempt *attempt) {
    return (struct log_fields){
        .job = attempt->order.id.job,
        .has_task = true,
        .task = attempt->order.id.task,
        .queue = attempt->queue,
        .user = attempt->job->owner->name,
        .node = attempt->host->name,
    };
}

struct formatted attempt_label(const struct attempt *attempt) {
    uint32_t number = 0;
    (void)task_number(attempt->job->indices, attempt->order.id.task, &number);
    return job_task_label(attempt->job, number);
}

void attempt_send_order(const struct attempt *attempt) {
    assert(attempt->phase != ATTEMPT_LOADING && !attempt->order.start);
    (void)attempt->host->ops->apply(attempt->host, &attempt->order); /* only a start can fail */
}

void attempt_set_borrowed(struct controller *controller, struct attempt *attempt, bool borrowed) {
    attempt->job->n_borrowed += (uint32_t)(borrowed - attempt->order.booking.borrowed);
    attempt->order.booking.borrowed = borrowed;
    if (attempt->phase != ATTEMPT_LOADING)
        attempt_send_order(attempt);
    if (attempt->phase == ATTEMPT_RUNNING)
        save_attempt(controller, attempt);
}

static bool has_terms(const struct attempt *attempt, struct sched_job_spec spec) {
    const int64_t *booked = attempt->order.booking.resources.amount;
    int64_t *asked = spec.request.amount;
    const bool is_given = attempt->job->given & GIVEN_MEMORY;
    /* The memory of these is not settled by their job. */
    if (spec.exclusive || (attempt->order.is_elastic && !is_given)) {
        asked[RESOURCE_MEMORY] = booked[RESOURCE_MEMORY];
        if (!(attempt->job->given & GIVEN_VMEM))
            asked[RESOURCE_VMEM] = booked[RESOURCE_VMEM];
    }
    asked[RESOURCE_MEMORY] = MAX(asked[RESOURCE_MEMORY], attempt->task->memory_bytes);
    return text_equal(attempt->queue, spec.queue) && attempt->order.time_limit == spec.time_limit &&
           attempt->no_preempt == spec.no_preempt &&
           memcmp(&attempt->order.booking.resources, &spec.request, sizeof(spec.request)) == 0;
}

const struct attempt *job_find_earlier_attempt(const struct job *job) {
    const struct sched_job_spec spec = job_sched_spec(job);
    LIST_FOREACH (const struct attempt, attempt, &job->placed, placed_link)
        if (!has_terms(attempt, spec))
            return attempt;
    return NULL;
}

usec_t attempt_time_worked(const struct attempt *attempt) {
    const usec_t now = now_monotonic();
    return MAX(now - attempt->order.placed - suspension_time(&attempt->order.suspension, now), 0);
}

const struct hash_table *controller_attempts(const struct controller *controller) {
    return &controller->attempts;
}

const struct attempt_usage *attempt_sample(struct attempt *attempt) {
    struct attempt_usage *usage = &attempt->outcome.usage;
    if (attempt->sampled != 0 && now_monotonic() - attempt->sampled < USEC_PER_SEC)
        return usage;
    const bool has_earlier = attempt->sampled != 0 && usage->cpu_time != FIGURE_UNKNOWN;
    const usec_t earlier_cpu_time = has_earlier ? usage->cpu_time : 0;
    const usec_t earlier = has_earlier ? attempt->sampled : attempt->order.placed;
    const usec_t sampled = attempt->host->ops->get_usage(attempt->host, attempt->order.id, usage);
    if (sampled == attempt->sampled && has_earlier)
        return usage; /* its node has sent nothing newer */
    const usec_t interval = sampled - earlier;
    attempt->sampled = sampled;
    attempt->recent_cpus_milli =
        usage->cpu_time == FIGURE_UNKNOWN
            ? FIGURE_UNKNOWN
            : mul_div(MAX(usage->cpu_time - earlier_cpu_time, 0), MILLI, MAX(interval, 1));
    return usage;
}

static bool appends(const struct attempt *attempt) {
    const struct job *job = attempt->job;
    const struct job_launch *launch = job->launch;
    if (launch->output_mode)
        return text_equal(launch->output_mode, "append");
    /* Tasks that share a file would wipe each other's output. */
    const char *letters = job->has_task_ids ? "ai" : "a";
    return attempt->order.id.attempt > 1 ||
           (job->indices.count > 1 && launch->output &&
            !(pattern_has_any(launch->output, letters) && pattern_has_any(launch->error, letters)));
}

static int start_on_node(struct controller *controller, struct attempt *attempt) {
    const struct job *job = attempt->job;
    const struct job_launch *launch = job->launch;
    const struct output_names names = {
        .job = job->id,
        .task = attempt->order.id.task,
        .job_name = launch->name,
        .user = job->owner->name,
        .task_id = job->has_task_ids ? task_id(job->id, job->indices.count, attempt->task->number)
                                     : job->id,
        .node = attempt->host->name,
    };
    AUTO_FREE char *output =
        launch->output ? output_path(launch->directory, launch->output, &names) : NULL;
    AUTO_FREE char *error =
        launch->error ? output_path(launch->directory, launch->error, &names) : NULL;
    if (launch->output && (!output || !error))
        return -ENOMEM;

    struct order_start start = {
        .launch = launch,
        .user = job->owner->name,
        .credentials = launch->credentials,
        .output_path = output,
        .error_path = error,
        .append = appends(attempt),
        .task_id = names.task_id,
        .caller = job->attachment ? attachment_describe(job->attachment) : NULL,
        .stream_fds = job->attachment ? attachment_streams(job->attachment) : NULL,
    };
    start.credentials.uid = job->owner->uid;
    struct order *order = &attempt->order;
    order->grace = sched_queue_grace(controller->sched, attempt->queue);
    order->warn_signal = job->warn_signal;
    order->is_fenced = controller->options->fences_attempts && job_is_requeueable(job);
    order->is_elastic =
        !(job->given & GIVEN_MEMORY) && !job_sched_spec(job).exclusive && admit_growth(controller);
    order->start = &start;
    const int r = attempt->host->ops->apply(attempt->host, order);
    order->start = NULL;
    return r;
}

static void fail_launch(struct controller *controller, struct attempt *attempt,
                        const char *message) {
    const struct attempt_outcome outcome = attempt_blank_outcome(END_LAUNCH_FAILED, message);
    attempt_ended(controller, attempt, &outcome);
}

static void withdraw(struct controller *controller, struct attempt *attempt) {
    const struct attempt_outcome outcome = {.never_ran = true};
    attempt_ended(controller, attempt, &outcome);
}

static void fail_for_account(struct controller *controller, struct attempt *attempt, int error) {
    const struct owner *owner = attempt->job->owner;
    char message[512];
    if (error == -EKEYEXPIRED)
        (void)snprintf(message, sizeof(message), "The account of %s has expired.", owner->name);
    else if (error == -ESRCH)
        (void)snprintf(message, sizeof(message),
                       "Its user, %s (uid %u), no longer has an account here.", owner->name,
                       owner->uid);
    else
        (void)snprintf(message, sizeof(message), "Cannot look up user %s: %s.", owner->name,
                       strerror(-error));
    struct attempt_outcome outcome = attempt_blank_outcome(END_LAUNCH_FAILED, message);
    outcome.obstacle = error == -EKEYEXPIRED ? OBSTACLE_NONE : OBSTACLE_ACCOUNT;
    attempt_ended(controller, attempt, &outcome);
}

static void launch_attempt(struct controller *controller, struct attempt *attempt) {
    struct job *job = attempt->job;
    assert(attempt->phase == ATTEMPT_LOADING && job->launch);
    attempt->findings = job->launch->findings;
    int r = account_check(controller, job);
    if (r == -EAGAIN)
        return;
    if (r < 0 && r != -ENOMEM) {
        fail_for_account(controller, attempt, r);
        return;
    }
    CRASH_POINT("start-placed");
    if (r == 0)
        r = start_on_node(controller, attempt);
    if (r == -ENOMEM) {
        dispatch_offer_later(controller, job);
        withdraw(controller, attempt);
    } else if (r < 0) {
        char message[128];
        (void)snprintf(message, sizeof(message), "The agent could not start it: %s.", strerror(-r));
        fail_launch(controller, attempt, message);
    } else {
        attempt->phase = ATTEMPT_LAUNCHING;
        attempt->ordered = now_monotonic();
        histogram_add(&controller->statistics.launch_delay,
                      attempt->ordered - attempt->order.placed);
    }
}

void attempt_proceed(struct controller *controller, struct attempt *attempt) {
    if (attempt->task->awaits_save)
        save_soon(controller);
    else if (attempt->job->launch)
        launch_attempt(controller, attempt);
    else
        launch_loader_load(controller, attempt->job);
}

void attempt_begin(struct controller *controller, const struct sched_action *action) {
    struct job *job = action->job_userdata;
    struct task *task;
    struct attempt *attempt;
    const int is_announced = announce_start(controller, job, action->task);
    int r = is_announced < 0 ? is_announced : task_get(controller, job, action->task, &task);
    if (r == 0) {
        const struct attempt_id id = {job->id, task_index(job->indices, task->number),
                                      task->n_attempts + 1};
        r = attempt_add(controller, job, host_of(controller, action->node), id,
                        job_sched_spec(job).queue, &attempt);
    }
    if (r != 0) {
        sched_run_end(controller->sched, action->run);
        dispatch_offer_later(controller, job);
        return;
    }

    struct sched_run_state placement;
    sched_run_get_state(action->run, &placement);
    sched_run_set_userdata(action->run, attempt);
    task->attempt = attempt;
    attempt->task = task;
    attempt->run = action->run;
    attempt->ready_realtime = MAX(attempt->ready_realtime, task->requeued);
    attempt->order.booking.resources = placement.booked;
    attempt->order.booking.devices = placement.devices;
    attempt->order.placed = placement.started;
    /* The figures of deadlines show whether guarantees are kept. A sharing claim that would be late
     * is withdrawn, so it could only flatter them. */
    const bool had_deadline =
        action->claim_opened != USEC_NEVER && action->claimant.ground == GROUND_GUARANTEE;
    attempt->claim_due = had_deadline ? action->moment : USEC_NEVER;
    attempt_set_borrowed(controller, attempt, placement.borrowed);
    histogram_add(&controller->statistics.allocation_delay,
                  now_realtime() - MAX(task->requeued, job->submitted));
    if (had_deadline)
        statistics_count_met_claim(&controller->statistics, attempt->queue,
                                   attempt->order.placed - action->claim_opened);
    if (!is_announced) {
        task->awaits_save = true;
        save_task(controller, task);
    }
    attempt_proceed(controller, attempt);
}

void attempts_launch(struct controller *controller, struct job *job, const char *failure) {
    LIST_FOREACH (struct task, task, &job->tasks, job_link) {
        if (!task->attempt || task->attempt->phase != ATTEMPT_LOADING || task->awaits_save)
            continue;
        if (job->launch)
            launch_attempt(controller, task->attempt);
        else
            fail_launch(controller, task->attempt, failure);
    }
}

void attempts_put_back(struct controller *controller, struct job *job) {
    LIST_FOREACH (struct task, task, &job->tasks, job_link) {
        if (task->attempt && task->attempt->phase == ATTEMPT_LOADING) {
            dispatch_offer_later(controller, job);
            withdraw(controller, task->attempt);
        }
    }
}

void attempt_order_stop(struct controller *controller, struct attempt *attempt,
                        enum end_reason reason, usec_t kill_at) {
    if (attempt->phase == ATTEMPT_LOADING) {
        withdraw(controller, attempt);
        return;
    }
    if (stop_overrides(reason, attempt->stopping))
        attempt->stopping = reason;
    job_notify_watches(controller, attempt->job, false);
    order_stop(&attempt->order, reason, kill_at > now_monotonic() ? attempt->job->warn_signal : 0,
               kill_at, attempt->message);
    attempt_send_order(attempt);
}

void attempt_apply_suspension(struct controller *controller, struct attempt *attempt) {
    struct task *task = attempt->task;
    const bool is_suspended = task->suspended_by_user || task->suspended_by_reclaim;
    if (attempt->phase != ATTEMPT_RUNNING)
        return; /* attempt_started() comes back here */
    const bool is_changed = attempt->order.frozen != is_suspended;
    if (attempt->stopping == END_NONE && (is_changed || attempt->order.suspension.count > 0)) {
        attempt->order.frozen = is_suspended;
        attempt_send_order(attempt);
    }
    task_set_state(controller, task, is_suspended ? JOB_SUSPENDED : JOB_RUNNING);
}

static void log_started(const struct controller *controller, const struct attempt *attempt) {
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(
        EVENT_TASK_STARTED, &fields,
        "Started %s (%s) of %s in queue %s as PID %d, attempt %" PRIu32 ", with %s, %s.",
        attempt_label(attempt).text, attempt->job->name, fields.user, fields.queue, attempt->pid,
        attempt->order.id.attempt,
        format_resources(controller_resource_names(controller), &attempt->order.booking.resources)
            .text,
        attempt->order.booking.borrowed ? "borrowed" : "guaranteed");
}

void attempt_started(struct controller *controller, struct attempt *attempt,
                     const struct report *report) {
    if (attempt->phase != ATTEMPT_LAUNCHING)
        return;
    CRASH_POINT("start-running");
    if (attempt->job->attachment)
        attachment_close_streams(attempt->job->attachment);
    attempt->phase = ATTEMPT_RUNNING;
    attempt->pid = report->pid;
    attempt->cgroup = report->cgroup ? strdup(report->cgroup) : NULL;
    attempt->started_realtime = report->started_realtime;
    if (attempt->ordered != 0)
        histogram_add(&controller->statistics.startup_delay, now_monotonic() - attempt->ordered);
    if (attempt->claim_due != USEC_NEVER)
        attempt->deadline_margin = attempt->claim_due - now_monotonic();
    if (attempt->job->started == 0) {
        attempt->job->started = report->started_realtime;
        dependencies_resolve_start(controller, attempt->job);
    }
    save_attempt(controller, attempt);
    log_started(controller, attempt);
    notices_raise(controller, attempt->job, NOTIFY_START, attempt->order.id.task);
    attempt->task->n_attempts = attempt->order.id.attempt;
    attempt_apply_suspension(controller, attempt);
}

static void note_stopping(struct controller *controller, struct attempt *attempt,
                          const struct report *report) {
    struct log_fields fields = attempt_log_fields(attempt);
    fields.reason = end_reason_names[report->stopping];
    log_event(EVENT_TASK_STOPPING, &fields, "Stopping %s of %s: %s.", attempt_label(attempt).text,
              fields.user, fields.reason);
    attempt->stopping = report->stopping;
    job_notify_watches(controller, attempt->job, false);
    if (attempt->run)
        sched_run_stopping(controller->sched, attempt->run, report->kill_at);
    dispatch_soon(controller);
}

static void note_stuck(struct controller *controller, struct attempt *attempt) {
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(
        EVENT_TASK_STUCK, &fields,
        "The processes of %s of %s were killed but have not gone; withholding %s until they do.",
        attempt_label(attempt).text, fields.user,
        format_resources(controller_resource_names(controller), &attempt->order.booking.resources)
            .text);
    if (attempt->run)
        sched_run_stuck(controller->sched, attempt->run);
    dispatch_soon(controller);
}

bool attempt_is_reported_paged_out(const struct attempt *attempt, const struct report *report) {
    const struct suspension *suspension = &attempt->order.suspension;
    return suspension->depth == SUSPENSION_IN_SWAP && report->paged_out_in == suspension->count;
}

void attempt_take_report(struct controller *controller, struct attempt *attempt,
                         const struct report *report) {
    if (attempt->phase == ATTEMPT_ENDED)
        return;
    if (report->pid != 0)
        attempt_started(controller, attempt, report);
    if (report->stopping != END_NONE && attempt->stopping == END_NONE)
        note_stopping(controller, attempt, report);
    if (report->is_stuck && !attempt->is_stuck)
        note_stuck(controller, attempt);
    attempt->is_stuck = report->is_stuck;
    if (report->has_ended)
        attempt_ended(controller, attempt, &report->outcome);
    else if (attempt_is_reported_paged_out(attempt, report))
        reclaim_note_paged_out(controller, attempt);
    else if (report->needed_memory_bytes > 0)
        growth_consider(controller, attempt, report->needed_memory_bytes);
}

const struct attempt_usage *attempt_sample_by_id(const struct controller *controller,
                                                 struct attempt_id id) {
    struct attempt *attempt = attempt_by_id(controller, id);
    return attempt && attempt->phase == ATTEMPT_RUNNING ? attempt_sample(attempt) : NULL;
}
