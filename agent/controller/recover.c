#include "agent/controller/recover.h"

#include "agent/controller/announce.h"
#include "agent/controller/conditions.h"
#include "agent/controller/dependency.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/notices.h"
#include "agent/controller/private.h"
#include "agent/controller/recent-use.h"
#include "agent/controller/records.h"
#include "agent/controller/save.h"
#include "agent/controller/scan.h"
#include "agent/controller/start-time.h"
#include "agent/controller/tokens.h"
#include "base/clock.h"

#include <assert.h>
#include <string.h>

/* A claim is restored last, once its job has been offered. */
struct stored_claim {
    struct list link;
    job_id_t job;
    int64_t task;
    usec_t due;
};

struct recovery {
    struct scan *scan;
    int64_t n_missing_launches; /* of the jobs that wait for others */
    struct list claims;
    int result;
    void (*loaded)(void *userdata, int result);
};

/* ---- Loading ---- */

/* They are counted even if the configuration no longer has them. */
static int load_resource_names(struct controller *controller, const void *data) {
    const struct job_row *row = data;
    struct resource_names names = RESOURCE_NAMES_BUILTIN;
    struct resources request;
    const int r = resources_from_row(&row->request, &names, &request);
    return r < 0 ? r : controller_learn_resources(controller, &names);
}

static int load_last_job_id(struct controller *controller, const void *data) {
    const struct job_row *row = data;
    controller_reserve_job_ids(controller, MAX(row->id, row->last_id));
    return 0;
}

static int load_token(struct controller *controller, const void *data) {
    const struct launch_row *row = data;
    tokens_add(controller->tokens, row->token, row->job);
    return 0;
}

static int load_job(struct controller *controller, const void *data) {
    const struct job_row *row = data;
    struct job *job;
    controller->recovery->n_missing_launches += row->n_unmet_dependencies > 0;
    return job_from_row(controller, row, &job);
}

static int load_dependencies(struct controller *controller, const void *data) {
    const struct launch_row *row = data;
    struct job *job = job_find(controller, row->job);
    AUTO_JSON json_t *description = json_loads(row->description, 0, NULL);
    controller->recovery->n_missing_launches--;
    if (!job || !description)
        return -EBADMSG;
    const int r = conditions_overlay(description, job->conditions);
    return r < 0 ? r : dependencies_add(controller, job, description);
}

static int load_task(struct controller *controller, const void *data) {
    const struct task_row *row = data;
    struct job *job = job_find(controller, row->job);
    return job ? task_from_row(controller, job, row) : -EBADMSG;
}

static int load_weight(struct controller *controller, const void *data) {
    const struct launch_row *row = data;
    struct job *job = job_find(controller, row->job);
    if (job && row->description && row->environment)
        job_set_weight(controller, job, launch_weight_kib(row, task_indices_text(job->indices)));
    return 0;
}

static int load_claim(struct controller *controller, const void *data) {
    const struct claim_row *row = data;
    struct stored_claim *claim = malloc(sizeof(*claim));
    if (!claim)
        return -ENOMEM;
    *claim = (struct stored_claim){
        .job = row->job, .task = row->task, .due = claim_due_from_row(controller, row)};
    list_append(&controller->recovery->claims, &claim->link);
    return 0;
}

static int load_setting(struct controller *controller, const void *data) {
    const struct setting_row *row = data;
    return row->name ? controller_keep_setting(controller, row->name, row->value ? row->value : "")
                     : 0;
}

static struct task *find_task(const struct controller *controller, const struct job *job,
                              int64_t index) {
    uint32_t number;
    return task_number(job->indices, index, &number) ? task_find(controller, job, number) : NULL;
}

static int add_attempt(struct controller *controller, struct task *task, struct host *host,
                       struct attempt_id id, const char *queue, enum attempt_phase phase) {
    if (!task || task->attempt || !queue)
        return -EBADMSG;
    const int r =
        host ? attempt_add(controller, task->job, host, id, queue, &task->attempt) : -ENOMEM;
    if (r < 0)
        return r;
    task->attempt->task = task;
    task->attempt->phase = phase;
    return 0;
}

static int load_attempt(struct controller *controller, const void *data) {
    const struct attempt_row *row = data;
    struct job *job = job_find(controller, row->job);
    if (!job)
        return 0;
    const struct attempt_id id = {row->job, (uint32_t)row->task, (uint32_t)row->attempt};
    struct resource_names names = *controller_resource_names(controller);
    struct task *task = find_task(controller, job, row->task);
    struct host *host = controller->options->host_named(controller->userdata, row->node);
    const int r = add_attempt(controller, task, host, id, row->queue, ATTEMPT_MISSING);
    if (r < 0)
        return r;
    struct attempt *attempt = task->attempt;
    attempt->pid = row->pid == ROW_NULL ? 0 : (pid_t)row->pid;
    attempt->cgroup = row->cgroup ? strdup(row->cgroup) : NULL;
    attempt->events = row->events ? strdup(row->events) : NULL;
    attempt->started_realtime = row->started;
    attempt->deadline_margin = row->deadline_margin;
    attempt->ready_realtime = row->ready;
    attempt->order.booking.borrowed = row->borrowed != 0;
    job->n_borrowed += attempt->order.booking.borrowed;
    attempt->unbooked_kib_seconds = MAX(row->unbooked_kib_seconds, 0);
    /* Its order replaces this, unless the attempt is lost. */
    attempt->order.suspension = (struct suspension){
        .depth = row->suspended_since == ROW_NULL ? SUSPENSION_NONE : SUSPENSION_FROZEN,
        .count = (uint32_t)MAX(row->n_suspensions, 0),
        .since = now_monotonic() - (now_realtime() - MAX(row->suspended_since, 0)),
        .earlier = MAX(row->suspended_time, 0),
        .kept = MAX(row->kept_time, 0),
    };
    if (row->suspended_since != ROW_NULL && row->message)
        attempt->suspension_cause = strdup(row->message);
    if (row->time_limit != ROW_NULL) {
        attempt->order.time_limit = row->time_limit == 0 ? USEC_NEVER : row->time_limit;
        attempt->no_preempt = row->no_preempt != 0;
    }
    return resources_from_row(&row->resources, &names, &attempt->order.booking.resources);
}

static struct store_cursor select_tokens(struct store_reader *reader) {
    return store_select_tokens(reader, TOKENS_KEPT);
}

static struct store_cursor select_unfinished_jobs(struct store_reader *reader) {
    return store_select_jobs(reader, &(struct job_filter){0});
}

static struct store_cursor select_settings(struct store_reader *reader) {
    return store_select_live(reader, TABLE_SETTINGS);
}

static struct store_cursor select_launches(struct store_reader *reader) {
    return store_select_live(reader, TABLE_LAUNCHES);
}

static const struct scan_step load_steps[] = {
    {store_select_named_requests, load_resource_names},
    {store_select_newest_job, load_last_job_id},
    {select_tokens, load_token},
    {select_unfinished_jobs, load_job},
    {store_select_tasks_of_unfinished_jobs, load_task},
    {store_select_launches_of_dependents, load_dependencies},
    {store_select_running_attempts, load_attempt},
    {store_select_claims, load_claim},
    {select_settings, load_setting},
    {select_launches, load_weight},
};

static int log_failure(const struct controller *controller, int r, const char *failure) {
    if (failure || r == -EBADMSG) {
        log_message(LOG_ERR, "Cannot load the jobs: %s.",
                    failure ? failure : "the database is damaged");
        store_log_damage_advice(controller->store);
        return -EBADMSG;
    }
    if (r != -ENOSPC)
        return r < 0 ? log_errno(r, "Cannot load the jobs") : 0;
    log_message(LOG_ERR,
                "The configuration and the unfinished jobs name more than %d resources between "
                "them. Take the new ones out until those jobs have ended.",
                RESOURCE_MAX - RESOURCE_FIRST_NAMED);
    return r;
}

static void on_scanned(struct controller *controller, int result, const char *failure) {
    struct recovery *recovery = controller->recovery;
    if (result == 0 && recovery->n_missing_launches > 0)
        result = -EBADMSG;
    recovery->result = log_failure(controller, result, failure);
    if (recovery->loaded)
        recovery->loaded(controller->userdata, recovery->result);
}

int recover_jobs(struct controller *controller, void (*loaded)(void *userdata, int result)) {
    assert(!controller->recovery && !controller->has_recovered);
    struct recovery *recovery = calloc(1, sizeof(*recovery));
    if (!recovery)
        return log_failure(controller, -ENOMEM, NULL);
    recovery->loaded = loaded;
    list_init(&recovery->claims);
    controller->recovery = recovery;
    /* The last step reads every launch, which is most of the database. */
    const size_t n_steps = ARRAY_SIZE(load_steps) - (controller->options->limits_weight ? 0 : 1);
    const int r =
        scan_new(controller, loaded == NULL, load_steps, n_steps, on_scanned, &recovery->scan);
    return r < 0 ? log_failure(controller, r, NULL) : recovery->result;
}

void recovery_free(struct recovery *recovery) {
    if (!recovery)
        return;
    scan_free(recovery->scan);
    LIST_FOREACH (struct stored_claim, claim, &recovery->claims, link)
        free(claim);
    free(recovery);
}

/* ---- Joining that with what the hosts have ---- */

static int book(struct controller *controller, struct attempt *attempt, usec_t kill_at) {
    const struct task *task = attempt->task;
    const struct suspension *suspension = &attempt->order.suspension;
    const bool awaits_kill = attempt->stopping == END_RECLAIMED && kill_at == USEC_NEVER;
    const struct sched_run_state state = {
        .node = attempt->host->scheduled,
        .task = task->number,
        .booked = attempt->order.booking.resources,
        .devices = attempt->order.booking.devices,
        .started = attempt->order.placed,
        .borrowed = attempt->order.booking.borrowed,
        .suspended = task->suspended_by_reclaim,
        .paging = suspension->depth == SUSPENSION_IN_SWAP,
        .paged_out = attempt->is_paged_out,
        .suspended_for = suspension->earlier,
        .suspended_at = suspension->since,
        .warned = awaits_kill,
        .terms = &(struct sched_run_terms){attempt->queue, attempt->order.time_limit,
                                           attempt->no_preempt},
    };
    const int r =
        sched_run_restore(controller->sched, attempt->job->scheduled, &state, &attempt->run);
    if (r < 0)
        return r;
    sched_run_set_userdata(attempt->run, attempt);
    if (attempt->stopping != END_NONE && !awaits_kill)
        sched_run_stopping(controller->sched, attempt->run, kill_at);
    return 0;
}

/* Sets NULL for an attempt whose outcome is already saved. */
static int make_unsaved_attempt(struct controller *controller, struct job *job, struct host *host,
                                const struct order *order, struct attempt **ret_attempt) {
    uint32_t number;
    struct task *task = NULL;
    int r = task_number(job->indices, order->id.task, &number)
                ? task_get(controller, job, number, &task)
                : -ENOENT;
    *ret_attempt = NULL;
    if (r == -ENOENT ||
        (r == 0 && (job_state_is_final(task->state) || order->id.attempt <= task->n_attempts)))
        return 0;
    if (r == 0)
        r = add_attempt(controller, task, host, order->id, order->booking.queue, ATTEMPT_LAUNCHING);
    if (r == 0)
        *ret_attempt = task->attempt;
    return r;
}

/* The order is the truth, since the disk is written later. That of an earlier release says only
 * that the task is frozen. */
static void recover_suspension(struct attempt *attempt, const struct report *report) {
    struct order *order = &attempt->order;
    if (order->suspension.count == 0 && order->frozen && attempt->task->suspended_by_reclaim)
        suspension_set_depth(&order->suspension, SUSPENSION_FROZEN, order->placed, now_monotonic());
    attempt->task->suspended_by_reclaim = order->suspension.depth != SUSPENSION_NONE;
    attempt->is_paged_out = attempt_is_reported_paged_out(attempt, report);
}

int recover_found(struct controller *controller, struct host *host, const struct order *order,
                  const struct report *report) {
    assert(!controller->has_recovered);
    struct job *job = job_find(controller, order->id.job);
    struct attempt *attempt = attempt_by_id(controller, order->id);
    if (!job)
        return 0;
    if (attempt && (attempt->host != host || attempt->phase != ATTEMPT_MISSING))
        return -EBADMSG;
    if (attempt) {
        attempt->phase = ATTEMPT_RUNNING;
    } else {
        const int r = make_unsaved_attempt(controller, job, host, order, &attempt);
        if (r < 0 || !attempt)
            return r;
    }
    job->n_borrowed += (uint32_t)(order->booking.borrowed - attempt->order.booking.borrowed);
    /* It was raised, and the node has recorded that sooner than the disk. */
    const bool is_row_behind = attempt->phase == ATTEMPT_RUNNING &&
                               (order->time_limit > attempt->order.time_limit ||
                                order->booking.resources.amount[RESOURCE_MEMORY] >
                                    attempt->order.booking.resources.amount[RESOURCE_MEMORY]);
    /* A blank order would call off a reclaim and thaw the task. */
    attempt->order = *order;
    attempt->order.booking.queue = attempt->queue;
    /* The job's findings are on disk. Assume that all was there, so that an obstacle leads to
     * another try, which has the real ones. */
    attempt->findings =
        (struct findings){.were_made = true, .has_output = true, .has_command = true};
    recover_suspension(attempt, report);
    if (is_row_behind)
        save_attempt(controller, attempt);
    const bool node_stops_it = report->stopping != END_NONE;
    attempt->stopping = node_stops_it ? report->stopping : order->stop.reason;
    if (report->pid != 0)
        attempt_started(controller, attempt, report);
    const int r = book(controller, attempt, node_stops_it ? report->kill_at : order->stop.kill_at);
    return r < 0 ? r : 1;
}

static void settle_attempt(struct controller *controller, struct attempt *attempt) {
    if (attempt->phase == ATTEMPT_MISSING) {
        struct host *host = attempt->host;
        attempt_give_up(controller, attempt, END_NODE_LOST,
                        "Its node was restarted, or lost its keeper, while it ran.",
                        host->ops->last_seen ? host->ops->last_seen(host, attempt->order.id) : 0);
        return;
    }

    if (attempt->task->is_cancelling && attempt->stopping == END_NONE) {
        const usec_t grace = sched_queue_grace(controller->sched, attempt->queue);
        attempt_order_stop(controller, attempt, END_CANCELLED, usec_add(now_monotonic(), grace));
    }
    attempt_apply_suspension(controller, attempt);
    if (attempt->phase == ATTEMPT_RUNNING &&
        (attempt->order.is_elastic || attempt->order.suspension.count > 0))
        save_attempt(controller, attempt);
}

static void restore_claim(struct controller *controller, const struct stored_claim *claim) {
    struct job *job = job_find(controller, claim->job);
    uint32_t number;
    if (job && job->is_offered && claim->due != USEC_NEVER &&
        task_number(job->indices, claim->task, &number)) {
        const struct task *task = task_find(controller, job, number);
        const bool waits = task ? task->state == JOB_WAITING && !task->attempt
                                : job->untouched_state == JOB_WAITING &&
                                      range_set_contains(&job->untouched, number);
        if (waits &&
            sched_claim_restore(controller->sched, job->scheduled, number, claim->due) == 0)
            return;
    }
    save_claim(controller, claim->job, (uint32_t)claim->task, USEC_NEVER);
}

struct numbered_job {
    job_id_t id;
    struct job *job;
};

static int compare_ids(const void *a, const void *b) {
    const job_id_t first = ((const struct numbered_job *)a)->id;
    const job_id_t second = ((const struct numbered_job *)b)->id;
    return (first > second) - (first < second);
}

/* In the order of their ids, each is appended to its list, whose end is still in the cache. */
static int offer_jobs(struct controller *controller) {
    AUTO_FREE struct numbered_job *jobs = calloc(controller->jobs.count + 1, sizeof(*jobs));
    if (!jobs)
        return -ENOMEM;
    size_t count = 0;
    HASH_FOREACH (struct job, job, &controller->jobs, by_id)
        jobs[count++] = (struct numbered_job){job->id, job};
    qsort(jobs, count, sizeof(*jobs), compare_ids);
    for (size_t i = 0; i < count; i++)
        job_offer(controller, jobs[i].job);
    return 0;
}

int recover_finish(struct controller *controller, uint64_t incarnation) {
    assert(controller->recovery && controller->recovery->result == 0);
    const char *reserved = json_member_text(controller->settings, SETTING_RESERVED_IDS);
    if (reserved)
        controller_reserve_job_ids(controller, strtoll(reserved, NULL, 10));
    hosts_load_drains(controller);
    recent_use_recover(controller);
    notices_recover(controller);
    int r = announcements_recover(controller, incarnation);
    int n_missing = 0;
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id) {
        n_missing += attempt->phase == ATTEMPT_MISSING;
        settle_attempt(controller, attempt);
    }
    controller->has_attempts = true;
    if (r == 0)
        r = offer_jobs(controller);

    if (r < 0)
        return log_failure(controller, r, NULL);
    LIST_FOREACH (struct stored_claim, claim, &controller->recovery->claims, link)
        restore_claim(controller, claim);
    recovery_free(MOVE(controller->recovery));
    controller->has_recovered = true;
    save_begin(controller);
    start_times_review(controller);
    dispatch_soon(controller);
    return n_missing;
}
