#include "agent/controller/retry.h"

#include "agent/controller/audit.h"
#include "agent/controller/change.h"
#include "agent/controller/conditions.h"
#include "agent/controller/dependency.h"
#include "agent/controller/private.h"
#include "agent/controller/records.h"
#include "agent/controller/save.h"
#include "base/array.h"
#include "base/clock.h"

#include <inttypes.h>

/* ---- Reading ---- */

static int read_tasks(struct stored_job *stored, struct store_reader *reader, int64_t task) {
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_tasks(reader, stored->row->id, MAX(task, 0), task < 0 ? INT64_MAX : task);
    struct task_row row;
    while (store_next(&cursor, &row)) {
        if (!stored->prerequisites && WORD_FIND(job_state_names, row.state) != JOB_FAILED)
            continue;
        if (ARRAY_RESERVE(stored->tasks, stored->capacity, stored->n_tasks + 1) < 0)
            return -ENOMEM;
        row.state = NULL;
        stored->tasks[stored->n_tasks++] = row;
    }
    return 0;
}

static int read_prerequisites(struct stored_job *stored, struct store_reader *reader,
                              const char *description_text) {
    AUTO_JSON json_t *description = json_loads(description_text, 0, NULL);
    if (conditions_overlay(description, stored->row->conditions) < 0)
        return -ENOMEM;
    const json_t *after = json_member(description, "after");
    /* Only of these is it known how they have fared since the job was cancelled. */
    struct prerequisite other;
    for (size_t i = 0; prerequisite_at(description, i, &other); i++)
        if (other.kind == DEPENDENCY_AFTER_FAILURE || other.kind == DEPENDENCY_AFTER_EACH ||
            (other.kind == DEPENDENCY_AFTER && other.index != PREREQUISITE_WHOLE_JOB))
            return 0;
    (void)json_object_del(description, "command");
    stored->prerequisites = json_incref(description);
    stored->outcomes = json_array();
    if (!stored->prerequisites)
        return -ENOMEM;
    for (size_t i = 0; i < json_array_size(after); i++) {
        AUTO(store_cursor_end) struct store_cursor cursor =
            store_select_job(reader, json_integer_value(json_array_get(after, i)));
        struct job_row row;
        if (json_array_append_new(stored->outcomes,
                                  json_from_bytes(store_next(&cursor, &row) ? row.state : NULL)) <
            0)
            return -ENOMEM;
    }
    return 0;
}

static int read_launch(struct stored_job *stored, struct store_reader *reader, bool is_stranded) {
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_launch(reader, stored->row->id);
    struct launch_row launch;
    if (!store_next(&cursor, &launch) || !launch.description || !launch.environment)
        return 0;
    if (stored->row->weight_kib == ROW_NULL)
        stored->row->weight_kib = launch_weight_kib(&launch, stored->row->array_indices);
    return is_stranded ? read_prerequisites(stored, reader, launch.description) : 0;
}

static int read_jobs(struct retry *retry, struct store_reader *reader, struct store_cursor selected,
                     int64_t task) {
    AUTO(store_cursor_end) struct store_cursor cursor = selected;
    struct job_row row;
    int r = 0;
    while (r == 0 && store_next(&cursor, &row)) {
        if (!job_row_is_sound(&row))
            return -EBADMSG;
        if (ARRAY_RESERVE(retry->jobs, retry->capacity, retry->n_jobs + 1) < 0)
            return -ENOMEM;
        struct stored_job *stored = &retry->jobs[retry->n_jobs++];
        *stored = (struct stored_job){.row = store_copy_row(&cursor, &row)};
        r = stored->row ? read_launch(stored, reader, task < 0 && row.cancelled_for != ROW_NULL)
                        : -ENOMEM;
        if (r == 0)
            r = read_tasks(stored, reader, task);
    }
    return r;
}

static int compare_with_id(const void *id, const void *stored) {
    return COMPARE(*(const job_id_t *)id, ((const struct stored_job *)stored)->row->id);
}

static bool awaits_any(const struct stored_job *job, const struct stored_job *by_id, size_t count) {
    const json_t *after = json_member(job->prerequisites, "after");
    for (size_t i = 0; i < json_array_size(after); i++) {
        const job_id_t id = json_integer_value(json_array_get(after, i));
        const struct stored_job *other = bsearch(&id, by_id, count, sizeof(*job), compare_with_id);
        if (other && other->position == 0)
            return true;
    }
    return false;
}

static int compare_positions(const void *a, const void *b) {
    return COMPARE(((const struct stored_job *)a)->position,
                   ((const struct stored_job *)b)->position);
}

/* An update can make a job wait for a later one, which then has to come back first. */
static void put_prerequisites_first(struct stored_job *by_id, size_t count) {
    bool is_stuck = false;
    for (size_t n_placed = 0; n_placed < count;) {
        const size_t n_before = n_placed;
        for (size_t i = 0; i < count; i++)
            if (by_id[i].position == 0 && (is_stuck || !awaits_any(&by_id[i], by_id, count)))
                by_id[i].position = ++n_placed;
        is_stuck = n_placed == n_before;
    }
    qsort(by_id, count, sizeof(*by_id), compare_positions);
}

struct retry *retry_new(const struct controller *controller) {
    struct retry *retry = calloc(1, sizeof(*retry));
    if (retry)
        retry->generation = controller->last_generation;
    return retry;
}

int retry_read(struct retry *retry, struct store_reader *reader, job_id_t id, int64_t task) {
    int r = read_jobs(retry, reader, store_select_job(reader, id), task);
    if (r < 0 || retry->n_jobs == 0 || !stored_job_is_retryable(&retry->jobs[0]))
        return r;
    r = read_jobs(retry, reader, store_select_stranded_jobs(reader, id), -1);
    if (r == 0)
        put_prerequisites_first(retry->jobs + 1, retry->n_jobs - 1);
    return r;
}

void retry_free(struct retry *retry) {
    for (size_t i = 0; i < retry->n_jobs; i++) {
        struct stored_job *stored = &retry->jobs[i];
        free(stored->row);
        free(stored->tasks);
        json_decref(stored->prerequisites);
        json_decref(stored->outcomes);
    }
    free(retry->jobs);
    free(retry);
}

/* ---- Checking ---- */

struct stored_prerequisite {
    job_id_t id;
    int state; /* negative if it has left the history */
    bool is_in_memory;
};

static struct stored_prerequisite get_prerequisite(const struct controller *controller,
                                                   const struct stored_job *stored,
                                                   size_t position) {
    const job_id_t id =
        json_integer_value(json_array_get(json_member(stored->prerequisites, "after"), position));
    const struct job *job = job_find(controller, id);
    const char *state = json_string_value(json_array_get(stored->outcomes, position));
    return (struct stored_prerequisite){
        id, job ? (int)job_state(job) : WORD_FIND(job_state_names, state), job != NULL};
}

static bool has_ended_since(const struct controller *controller, const struct stored_job *stored) {
    for (size_t i = 0; i < json_array_size(stored->outcomes); i++) {
        const struct stored_prerequisite other = get_prerequisite(controller, stored, i);
        if (!other.is_in_memory && other.state >= 0 && !job_state_is_final(other.state))
            return true;
    }
    const struct job *job = job_find(controller, stored->row->id);
    return job ? job->ended != 0 : stored->row->ended == ROW_NULL;
}

bool retry_is_stale(const struct controller *controller, const struct retry *retry) {
    for (size_t i = 0; i < retry->n_jobs; i++)
        if (has_ended_since(controller, &retry->jobs[i]))
            return true;
    return retry->generation != controller->last_generation;
}

/* Its id is 0 if there is none. */
static struct stored_prerequisite find_failed_prerequisite(const struct controller *controller,
                                                           const struct stored_job *stored) {
    struct stored_prerequisite failed = {0};
    for (size_t i = 0; i < json_array_size(stored->outcomes); i++) {
        const struct stored_prerequisite other = get_prerequisite(controller, stored, i);
        const bool is_cause = other.id == stored->row->cancelled_for;
        const bool has_failed =
            other.state < 0 ? is_cause
                            : dependency_check(DEPENDENCY_AFTER, other.state) == DEPENDENCY_FAILED;
        if (has_failed && (failed.id == 0 || is_cause))
            failed = other;
    }
    return failed;
}

bool stored_job_is_retryable(const struct stored_job *stored) {
    return stored->n_tasks > 0 || stored->prerequisites;
}

bool stored_job_get_spec(const struct controller *controller, const struct stored_job *stored,
                         struct job_spec *ret_spec, struct admission *ret_admission) {
    const struct job *job = job_find(controller, stored->row->id);
    if (job)
        *ret_spec = job_get_spec(job);
    const int r = job ? 0 : job_spec_from_row(controller, stored->row, ret_spec);
    return r == 0 || admission_refuse(ret_admission, ADMISSION_REFUSED, "Job %" PRId64 " %s.",
                                      stored->row->id,
                                      r == -ENXIO ? "asks for a resource that no node has any more"
                                                  : "cannot be loaded for now");
}

/* ---- Retrying ---- */

static int retry_task(struct controller *controller, struct job *job, const struct task_row *row,
                      enum job_state state, enum authority held_by) {
    uint32_t number;
    if (!task_number(job->indices, row->task, &number))
        return -EBADMSG;
    struct task *task = task_find(controller, job, number);
    const int r = task ? 0 : task_new(controller, job, number, state, &task);
    if (r < 0)
        return r;
    task->n_attempts = (uint32_t)row->n_attempts;
    task->memory_bytes = row->memory > 0 ? job->retry_memory_bytes : 0;
    task->n_failures = 0;
    task->held_by = held_by;
    task->suspended_by_user = held_by != AUTHORITY_NONE && row->suspended_by_user != 0;
    task->awaits_save = true;
    task_requeue(controller, task);
    return 0;
}

/* Retrying a task that failed while it was suspended resumes it, for those who may do that. */
static int64_t retry_failed(struct controller *controller, struct job *job,
                            const struct stored_job *stored, enum authority authority) {
    if (job->ended != 0)
        range_set_clear(&job->untouched);
    if (job->ended != 0 && job->suspended_by <= authority)
        job->suspended_by = AUTHORITY_NONE;
    size_t count = 0;
    int r = 0;
    while (r == 0 && count < stored->n_tasks) {
        const enum authority held_by = task_held_by_in_row(&stored->tasks[count]);
        r = retry_task(controller, job, &stored->tasks[count], JOB_FAILED,
                       held_by > authority ? held_by : AUTHORITY_NONE);
        count += r == 0;
    }
    return count > 0 ? (int64_t)count : r;
}

/* Tasks that were held are held again, and those that someone had cancelled stay cancelled. */
static int64_t retry_stranded(struct controller *controller, struct job *job,
                              const struct stored_job *stored) {
    for (size_t i = 0; i < stored->n_tasks; i++) {
        struct task_row row = stored->tasks[i];
        row.state = job_state_names[JOB_CANCELLED];
        const int r =
            row.cancelling || row.held_by == ROW_NULL
                ? task_from_row(controller, job, &row)
                : retry_task(controller, job, &row, JOB_CANCELLED, task_held_by_in_row(&row));
        if (r < 0)
            return r;
    }
    job_set_untouched_state(controller, job,
                            job->held_by == AUTHORITY_NONE ? JOB_WAITING : JOB_HELD);
    free(MOVE(job->met_prerequisites));
    const int r = dependencies_add(controller, job, stored->prerequisites);
    return r < 0 ? r : (int64_t)job->counts[JOB_WAITING] + job->counts[JOB_HELD];
}

/* Records the prerequisite that has still not succeeded, so that a retry of that finds this job. */
static int leave_stranded(struct controller *controller, const struct stored_job *stored,
                          struct stored_prerequisite failed, struct admission *admission) {
    (void)admission_refuse(admission, ADMISSION_REFUSED,
                           "Job %" PRId64 " is to run after job %" PRId64
                           ", which has not succeeded. Retry that one.",
                           stored->row->id, failed.id);
    if (failed.id == stored->row->cancelled_for)
        return 0;
    struct job *job;
    const int r = job_from_row(controller, stored->row, &job);
    if (r < 0)
        return r;
    free(MOVE(job->failure));
    dependency_note_failure(job, failed.id, failed.state);
    save_job(controller, job); /* an ended job leaves memory once it is saved */
    controller->last_generation++;
    return 0;
}

static void log_retried(const struct job *job, const struct actor *actor, int64_t count) {
    const struct log_fields fields = job_log_fields(job);
    log_event(EVENT_JOB_CHANGED, &fields, "%s retried %" PRId64 " %s of job %" PRId64 " of %s.",
              actor->identity.user, count, count == 1 ? "task" : "tasks", job->id, fields.user);
}

static int64_t retry_jobs(struct controller *controller, struct job *job,
                          const struct stored_job *stored, const struct actor *actor,
                          const struct job_spec *spec) {
    controller->last_generation++;
    if (job->ended != 0)
        job->generation = controller->last_generation;
    const int r = job_set_spec(controller, job, spec);
    if (r < 0)
        return r;
    return stored->prerequisites ? retry_stranded(controller, job, stored)
                                 : retry_failed(controller, job, stored, actor->authority);
}

int64_t stored_job_retry(struct controller *controller, const struct stored_job *stored,
                         const struct actor *actor, struct job_spec *spec,
                         struct admission *ret_admission) {
    struct job *job = job_find(controller, stored->row->id);
    const struct stored_prerequisite failed = find_failed_prerequisite(controller, stored);
    if (stored->row->caller)
        return admission_refuse(ret_admission, ADMISSION_REFUSED,
                                "Job %" PRId64
                                " was attached to its caller. Start it again with `capsched run`.",
                                stored->row->id);
    if (failed.id != 0)
        return leave_stranded(controller, stored, failed, ret_admission);
    if (!job_admit(controller, actor, FOR_RETRY, job, spec, ret_admission))
        return 0;
    const int r = job ? 0 : job_from_row(controller, stored->row, &job);
    if (r < 0)
        return r;
    const int64_t count = retry_jobs(controller, job, stored, actor, spec);
    if (count <= 0) {
        if (job->ended != 0)
            job_free(controller, job);
        return count;
    }
    job->ended = 0;
    job->n_quick_failures = 0;
    job->notified = 0;
    if (job->counts[JOB_FAILED] == 0)
        free(MOVE(job->failure));
    job->ready = now_realtime();
    job_offer(controller, job);
    log_retried(job, actor, count);
    audit_record(controller, job, actor, "retried", ALL_TASKS, NULL);
    return count;
}
