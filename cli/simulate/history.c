/* The output of `capsched history --json`. Time 0 is the first submission. */
#include "cli/format/output.h"
#include "cli/simulate/members.h"

enum {
    RUNTIME_UNKNOWN = -1
};

struct record {
    const json_t *object;
    usec_t submitted;
    size_t position;
};

struct history {
    struct workload *workload;
    usec_t first_moment;
    usec_t last_moment; /* the latest that any record names: about when the history was taken */
};

static usec_t latest_moment(const json_t *job) {
    usec_t latest = json_to_usec(json_member(job, "submitted"));
    const json_t *tasks = json_member(job, "tasks");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *attempts = json_member(json_array_get(tasks, i), "attempts");
        const json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
        const usec_t moment =
            json_to_usec(json_member(last, json_member(last, "ended") ? "ended" : "started"));
        latest = MAX(latest, moment);
    }
    return MIN(latest, WORKLOAD_USEC_MAX);
}

/* The runtime is that of the last attempt, or the time so far if that still runs. */
static bool read_runtime(const struct history *history, const json_t *task, usec_t *ret) {
    const json_t *attempts = json_member(task, "attempts");
    const struct members last = {history->workload,
                                 json_array_get(attempts, json_array_size(attempts) - 1)};
    usec_t started = RUNTIME_UNKNOWN;
    usec_t ended = history->last_moment;
    usec_t suspended = 0;
    if (!member_duration(&last, "started", &started) || !member_duration(&last, "ended", &ended) ||
        !member_duration(&last, "suspended_seconds", &suspended))
        return false;
    *ret = started == RUNTIME_UNKNOWN ? RUNTIME_UNKNOWN : MAX(ended - started - suspended, 0);
    return true;
}

static bool is_still_to_run(const json_t *task) {
    const int state = WORD_FIND(job_state_names, json_member_text(task, "state"));
    return state >= 0 && !job_state_is_final(state);
}

/* A task that has yet to start is taken to last as long as its job's others do on average. One that
 * never will, or that has no others to go by, is left out. */
static uint32_t settle_runtimes(const json_t *objects, struct recorded_task *tasks) {
    __int128 total = 0;
    int64_t n_known = 0;
    for (size_t i = 0; i < json_array_size(objects); i++) {
        total += MAX(tasks[i].runtime, 0);
        n_known += tasks[i].runtime != RUNTIME_UNKNOWN;
    }
    uint32_t n_kept = 0;
    for (size_t i = 0; n_known > 0 && i < json_array_size(objects); i++) {
        if (tasks[i].runtime == RUNTIME_UNKNOWN && is_still_to_run(json_array_get(objects, i)))
            tasks[i].runtime = (usec_t)(total / n_known);
        if (tasks[i].runtime != RUNTIME_UNKNOWN)
            tasks[n_kept++] = tasks[i];
    }
    return n_kept;
}

static bool read_tasks(const struct history *history, const json_t *objects,
                       struct recorded_task *tasks) {
    for (size_t i = 0; i < json_array_size(objects); i++) {
        const struct members task = {history->workload, json_array_get(objects, i)};
        int64_t index = (int64_t)i;
        if (!member_integer(&task, "index", 0, UINT32_MAX, &index) ||
            !read_runtime(history, task.object, &tasks[i].runtime))
            return false;
        tasks[i].index = (uint32_t)index;
    }
    return true;
}

/* The job did run, so it only waits for the end of the others, not for their success. */
static void read_dependencies(const struct workload *workload, const json_t *ids,
                              struct workload_job *job) {
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *name = json_to_name(json_array_get(ids, i));
        const struct workload_job *earlier = name ? workload_find_job(workload, name) : NULL;
        if (earlier && earlier != job)
            workload_add_dependency(job, earlier, DEPENDENCY_AFTER_ANY);
    }
}

static bool read_options(const struct members *members, struct workload_job *job) {
    const struct members array = {members->workload, json_member(members->object, "array")};
    int64_t at_once = 0;
    if (!member_job_options(members, job) || !member_resources(members, "request", &job->request) ||
        !member_duration(members, "time_limit", &job->time_limit) ||
        !member_integer(&array, "at_once", 0, UINT32_MAX, &at_once) ||
        !member_boolean(members, "attached", &job->is_attached))
        return false;
    job->at_once = (uint32_t)at_once;
    read_dependencies(members->workload, json_member(members->object, "after"), job);
    read_dependencies(members->workload, json_member(members->object, "after_any"), job);
    return true;
}

/* A replayed task does not grow, so it asks for the most that any of its job's came to have. */
static bool read_growth(struct workload *workload, const json_t *tasks, struct workload_job *job) {
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *attempts = json_member(json_array_get(tasks, i), "attempts");
        const json_t *last = json_array_get(attempts, json_array_size(attempts) - 1);
        int64_t bytes = 0;
        if (!member_amount(&(struct members){workload, json_member(last, "resources")}, "memory",
                           RESOURCE_MEMORY, &bytes))
            return false;
        job->request.amount[RESOURCE_MEMORY] = MAX(job->request.amount[RESOURCE_MEMORY], bytes);
    }
    return true;
}

static bool read_job(const struct history *history, const struct record *record) {
    struct workload *workload = history->workload;
    const struct members members = {workload, record->object};
    const json_t *objects = json_member(record->object, "tasks");
    const char *id = NULL;
    const char *user = NULL;
    if (!member_name(&members, "id", &id) || !member_name(&members, "user", &user))
        return false;
    if (!id || !user || !json_is_array(objects))
        return workload_fail(
            workload, "it lacks its id, user or tasks; use the output of capsched history --json");

    AUTO_FREE struct recorded_task *tasks =
        must(calloc(json_array_size(objects) + 1, sizeof(*tasks)));
    if (!read_tasks(history, objects, tasks))
        return false;
    const uint32_t n_tasks = settle_runtimes(objects, tasks);
    workload->n_left_out += json_array_size(objects) - n_tasks;
    if (n_tasks == 0)
        return true;
    struct workload_job *job =
        workload_add_job(workload, record->submitted - history->first_moment, id, user);
    job->n_tasks = n_tasks;
    job->tasks = MOVE(tasks);
    return read_options(&members, job) && read_growth(workload, objects, job);
}

/* A parsed array has no line numbers, so a fault is placed by the job's position in it. */
static bool blame(struct workload *workload, const struct record *record) {
    return workload_fail(workload, "entry %zu of the array: %s", record->position + 1,
                         scratch_format("%s", workload->cause));
}

static int compare_records(const void *a, const void *b) {
    const struct record *left = a;
    const struct record *right = b;
    if (left->submitted != right->submitted)
        return COMPARE(left->submitted, right->submitted);
    const double left_id = json_number_value(json_member(left->object, "id"));
    const double right_id = json_number_value(json_member(right->object, "id"));
    return COMPARE(left_id, right_id);
}

static bool read_submitted(struct workload *workload, struct record *record) {
    if (!member_duration(&(struct members){workload, record->object}, "submitted",
                         &record->submitted))
        return false;
    return record->submitted >= 0 ||
           workload_fail(workload, "it is not a job of capsched history --json; other workloads "
                                   "have one object on each line, and no array");
}

bool workload_read_history(struct workload *workload, const char *text) {
    json_error_t error;
    AUTO_JSON json_t *jobs = json_loads(text, 0, &error);
    if (!jobs) {
        workload->line = (size_t)MAX(error.line, 0);
        return workload_fail(workload, "this is not valid JSON: %s", error.text);
    }
    const size_t count = json_array_size(jobs);
    AUTO_FREE struct record *records = must(calloc(count + 1, sizeof(*records)));
    struct history history = {.workload = workload};
    for (size_t i = 0; i < count; i++) {
        records[i] = (struct record){json_array_get(jobs, i), -1, i};
        if (!read_submitted(workload, &records[i]))
            return blame(workload, &records[i]);
        const usec_t latest = latest_moment(records[i].object);
        history.last_moment = MAX(history.last_moment, latest);
    }
    qsort(records, count, sizeof(*records), compare_records);
    history.first_moment = records[0].submitted;

    for (size_t i = 0; i < count; i++) {
        const size_t mark = scratch_mark();
        const bool is_valid = read_job(&history, &records[i]) || blame(workload, &records[i]);
        scratch_release(mark);
        if (!is_valid)
            return false;
    }
    return true;
}
