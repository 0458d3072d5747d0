/* JSON Lines: a node, a submission, a finish, a cancellation or outside use on each. */
#include "base/array.h"
#include "base/spelling.h"
#include "cli/format/output.h"
#include "cli/simulate/members.h"

#include <string.h>

static bool read_amounts(const struct members *members, struct resources *ret) {
    return member_resources(members, "resources", ret) &&
           member_amount(members, "cpus", RESOURCE_CPUS, &ret->amount[RESOURCE_CPUS]) &&
           member_amount(members, "mem", RESOURCE_MEMORY, &ret->amount[RESOURCE_MEMORY]) &&
           member_amount(members, "vmem", RESOURCE_VMEM, &ret->amount[RESOURCE_VMEM]);
}

static bool read_node(const struct members *members, usec_t at, const char *name) {
    struct workload_node *node = workload_add_node(members->workload, at, name);
    struct resources *capacity = &node->capacity;
    if (!read_amounts(members, capacity) ||
        !member_amount(members, "swap", RESOURCE_MEMORY, &node->swap_bytes) ||
        !member_amount(members, "swap_speed", RESOURCE_MEMORY, &node->swap_bytes_per_sec))
        return false;
    if (node->swap_bytes_per_sec == 0)
        return workload_fail(members->workload, "swap_speed must be more than 0");
    return (capacity->amount[RESOURCE_CPUS] > 0 && capacity->amount[RESOURCE_MEMORY] > 0) ||
           workload_fail(members->workload,
                         "a node needs cpus and mem, as in \"cpus\":4,\"mem\":\"4G\"");
}

/* One name, or an array of them. */
static bool read_names(const struct members *members, const char *key, char ***names) {
    const json_t *value = json_member(members->object, key);
    const size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const char *name = json_to_name(json_is_array(value) ? json_array_get(value, i) : value);
        if (!name)
            return workload_fail(members->workload, "%s is neither a name nor an array of names",
                                 key);
        must_succeed(strings_append(names, name));
    }
    return true;
}

static bool fail_unknown_job(struct workload *workload, const char *name) {
    return workload_fail(workload, "no earlier line submits a job '%.80s'", name);
}

static bool read_dependencies(const struct members *members, const char *key,
                              enum dependency_kind kind, struct workload_job *job) {
    AUTO(strings_free) char **names = NULL;
    if (!read_names(members, key, &names))
        return false;
    for (char **name = names; name && *name; name++) {
        const struct workload_job *earlier = workload_find_job(members->workload, *name);
        if (!earlier || earlier == job)
            return fail_unknown_job(members->workload, *name);
        workload_add_dependency(job, earlier, kind);
    }
    return true;
}

static bool read_submit(const struct members *members, usec_t at, const char *name) {
    struct workload *workload = members->workload;
    if (workload_find_job(workload, name))
        return workload_fail(workload, "there is a job '%.80s' already; give each its own name",
                             name);
    const char *user = "user";
    int64_t n_tasks = 1;
    int64_t at_once = 0;
    if (!member_name(members, "user", &user) ||
        !member_integer(members, "tasks", 1, WORKLOAD_TASKS_MAX, &n_tasks) ||
        !member_integer(members, "at_once", 1, WORKLOAD_TASKS_MAX, &at_once))
        return false;

    struct workload_job *job = workload_add_job(workload, at, name, user);
    job->n_tasks = (uint32_t)n_tasks;
    job->at_once = (uint32_t)at_once;
    if (!member_job_options(members, job) || !read_amounts(members, &job->request) ||
        !member_duration(members, "runtime", &job->runtime) ||
        !member_duration(members, "time", &job->time_limit) ||
        !read_names(members, "groups", &job->groups) ||
        !read_dependencies(members, "after", DEPENDENCY_AFTER, job) ||
        !read_dependencies(members, "after_any", DEPENDENCY_AFTER_ANY, job))
        return false;
    if (job->time_limit == 0)
        return workload_fail(workload, "time must be more than 0; leave it out for no limit");
    return job->request.amount[RESOURCE_CPUS] > 0 ||
           workload_fail(workload, "cpus must be at least 0.001");
}

static bool read_ending(const struct members *members, usec_t at, const char *name) {
    const struct workload_job *job = workload_find_job(members->workload, name);
    if (!job)
        return fail_unknown_job(members->workload, name);
    workload_add_step(members->workload, at,
                      json_member(members->object, "finish") ? STEP_FINISH : STEP_CANCEL,
                      job->position);
    return true;
}

static bool read_outside(const struct members *members, usec_t at, const char *name) {
    struct workload_use *use = workload_add_use(members->workload, at, name);
    const char *queue = NULL;
    const char *node = NULL;
    usec_t runtime = USEC_NEVER;
    if (!member_boolean(members, "unit", &use->is_unit) || !member_name(members, "queue", &queue) ||
        !read_names(members, "groups", &use->groups) || !member_name(members, "node", &node) ||
        !member_duration(members, "runtime", &runtime) ||
        !member_amount(members, "cpus", RESOURCE_CPUS, &use->cpus_milli) ||
        !member_amount(members, "mem", RESOURCE_MEMORY, &use->memory_bytes) ||
        !member_integer(members, "gpus", 0, DEVICES_MAX, &use->n_gpus))
        return false;
    use->queue = queue ? must(strdup(queue)) : NULL;
    use->node = node ? must(strdup(node)) : NULL;
    use->ends = usec_add(at, runtime);
    if (runtime == 0)
        return workload_fail(members->workload,
                             "runtime must be more than 0; leave it out for use that never ends");
    return use->cpus_milli > 0 || use->memory_bytes > 0 || use->n_gpus > 0 ||
           workload_fail(members->workload,
                         "outside use needs cpus, mem or gpus, as in \"cpus\":2,\"mem\":\"4G\"");
}

#define KEYS(...) ((const char *const[]){__VA_ARGS__, "at", NULL})

static const struct line_kind {
    const char *const *keys; /* the first tells the kind, and holds the name */
    bool (*read)(const struct members *members, usec_t at, const char *name);
} line_kinds[] = {
    {KEYS("submit", "queue", "user", "groups", "tasks", "at_once", "cpus", "mem", "vmem",
          "resources", "runtime", "time", "priority", "no_preempt", "on_reclaim", "saves_work",
          "exclusive", "after", "after_any"),
     read_submit},
    {KEYS("outside", "unit", "queue", "groups", "node", "runtime", "cpus", "mem", "gpus"),
     read_outside},
    {KEYS("node", "cpus", "mem", "vmem", "resources", "swap", "swap_speed"), read_node},
    {KEYS("finish"), read_ending},
    {KEYS("cancel"), read_ending},
};

static bool check_keys(struct workload *workload, json_t *object, const char *const *keys) {
    for (void *next = json_object_iter(object); next; next = json_object_iter_next(object, next)) {
        const char *key = json_object_iter_key(next);
        if (strings_contain((char *const *)keys, key))
            continue;
        const char *nearest = spelling_nearest(key, keys);
        return workload_fail(workload, "%s %s line has no member '%.80s'%s",
                             keys[0][0] == 'o' ? "an" : "a", keys[0], key,
                             nearest ? scratch_format("; did you mean '%s'?", nearest) : "");
    }
    return true;
}

static bool read_object(struct workload *workload, json_t *object) {
    const struct line_kind *kind = line_kinds;
    while (kind < line_kinds + ARRAY_SIZE(line_kinds) && !json_member(object, kind->keys[0]))
        kind++;
    if (kind == line_kinds + ARRAY_SIZE(line_kinds))
        return workload_fail(
            workload,
            "a line must be an object with one of node, submit, finish, cancel and outside");

    const struct members members = {workload, object};
    const char *name = NULL;
    usec_t at = -1;
    if (!check_keys(workload, object, kind->keys) || !member_name(&members, kind->keys[0], &name) ||
        !member_duration(&members, "at", &at))
        return false;
    if (at < 0)
        return workload_fail(workload, "the line has no time; add one in seconds, as in \"at\":0");
    if (workload->n_steps > 0 && at < workload->steps[workload->n_steps - 1].at)
        return workload_fail(workload,
                             "at is earlier than on the line before; put the lines in time order");
    return kind->read(&members, at, name);
}

bool workload_read_lines(struct workload *workload, char *text) {
    for (const char *line; (line = workload_next_line(workload, &text));) {
        if (*line == '#')
            continue;
        json_error_t error;
        AUTO_JSON json_t *object = json_loads(line, JSON_REJECT_DUPLICATES, &error);
        if (!object)
            return workload_fail(workload, "this is not one JSON object on a line of its own: %s",
                                 error.text);
        const size_t mark = scratch_mark();
        const bool is_valid = read_object(workload, object);
        scratch_release(mark);
        if (!is_valid)
            return false;
    }
    for (size_t i = 0; i < workload->n_uses; i++)
        if (workload->uses[i].ends != USEC_NEVER)
            workload_add_step(workload, workload->uses[i].ends, STEP_OUTSIDE_END, i);
    return true;
}
