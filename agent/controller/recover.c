#include "agent/controller/recover.h"

#include "agent/controller/announce.h"
#include "agent/controller/dependency.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/records.h"
#include "agent/controller/save.h"
#include "agent/controller/tokens.h"
#include "agent/store/reader.h"
#include "base/clock.h"
#include "base/json.h"

#include <string.h>

static int conclude(const struct store *store, const struct store_reader *reader, int r) {
    const char *failure = store_reader_failure(reader);
    if (!failure && r != -EBADMSG)
        return r < 0 ? log_errno(r, "Cannot load the jobs") : 0;
    log_message(LOG_ERR, "Cannot load the jobs: %s.",
                failure ? failure : "the database is damaged");
    store_log_damage_advice(store);
    return -EBADMSG;
}

int recover_resource_names(struct controller *controller) {
    AUTO(store_reader_release) struct store_reader *reader =
        store_reader_acquire(controller->store);
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_named_requests(reader);
    struct resource_names names = RESOURCE_NAMES_BUILTIN;
    struct job_row row;
    struct resources request;
    int r = 0;
    while (r == 0 && store_next(&cursor, &row))
        r = resources_from_row(&row.request, &names, &request);
    r = conclude(controller->store, reader, r);
    if (r == 0 && (r = controller_learn_resources(controller, &names)) < 0)
        log_message(LOG_ERR,
                    "The configuration and the unfinished jobs name more than %d resources between "
                    "them. Take the new ones out until those jobs have ended.",
                    RESOURCE_MAX - RESOURCE_FIRST_NAMED);
    return r;
}

/* A prerequisite has a lower id, so it is loaded by now if it is unfinished. */
static int load_dependencies(struct controller *controller, struct store_reader *reader,
                             struct job *job) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_launch(reader, job->id);
    struct launch_row row;
    AUTO_JSON json_t *description =
        store_next(&cursor, &row) ? json_loads(row.description, 0, NULL) : NULL;
    return description ? dependencies_add(controller, job, description) : -EBADMSG;
}

static int load_jobs(struct controller *controller, struct store_reader *reader) {
    const struct job_filter unfinished = {0};
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_jobs(reader, &unfinished);
    struct job_row row;
    int r = 0;
    while (r == 0 && store_next(&cursor, &row)) {
        struct job *job;
        r = job_from_row(controller, &row, &job);
        if (r == 0 && row.n_unmet_dependencies > 0)
            r = load_dependencies(controller, reader, job);
    }
    return r;
}

static int load_tasks(struct controller *controller, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_tasks_of_unfinished_jobs(reader);
    struct task_row row;
    int r = 0;
    while (r == 0 && store_next(&cursor, &row)) {
        struct job *job = job_find(controller, row.job);
        r = job ? task_from_row(controller, job, &row) : -EBADMSG;
    }
    return r;
}

static void weigh_jobs(struct controller *controller, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_live(reader, TABLE_LAUNCHES);
    struct launch_row row;
    while (store_next(&cursor, &row)) {
        struct job *job = job_find(controller, row.job);
        if (job && row.description && row.environment)
            job_set_weight(controller, job,
                           launch_weight_kib(&row, task_indices_text(job->indices)));
    }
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

static int load_attempt(struct controller *controller, struct job *job,
                        const struct attempt_row *row) {
    const struct attempt_id id = {row->job, (uint32_t)row->task, (uint32_t)row->attempt};
    struct resource_names names = *controller_names(controller);
    struct task *task = find_task(controller, job, row->task);
    struct host *host = controller->options->host_named(controller->userdata, row->node);
    const int r = add_attempt(controller, task, host, id, row->queue, ATTEMPT_MISSING);
    if (r < 0)
        return r;
    struct attempt *attempt = task->attempt;
    attempt->pid = row->pid == ROW_NULL ? 0 : (pid_t)row->pid;
    attempt->cgroup = row->cgroup ? strdup(row->cgroup) : NULL;
    attempt->started_realtime = row->started;
    attempt->deadline_margin = row->deadline_margin;
    attempt->order.booking.borrowed = row->borrowed != 0;
    job->n_borrowed += attempt->order.booking.borrowed;
    if (row->time_limit != ROW_NULL) {
        attempt->order.time_limit = row->time_limit == 0 ? USEC_NEVER : row->time_limit;
        attempt->no_preempt = row->no_preempt != 0;
    }
    return resources_from_row(&row->resources, &names, &attempt->order.booking.resources);
}

static int load_attempts(struct controller *controller, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_running_attempts(reader);
    struct attempt_row row;
    int r = 0;
    while (r == 0 && store_next(&cursor, &row)) {
        struct job *job = job_find(controller, row.job);
        r = job ? load_attempt(controller, job, &row) : 0;
    }
    return r;
}

static void load_tokens(struct controller *controller, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor newest = store_select_newest_job(reader);
    struct job_row job;
    if (store_next(&newest, &job))
        controller->last_job_id = job.id;

    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_tokens(reader, controller->last_job_id - TOKENS_KEPT);
    struct launch_row launch;
    while (store_next(&cursor, &launch))
        tokens_add(controller->tokens, launch.token, launch.job);
}

int recover_jobs(struct controller *controller) {
    AUTO(store_reader_release) struct store_reader *reader =
        store_reader_acquire(controller->store);
    load_tokens(controller, reader);
    int r = load_jobs(controller, reader);
    if (r == 0)
        r = load_tasks(controller, reader);
    if (r == 0)
        r = load_attempts(controller, reader);
    if (controller->options->limits_weight)
        weigh_jobs(controller, reader);
    hosts_load(controller, reader);
    return conclude(controller->store, reader, r);
}

static int book(struct controller *controller, struct attempt *attempt, usec_t kill_at) {
    const struct task *task = attempt->task;
    const bool awaits_kill = attempt->stopping == END_RECLAIMED && kill_at == USEC_NEVER;
    const struct sched_run_state state = {
        .node = attempt->host->scheduled,
        .task = task->number,
        .booked = attempt->order.booking.resources,
        .devices = attempt->order.booking.devices,
        .started = attempt->order.placed,
        .borrowed = attempt->order.booking.borrowed,
        .suspended = task->suspended_by_reclaim,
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

int recover_found(struct controller *controller, struct host *host, const struct order *order,
                  const struct report *report) {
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
    /* A blank order would call off a reclaim and thaw the task. */
    const usec_t time_limit = attempt->order.time_limit;
    attempt->order = *order;
    attempt->order.booking.queue = attempt->queue;
    attempt->order.time_limit = time_limit;
    /* The job's findings are on disk. Assume that all was there, so that an obstacle leads to
     * another try, which has the real ones. */
    attempt->findings =
        (struct findings){.were_made = true, .has_output = true, .has_command = true};
    const bool node_stops_it = report->stopping != END_NONE;
    attempt->stopping = node_stops_it ? report->stopping : order->stop.reason;
    if (report->pid != 0)
        attempt_started(controller, attempt, report);
    return book(controller, attempt, node_stops_it ? report->kill_at : order->stop.kill_at);
}

static void settle_attempt(struct controller *controller, struct attempt *attempt) {
    if (attempt->phase == ATTEMPT_MISSING) {
        controller->has_missed_attempts = true;
        const struct attempt_outcome outcome = attempt_blank_outcome(
            attempt, END_NODE_LOST, "Its node was restarted, or lost its keeper, while it ran.");
        attempt_ended(controller, attempt, &outcome);
        return;
    }

    if (attempt->task->is_cancelling && attempt->stopping == END_NONE) {
        const usec_t grace = sched_queue_grace(controller->sched, attempt->queue);
        attempt_order_stop(controller, attempt, END_CANCELLED, usec_add(now_monotonic(), grace));
    }
    attempt_apply_suspension(controller, attempt);
}

static void restore_claim(struct controller *controller, const struct claim_row *row) {
    struct job *job = job_find(controller, row->job);
    uint32_t number;
    const usec_t due = claim_due_from_row(controller, row);
    if (job && job->is_offered && due != USEC_NEVER &&
        task_number(job->indices, row->task, &number)) {
        const struct task *task = task_find(controller, job, number);
        const bool waits = task ? task->state == JOB_WAITING && !task->attempt
                                : job->untouched_state == JOB_WAITING &&
                                      range_set_contains(&job->untouched, number);
        if (waits && sched_claim_restore(controller->sched, job->scheduled, number, due) == 0)
            return;
    }
    save_claim(controller, row->job, (uint32_t)row->task, USEC_NEVER);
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
    AUTO(store_reader_release) struct store_reader *reader =
        store_reader_acquire(controller->store);
    int r = announcements_recover(controller, reader, incarnation);
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        settle_attempt(controller, attempt);
    if (r == 0)
        r = offer_jobs(controller);

    AUTO(store_cursor_end) struct store_cursor cursor = store_select_claims(reader);
    struct claim_row row;
    while (r == 0 && store_next(&cursor, &row))
        restore_claim(controller, &row);
    r = conclude(controller->store, reader, r);
    if (r < 0)
        return r;
    save_begin(controller);
    dispatch_soon(controller);
    return 0;
}
