#include "agent/api/task-row.h"

#include "base/clock.h"
#include "base/output-pattern.h"
#include "base/text.h"
#include "sched/report.h"

#include <assert.h>
#include <stdio.h>

struct member;

/* NULL means a lack of memory. */
typedef json_t *member_fn(const struct listed_task *task, const struct member *member);

struct member {
    const char *name;
    member_fn *make;
    size_t offset; /* of a column, in the job's row or with `is_of_attempt` in the attempt's */
    bool is_of_attempt;
    bool is_private;
};

void listed_job_clear(struct listed_job *job) {
    task_indices_clear(&job->indices);
    free(MOVE(job->description));
    json_decref(MOVE(job->described));
}

static int load_description(struct listed_job *job) {
    AUTO(store_cursor_end) struct store_cursor cursor =
        store_select_launch(job->reader, job->row.id);
    struct launch_row launch;
    /* What an update has replaced comes first, and so is found first. */
    job->description = text_format("%s%s", job->row.conditions ? job->row.conditions : "",
                                   store_next(&cursor, &launch) ? launch.description : "{}");
    job->described = json_object();
    /* This one object within it has keys that the description has too. */
    char *found = job->description ? strstr(job->description, "\"found\":") : NULL;
    if (found)
        memset(found, ' ', strcspn(found, "}"));
    return job->description && job->described ? 0 : -ENOMEM;
}

/* A member of the job's description, borrowed; NULL without memory. Parsing all of it would be a
 * third of what a poll costs. A user's text cannot pass for the key, since its quotes are escaped.
 */
static json_t *described(struct listed_job *job, const char *name) {
    if (!job->description && !job->described && load_description(job) < 0)
        return NULL;
    json_t *value = json_object_get(job->described, name);
    if (value || !job->description)
        return value;
    char key[32];
    const int length = snprintf(key, sizeof(key), "\"%s\":", name);
    const char *found = strstr(job->description, key);
    json_error_t end = {0};
    value = found ? json_loads(found + length, JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK, &end)
                  : json_null();
    job->described_bytes += (size_t)end.position;
    return json_object_set_new_nocheck(job->described, name, value) < 0 ? NULL : value;
}

const char *listed_task_queue(const struct listed_task *task) {
    return task->attempt ? task->attempt->queue : task->job->row.queue;
}

usec_t listed_task_ended(const struct listed_task *task) {
    return task->attempt ? task->attempt->ended : task->job->row.ended;
}

static const void *column_of(const struct listed_task *task, const struct member *member) {
    const void *row = member->is_of_attempt ? (const void *)task->attempt : &task->job->row;
    return row ? (const char *)row + member->offset : NULL;
}

static int64_t number_of(const struct listed_task *task, const struct member *member) {
    const int64_t *column = column_of(task, member);
    return column ? *column : ROW_NULL;
}

static json_t *seconds_json(usec_t usec) {
    return usec == ROW_NULL ? json_null() : json_from_usec(usec);
}

static json_t *make_integer(const struct listed_task *task, const struct member *member) {
    const int64_t number = number_of(task, member);
    return number == ROW_NULL ? json_null() : json_integer(number);
}

static json_t *make_limit(const struct listed_task *task, const struct member *member) {
    return number_of(task, member) > 0 ? make_integer(task, member) : json_null();
}

static json_t *make_flag(const struct listed_task *task, const struct member *member) {
    return json_boolean(number_of(task, member) > 0);
}

static json_t *make_seconds(const struct listed_task *task, const struct member *member) {
    return seconds_json(number_of(task, member));
}

static json_t *make_text(const struct listed_task *task, const struct member *member) {
    const char *const *column = column_of(task, member);
    return json_from_bytes(column ? *column : NULL);
}

static json_t *make_described(const struct listed_task *task, const struct member *member) {
    return json_incref(described(task->job, member->name));
}

static int64_t id_of(const struct listed_task *task) {
    const struct job_row *job = &task->job->row;
    return job->last_id == ROW_NULL ? job->id
                                    : task_id(job->id, task->job->indices.count, task->number);
}

static json_t *make_id(const struct listed_task *task, UNUSED const struct member *member) {
    return json_integer(id_of(task));
}

static json_t *make_index(const struct listed_task *task, UNUSED const struct member *member) {
    return task->job->indices.is_array && !task->indices
               ? json_integer(task_index(task->job->indices, task->number))
               : json_null();
}

static json_t *make_indices(const struct listed_task *task, UNUSED const struct member *member) {
    return task->indices ? json_string_nocheck(task->indices) : json_null();
}

static json_t *make_queue(const struct listed_task *task, UNUSED const struct member *member) {
    return json_from_bytes(listed_task_queue(task));
}

static json_t *make_state(const struct listed_task *task, UNUSED const struct member *member) {
    return json_string_nocheck(job_state_names[task->state]);
}

/* Only the job in memory can say more; see task_row_refine(). */
static const char *cause_of_wait(const struct job_row *job) {
    if (job->suspended_by > AUTHORITY_NONE)
        return job->suspended_by > AUTHORITY_OWNER ? "admin" : "owner";
    const int64_t n_started = job->counts[JOB_RUNNING] + job->counts[JOB_SUSPENDED];
    return job->settings.at_once > 0 && n_started >= job->settings.at_once ? "at-once"
                                                                           : "resources";
}

static const char *cause_of(const struct listed_task *listed) {
    const struct job_row *job = &listed->job->row;
    const struct task_row *task = listed->task;
    if (task && task->cancelling)
        return "cancel";
    if (listed->state == JOB_WAITING)
        return cause_of_wait(job);
    if (listed->state == JOB_SUSPENDED && task && !task->suspended_by_user)
        return "reclaim";
    if (listed->state == JOB_SUSPENDED || listed->state == JOB_HELD)
        return (task ? task->held_by : job->held_by) > AUTHORITY_OWNER ? "admin" : "owner";
    if (listed->state == JOB_CANCELLED && !listed->attempt)
        return job->cancelled_for == ROW_NULL ? "cancel" : "dependency";
    return NULL;
}

static json_t *make_cause(const struct listed_task *task, UNUSED const struct member *member) {
    return json_from_bytes(task->is_earlier ? NULL : cause_of(task));
}

static json_t *make_ended(const struct listed_task *task, UNUSED const struct member *member) {
    return seconds_json(listed_task_ended(task));
}

static json_t *make_time_limit(const struct listed_task *task, UNUSED const struct member *member) {
    const usec_t limit = task->attempt && task->attempt->time_limit != ROW_NULL
                             ? task->attempt->time_limit
                             : task->job->row.time_limit;
    return seconds_json(limit > 0 ? limit : ROW_NULL);
}

static json_t *make_resources(const struct listed_task *task, UNUSED const struct member *member) {
    struct resources_row row = task->attempt ? task->attempt->resources : task->job->row.request;
    if (!task->attempt && task->task && task->task->memory > 0)
        row.memory = task->task->memory;
    struct resource_names names = RESOURCE_NAMES_BUILTIN;
    struct resources resources;
    return resources_from_row(&row, &names, &resources) < 0
               ? NULL
               : json_from_resources(&names, &resources);
}

static json_t *make_attached(const struct listed_task *task, UNUSED const struct member *member) {
    return json_boolean(task->job->row.caller);
}

static int64_t restarts_of(const struct listed_task *task) {
    return task->attempt ? task->attempt->attempt - 1 : task->task ? task->task->n_attempts : 0;
}

static json_t *make_restarts(const struct listed_task *task, UNUSED const struct member *member) {
    return json_integer(restarts_of(task));
}

static json_t *make_earlier(const struct listed_task *task, UNUSED const struct member *member) {
    return json_boolean(task->is_earlier);
}

static json_t *make_suspended(const struct listed_task *task, UNUSED const struct member *member) {
    const struct attempt_row *attempt = task->attempt;
    if (!attempt || attempt->n_suspensions <= 0)
        return json_null();
    const usec_t since = attempt->suspended_since;
    return json_from_usec(attempt->suspended_time +
                          (since == ROW_NULL ? 0 : MAX(now_realtime() - since, 0)));
}

static json_t *make_path(const struct listed_task *task, const struct member *member) {
    if (json_is_null(described(task->job, member->name)))
        return json_null();
    AUTO_FREE char *pattern = json_to_bytes(described(task->job, member->name));
    AUTO_FREE char *directory = json_to_bytes(described(task->job, "directory"));
    AUTO_FREE char *name = json_to_bytes(described(task->job, "name"));
    const struct output_names names = {
        .job = task->job->row.id,
        .task = task_index(task->job->indices, task->number),
        .job_name = name,
        .user = task->job->row.user,
        .task_id = id_of(task),
        .node = task->attempt ? task->attempt->node : NULL,
    };
    AUTO_FREE char *path =
        pattern && directory && name ? output_path(directory, pattern, &names) : NULL;
    return path ? json_from_bytes(path) : NULL;
}

#define OF_JOB(column) .offset = offsetof(struct job_row, column)
#define OF_ATTEMPT(column) .offset = offsetof(struct attempt_row, column), .is_of_attempt = true

enum {
    N_MEMBERS_FOR_ACCESS = 4 /* the first ones, which tell who may see the private ones */
};

static const struct member all_members[] = {
    {"job", make_integer, OF_JOB(id)},
    {"uid", make_integer, OF_JOB(uid)},
    {"user", make_text, OF_JOB(user)},
    {"queue", .make = make_queue},
    {"id", .make = make_id},
    {"index", .make = make_index},
    {"indices", .make = make_indices},
    {"at_once", make_limit, OF_JOB(settings.at_once)},
    {"name", make_text, OF_JOB(name)},
    {"gid", .make = make_described},
    {"state", .make = make_state},
    {"cause", .make = make_cause},
    {"submitted", make_seconds, OF_JOB(submitted)},
    {"started", make_seconds, OF_ATTEMPT(started)},
    {"ended", .make = make_ended},
    {"time_limit", .make = make_time_limit},
    {"resources", .make = make_resources},
    {"priority", make_integer, OF_JOB(settings.priority)},
    {"attached", .make = make_attached},
    {"exclusive", make_flag, OF_JOB(settings.exclusive)},
    {"no_requeue", make_flag, OF_JOB(settings.no_requeue)},
    {"restarts", .make = make_restarts},
    {"earlier", .make = make_earlier},
    {"node", make_text, OF_ATTEMPT(node)},
    {"reason", make_text, OF_ATTEMPT(reason)},
    {"exit_code", make_integer, OF_ATTEMPT(exit_code)},
    {"signal", make_integer, OF_ATTEMPT(signal)},
    {"suspended_seconds", .make = make_suspended},
    {"cpu_seconds", make_seconds, OF_ATTEMPT(cpu_time)},
    {"peak_memory", make_integer, OF_ATTEMPT(peak_memory)},
    {"peak_memory_without_cache", make_integer, OF_ATTEMPT(peak_memory_without_cache)},
    {"peak_vmem", make_integer, OF_ATTEMPT(peak_vmem)},
    {"read_bytes", make_integer, OF_ATTEMPT(read_bytes)},
    {"written_bytes", make_integer, OF_ATTEMPT(written_bytes)},
    {"after", .make = make_described},
    {"after_any", .make = make_described},
    {"after_failure", .make = make_described},
    {"after_start", .make = make_described},
    {"after_each", .make = make_described},
    {"after_tasks", .make = make_described},
    {"after_any_tasks", .make = make_described},
    {"after_failure_tasks", .make = make_described},
    {"singleton", .make = make_described},
    {"start_at", .make = make_described},
    {"labels", .make = make_described},
    {"output", make_path, .is_private = true},
    {"error", make_path, .is_private = true},
    {"command", make_described, .is_private = true},
    {"directory", make_described, .is_private = true},
};

static_assert(ARRAY_SIZE(all_members) <= 8 * sizeof(member_set_t), "a bit for each member");

member_set_t task_row_member(const char *name) {
    const member_set_t for_live_job = 1;
    const member_set_t for_access = (UINT64_C(1) << N_MEMBERS_FOR_ACCESS) - 1;
    for (size_t i = 0; i < ARRAY_SIZE(all_members); i++)
        if (text_equal(all_members[i].name, name))
            return UINT64_C(1) << i | (all_members[i].is_private ? for_access : 0) |
                   (all_members[i].make == make_cause ? for_live_job : 0);
    return 0;
}

json_t *task_row_json(const struct listed_task *task, member_set_t members) {
    AUTO_JSON json_t *row = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(all_members); i++) {
        const struct member *member = &all_members[i];
        json_t *value = members >> i & 1 ? member->make(task, member) : json_null();
        if (!json_is_null(value) && !json_is_false(value) &&
            json_object_set_new_nocheck(row, member->name, value) < 0)
            return NULL;
    }
    return MOVE(row);
}

static const char *cause_in_memory(const struct controller *controller, const struct job *job) {
    if (job->owner->is_stopped)
        return "user-stopped";
    if (job_waits_for_others(job))
        return job_start_time(job) != 0 ? "start-time" : "dependency";
    return sched_job_kept_back_by(controller_sched(controller), job->scheduled) ? "maintenance"
                                                                                : NULL;
}

int task_row_refine(json_t *row, const struct controller *controller, const struct job *job) {
    const char *stored = json_member_text(row, "cause");
    const char *cause =
        stored && text_equal(stored, "resources") ? cause_in_memory(controller, job) : NULL;
    return cause && json_object_set_new(row, "cause", json_string(cause)) < 0 ? -ENOMEM : 0;
}

bool task_row_is_private(const json_t *row) {
    for (size_t i = 0; i < ARRAY_SIZE(all_members); i++)
        if (all_members[i].is_private && json_member(row, all_members[i].name))
            return true;
    return false;
}

void task_row_redact(json_t *row) {
    for (size_t i = 0; i < ARRAY_SIZE(all_members); i++)
        if (all_members[i].is_private)
            (void)json_object_del(row, all_members[i].name);
}
