#include "agent/api/job-json.h"

#include "agent/controller/conditions.h"
#include "agent/controller/records.h"
#include "base/clock.h"
#include "base/output-pattern.h"
#include "model/fields.h"

static json_t *integer_or_null(int64_t value) {
    return value == ROW_NULL ? json_null() : json_integer(value);
}

static json_t *seconds_or_null(int64_t usec) {
    return usec == ROW_NULL ? json_null() : json_from_usec(usec);
}

static json_t *resources_json(const struct resources_row *row) {
    struct resource_names names = RESOURCE_NAMES_BUILTIN;
    struct resources resources;
    return resources_from_row(row, &names, &resources) < 0
               ? NULL
               : json_from_resources(&names, &resources);
}

static json_t *task_counts_json(const int64_t counts[JOB_STATE_COUNT]) {
    AUTO_JSON json_t *object = json_object();
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        if (json_object_set_new(object, job_state_names[state], json_integer(counts[state])) < 0)
            return NULL;
    return MOVE(object);
}

static json_t *array_json(const struct job_row *row) {
    AUTO_INDICES struct task_indices indices = {0};
    if (indices_from_row(row, &indices) < 0)
        return NULL;
    if (!indices.is_array)
        return json_null();
    return json_pack("{sI sI so so ss*}", "first", (json_int_t)indices.first, "last",
                     (json_int_t)task_index(indices, indices.count - 1), "step",
                     integer_or_null(indices.list ? ROW_NULL : (int64_t)indices.step), "at_once",
                     integer_or_null(row->settings.at_once > 0 ? row->settings.at_once : ROW_NULL),
                     "indices", task_indices_text(indices));
}

static int64_t exit_status(const struct job_row *row) {
    if (row->ended == ROW_NULL)
        return ROW_NULL;
    if (row->counts[JOB_SUCCEEDED] == row->n_tasks)
        return 0;
    return row->exit_status > 0 ? row->exit_status : 1;
}

/* A damaged record of changes or events must not hide its job. */
static json_t *record_json(const char *text) {
    AUTO_JSON json_t *entries = text ? json_loads(text, 0, NULL) : NULL;
    return json_is_array(entries) ? MOVE(entries) : json_null();
}

json_t *job_json(const struct job_row *row) {
    if (!job_row_is_sound(row))
        return NULL;
    const struct json_field fields[] = {
        {"id", json_integer(row->id)},
        {"name", json_from_bytes(row->name)},
        {"user", json_from_bytes(row->user)},
        {"uid", json_integer(row->uid)},
        {"queue", json_from_bytes(row->queue)},
        {"state", json_string(row->state)},
        {"submitted", json_from_usec(row->submitted)},
        {"started", seconds_or_null(row->started)},
        {"ended", seconds_or_null(row->ended)},
        {"request", resources_json(&row->request)},
        {"time_limit", seconds_or_null(row->time_limit)},
        {"array", array_json(row)},
        {"task_counts", task_counts_json(row->counts)},
        {"borrowed_tasks", json_integer(row->n_borrowed)},
        {"exit_status", integer_or_null(exit_status(row))},
        {"reason", json_from_bytes(row->reason)},
        {"message", json_from_bytes(row->message)},
        {"held_for_failures", json_boolean(row->held_for_failures > 0)},
        {"changes", record_json(row->changes)},
        {"attached", json_boolean(row->caller)},
        {"saves_work", json_boolean(row->given != ROW_NULL && row->given & GIVEN_WAY_TO_SAVE)},
    };
    AUTO_JSON json_t *job = JSON_FROM_FIELDS(fields);
    JOB_FIELD_FOREACH (field)
        if (field->home == HOME_SETTINGS && field->uses & FOR_EVERYONE &&
            json_object_set_new(job, field->key, job_field_to_json(field, &row->settings)) < 0)
            return NULL;
    return MOVE(job);
}

json_t *live_job_json(const struct controller *controller, const struct job *job) {
    AUTO_FREE char *named = NULL;
    struct job_row row;
    return job_to_row(controller, job, &row, &named) < 0 ? NULL : job_json(&row);
}

int attempt_json_set_usage(json_t *attempt, const struct attempt_row *row) {
    const struct json_field fields[] = {
        {"peak_memory", integer_or_null(row->peak_memory)},
        {"peak_memory_without_cache", integer_or_null(row->peak_memory_without_cache)},
        {"peak_vmem", integer_or_null(row->peak_vmem)},
        {"cpu_seconds", seconds_or_null(row->cpu_time)},
        {"read_bytes", integer_or_null(row->read_bytes)},
        {"written_bytes", integer_or_null(row->written_bytes)},
        {"cpu_wait_seconds", seconds_or_null(row->cpu_wait)},
        {"disk_wait_seconds", seconds_or_null(row->disk_wait)},
    };
    return json_set_fields(attempt, fields, ARRAY_SIZE(fields));
}

static usec_t suspended_time(const struct attempt_row *row) {
    return MAX(row->suspended_time, 0) +
           (row->suspended_since == ROW_NULL ? 0 : MAX(now_realtime() - row->suspended_since, 0));
}

static json_t *attempt_json(const struct attempt_row *row) {
    const struct json_field fields[] = {
        {"attempt", json_integer(row->attempt)},
        {"node", json_from_bytes(row->node)},
        {"queue", json_from_bytes(row->queue)},
        {"pid", integer_or_null(row->pid)},
        {"cgroup", json_from_bytes(row->cgroup)},
        {"borrowed", json_boolean(row->borrowed)},
        {"started", json_from_usec(row->started)},
        {"ended", seconds_or_null(row->ended)},
        {"deadline_margin", seconds_or_null(row->deadline_margin)},
        {"reason", json_from_bytes(row->reason)},
        {"exit_code", integer_or_null(row->exit_code)},
        {"signal", integer_or_null(row->signal)},
        {"message", json_from_bytes(row->message)},
        {"resources", resources_json(&row->resources)},
        {"time_limit", seconds_or_null(row->time_limit > 0 ? row->time_limit : ROW_NULL)},
        {"no_preempt", row->no_preempt == ROW_NULL ? json_null() : json_boolean(row->no_preempt)},
        {"suspensions", json_integer(MAX(row->n_suspensions, 0))},
        {"suspended_seconds", json_from_usec(suspended_time(row))},
        {"kept_seconds", json_from_usec(MAX(row->kept_time, 0))},
        {"unbooked_memory_seconds", json_real((double)MAX(row->unbooked_kib_seconds, 0) * KIB)},
        {"events", record_json(row->events)},
        {"memory", json_null()},
    };
    AUTO_JSON json_t *attempt = JSON_FROM_FIELDS(fields);
    return attempt_json_set_usage(attempt, row) < 0 ? NULL : MOVE(attempt);
}

/* The tasks of numbers `begin` up to `end`. */
struct task_page {
    json_t *tasks;
    struct task_indices indices;
    uint32_t begin;
    uint32_t end;
};

static json_t *page_task(const struct task_page *page, int64_t index) {
    uint32_t number;
    return task_number(page->indices, index, &number)
               ? json_array_get(page->tasks, number - page->begin)
               : NULL;
}

static int fill_page(const struct task_page *page, job_id_t job, struct store_reader *reader) {
    const int64_t first = task_index(page->indices, page->begin);
    const int64_t last = task_index(page->indices, page->end - 1);
    AUTO(store_cursor_end) struct store_cursor tasks = store_select_tasks(reader, job, first, last);
    AUTO(store_cursor_end) struct store_cursor attempts =
        store_select_attempts(reader, job, first, last);
    struct task_row task;
    struct attempt_row attempt;
    while (store_next(&tasks, &task))
        if (json_object_set_new(page_task(page, task.task), "state", json_from_bytes(task.state)) <
            0)
            return -ENOMEM;
    while (store_next(&attempts, &attempt))
        if (json_array_append_new(json_member(page_task(page, attempt.task), "attempts"),
                                  attempt_json(&attempt)) < 0)
            return -ENOMEM;
    return 0;
}

static json_t *task_id_json(const struct job_row *row, uint32_t number) {
    return row->last_id == ROW_NULL && row->n_tasks > 1
               ? json_null()
               : json_integer(task_id(row->id, (uint32_t)row->n_tasks, number));
}

int job_json_add_tasks(json_t *job, const struct job_row *row, struct store_reader *reader,
                       int64_t first, int max_tasks) {
    AUTO_INDICES struct task_indices indices = {0};
    if (indices_from_row(row, &indices) < 0)
        return -ENOMEM;
    struct task_page page = {.tasks = json_array(), .indices = indices};
    page.begin = task_count_below(indices, first);
    page.end = page.begin + MIN(indices.count - page.begin, (uint32_t)max_tasks);
    if (json_object_set_new(job, "tasks", page.tasks) < 0)
        return -ENOMEM;
    for (uint32_t number = page.begin; number < page.end; number++)
        if (json_array_append_new(page.tasks, json_pack("{sI so ss sn sn s[]}", "index",
                                                        (json_int_t)task_index(indices, number),
                                                        "id", task_id_json(row, number), "state",
                                                        row->untouched_state, "output", "error",
                                                        "attempts")) < 0)
            return -ENOMEM;
    if (page.end < indices.count &&
        json_object_set_new(job, "next_task", json_integer(task_index(indices, page.end))) < 0)
        return -ENOMEM;
    const int r = page.begin < page.end ? fill_page(&page, row->id, reader) : 0;
    return r < 0 ? r : (int)(page.end - page.begin);
}

static int set_paths(const json_t *job, const struct job_row *row, const json_t *description,
                     const char *key) {
    AUTO_FREE char *directory = json_to_bytes(json_member(description, "directory"));
    AUTO_FREE char *pattern = json_to_bytes(json_member(description, key));
    if (!directory || !pattern)
        return json_member(description, key) ? -ENOMEM : 0;
    AUTO_FREE char *name = json_to_bytes(json_member(description, "name"));
    const json_t *tasks = json_member(job, "tasks");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        json_t *task = json_array_get(tasks, i);
        const json_t *attempts = json_member(task, "attempts");
        const struct output_names names = {
            .job = row->id,
            .task = (uint32_t)json_integer_value(json_member(task, "index")),
            .job_name = name,
            .user = row->user,
            .task_id = MAX(json_integer_value(json_member(task, "id")), row->id),
            .node =
                json_member_text(json_array_get(attempts, json_array_size(attempts) - 1), "node"),
        };
        AUTO_FREE char *path = name ? output_path(directory, pattern, &names) : NULL;
        if (!path || json_object_set_new(task, key, json_from_bytes(path)) < 0)
            return -ENOMEM;
    }
    return 0;
}

int job_json_add_launch(json_t *job, const struct job_row *row, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_launch(reader, row->id);
    struct launch_row launch;
    if (!store_next(&cursor, &launch))
        return 0;
    AUTO_JSON json_t *description = json_loads(launch.description, 0, NULL);
    if (!description || conditions_overlay(description, row->conditions) < 0)
        return -ENOMEM;
    JOB_FIELD_FOREACH (field) {
        json_t *value = json_member(description, field->key);
        if (value && field->uses & (FOR_EVERYONE | FOR_MANAGERS) &&
            json_object_set(job, field->key, value) < 0)
            return -ENOMEM;
    }
    const int r = set_paths(job, row, description, "output");
    return r < 0 ? r : set_paths(job, row, description, "error");
}

/* A launch failure's message names the command or a path. */
static bool is_message_private(const json_t *object) {
    return WORD_FIND(end_reason_names, json_member_text(object, "reason")) == END_LAUNCH_FAILED;
}

bool job_json_has_private_message(const json_t *job) {
    const json_t *tasks = json_member(job, "tasks");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        const json_t *attempts = json_member(json_array_get(tasks, i), "attempts");
        for (size_t k = 0; k < json_array_size(attempts); k++)
            if (is_message_private(json_array_get(attempts, k)))
                return true;
    }
    return is_message_private(job);
}

static void redact_message(json_t *object) {
    if (is_message_private(object))
        (void)json_object_set_new(object, "message", json_null());
}

void job_json_redact(json_t *job) {
    JOB_FIELD_FOREACH (field)
        if (field->uses & FOR_MANAGERS)
            (void)json_object_del(job, field->key);
    redact_message(job);
    const json_t *timeline = json_member(job, "timeline");
    for (size_t i = 0; i < json_array_size(timeline); i++)
        redact_message(json_array_get(timeline, i));
    const json_t *tasks = json_member(job, "tasks");
    for (size_t i = 0; i < json_array_size(tasks); i++) {
        json_t *task = json_array_get(tasks, i);
        const json_t *attempts = json_member(task, "attempts");
        (void)json_object_set_new(task, "output", json_null());
        (void)json_object_set_new(task, "error", json_null());
        for (size_t k = 0; k < json_array_size(attempts); k++)
            redact_message(json_array_get(attempts, k));
    }
}
