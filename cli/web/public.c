#include "cli/web/public.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

enum {
    PARTS_MAX = 4,
};

/* Lists are words with spaces between. */
struct shape {
    const char *members; /* each is a plain value, or holds nothing but numbers */
    struct part {
        const char *name; /* of an object, or an array of them */
        const struct shape *shape;
    } parts[PARTS_MAX];
    /* Text for people, which goes on only if the member `when` is one of `is_among`. */
    struct {
        const char *name;
        const char *when;
        const char *is_among;
    } prose;
};

#define SHAPE(...) (&(const struct shape){.members = __VA_ARGS__})

static const struct shape problem = {
    .members = "name node",
    .prose = {"message", "name", "config-differs memory-pressure task-stuck deadline-missed"},
};

static const struct shape queue = {
    .members = "path leaf state percent guaranteed ceiling used borrowed waiting outside "
               "running_tasks waiting_tasks open_claims",
};

static const struct shape claim = {.members = "job user resources deadline ground missed"};

static const struct shape node = {
    .members = "name state leader short_of_memory capacity used outside_booked",
    .parts = {{"drain", SHAPE("at reason")}, {"outside_holders", SHAPE("kind name used")}},
};

static const struct shape gpu_task = {
    .members = "node job task name user state amount borrowed started time_limit suspended_seconds",
};

static const struct shape attempt = {
    .members = "attempt node borrowed started ended reason exit_code signal resources time_limit "
               "suspended_seconds memory peak_memory peak_memory_without_cache cpu_seconds",
};

static const struct shape task = {.members = "index state", .parts = {{"attempts", &attempt}}};

static const struct shape event = {
    .members = "time kind task attempt by node borrowed deadline_margin reason exit_code signal "
               "detail for_queue for_job",
};

static const struct shape job = {
    .members = "id name user queue state submitted started ended request time_limit array "
               "task_counts reason timeline_left_out",
    .parts = {{"tasks", &task}, {"timeline", &event}},
};

/* Not `missing`, which names a path, or `no-node`, which quotes why nodes are out of service. */
static const struct shape why = {
    .members = "reason deadline",
    .parts = {{"estimate", SHAPE("start")}},
    .prose = {"sentences", "reason",
              "turn throttle user-max allotment guarantee ceiling resources fragmented reservation "
              "pressure outside-use suspended-ahead maintenance user-stopped dependency start-time "
              "retry failures held suspended"},
};

static const struct shape queue_history = {
    .members = "path recorded guaranteed used borrowed outside waiting reclaims suspensions "
               "missed_deadlines",
};

static const struct shape account = {
    .members = "queue user unit attempts booked_seconds cpu_seconds outside_seconds "
               "reclaimed_attempts suspensions lost_cpu_seconds deadlines_met deadlines_missed "
               "failures waits median_wait p95_wait",
};

static const struct shape *const shapes[PUBLIC_KIND_COUNT] = {
    [PUBLIC_HEALTH] = SHAPE("started last_run",
                            .parts = {{"problems", &problem}, {"operations", SHAPE("name total")}}),
    [PUBLIC_QUEUES] = SHAPE("", .parts = {{"queues", &queue}}),
    [PUBLIC_CLAIMS] = SHAPE("", .parts = {{"claims", &claim}}),
    [PUBLIC_NODES] = SHAPE("", .parts = {{"nodes", &node}, {"gpu_tasks", &gpu_task}}),
    [PUBLIC_JOBS] = SHAPE("total", .parts = {{"jobs", &job}}),
    [PUBLIC_JOB] = SHAPE("next_task", .parts = {{"job", &job}}),
    [PUBLIC_WHY] = &why,
    [PUBLIC_HISTORY] =
        SHAPE("start step points now queues_left_out", .parts = {{"queues", &queue_history}}),
    [PUBLIC_USAGE] =
        SHAPE("since until kept_since",
              .parts = {{"total", &account}, {"queues", &account}, {"accounts", &account}}),
};

static bool is_among(const char *word, const char *list) {
    while (word && *list) {
        const size_t length = strcspn(list, " ");
        if (strlen(word) == length && strncmp(list, word, length) == 0)
            return true;
        list += length + (list[length] == ' ');
    }
    return false;
}

static json_t *copy_numbers(json_t *value) {
    if (json_is_string(value))
        return json_null();
    if (!json_is_array(value) && !json_is_object(value))
        return json_incref(value);
    json_t *copy = json_is_array(value) ? json_array() : json_object();
    for (size_t i = 0; i < json_array_size(value); i++)
        (void)json_array_append_new(copy, copy_numbers(json_array_get(value, i)));
    const char *name;
    json_t *member;
    json_object_foreach (value, name, member) {
        (void)json_object_set_new(copy, name, copy_numbers(member));
    }
    return copy;
}

static json_t *copy_shape(const struct shape *shape, const json_t *value) {
    if (json_is_array(value)) {
        json_t *items = json_array();
        for (size_t i = 0; i < json_array_size(value); i++)
            (void)json_array_append_new(items, copy_shape(shape, json_array_get(value, i)));
        return items;
    }
    json_t *copy = json_object();
    const char *name;
    json_t *member;
    json_object_foreach ((json_t *)value, name, member) {
        if (!json_is_null(member) && is_among(name, shape->members))
            (void)json_object_set_new(
                copy, name, json_is_string(member) ? json_incref(member) : copy_numbers(member));
    }
    for (const struct part *part = shape->parts; part < shape->parts + PARTS_MAX; part++)
        if (part->name && json_member(value, part->name))
            (void)json_object_set_new(copy, part->name,
                                      copy_shape(part->shape, json_member(value, part->name)));
    if (shape->prose.name &&
        is_among(json_member_text(value, shape->prose.when), shape->prose.is_among))
        (void)json_object_set(copy, shape->prose.name, json_member(value, shape->prose.name));
    return copy;
}

json_t *public_copy(enum public_kind kind, const json_t *answer) {
    return copy_shape(shapes[kind], answer);
}
