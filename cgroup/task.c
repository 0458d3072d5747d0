/* Making, reopening and removing a task's groups. This is the path that every task takes, so it
 * uses descriptors on v1 too, and writes no setting that the kernel's default already gives. */
#include "base/text.h"
#include "cgroup/internal.h"

enum {
    WEIGHT_PER_CPU = 100, /* the kernel's defaults, and its bounds */
    SHARES_PER_CPU = 1024,
    WEIGHT_MAX = 10000,
    SHARES_MIN = 2,
    SHARES_MAX = 262144,
    PIDS_MAX = 4194304,
};

static int task_new(struct cgroup_tree *tree, const char *queue, const char *name,
                    struct cgroup_task **ret_task) {
    if (name[0] < '0' || name[0] > '9' || !strchr(name, '.') || strchr(name, '/'))
        return -EINVAL;
    const struct group_path parent = queue_group(queue);
    if (!*parent.text)
        return -ENAMETOOLONG;
    AUTO(cgroup_task_free) struct cgroup_task *task = malloc(sizeof(*task));
    if (!task)
        return -ENOMEM;
    *task = (struct cgroup_task){.tree = tree, .events_fd = -1, .oom_fd = -1, .growth_fd = -1};
    task->group = text_format("%s/%s", parent.text, name);
    if (!task->group)
        return -ENOMEM;
    *ret_task = MOVE(task);
    return 0;
}

void cgroup_task_free(struct cgroup_task *task) {
    if (!task)
        return;
    process_tree_end(&task->process_tree);
    close_fd(&task->events_fd);
    close_fd(&task->oom_fd);
    close_fd(&task->growth_fd);
    for (size_t i = 0; i < HIERARCHIES_MAX; i++)
        free(task->paths[i]);
    free(task->display_path);
    free(task->mark);
    free(task->group);
    free(task);
}

/* On v1 a child enters by `tasks`, not cgroup.procs: a thread that moves only itself is spared a
 * lock that can take an RCU grace period to get. */
static int describe_entry(struct cgroup_task *task) {
    const struct cgroup_tree *tree = task->tree;
    for (size_t i = 0; i < tree->n_hierarchies; i++) {
        const struct hierarchy *hierarchy = &tree->hierarchies[i];
        if (!task->present[i])
            continue;
        const struct group_path name = group_full_name(hierarchy, task->group);
        const bool v2 = hierarchy_is_v2(hierarchy);
        task->paths[i] = text_format("%s%s%s", hierarchy->mount, name.text, v2 ? "" : "/tasks");
        if (hierarchy == tree->containment)
            task->display_path = text_format("%s%s", hierarchy->mount, name.text);
        if (!task->paths[i] || (hierarchy == tree->containment && !task->display_path))
            return -ENOMEM;
        if (v2)
            task->entry.directory = task->paths[i];
        else
            task->entry.files[task->entry.n_files++] = task->paths[i];
    }
    return 0;
}

/* A task that was started under another layout or `cgroup-root` has no group that we know, and may
 * still run. */
static int follow_if_uncontained(struct cgroup_task *task, const char *name) {
    struct cgroup_tree *tree = task->tree;
    if (task_is_in(task, tree->containment))
        return 0;
    task->entry.mark = task->mark = text_format(CGROUP_MARK_VARIABLE "=%s/%s", tree->name, name);
    if (!task->mark)
        return -ENOMEM;
    process_tree_begin(&task->process_tree, &tree->process_table, task->mark);
    return 0;
}

static int make_group(struct cgroup_task *task, const struct hierarchy *hierarchy,
                      const char *queue) {
    int r = group_make_leaf(hierarchy, task->group);
    if (r == -EEXIST)
        r = group_remove_all(hierarchy, task->group);
    else if (r ==
             -ENOENT) /* on v1, systemd sweeps empty groups from hierarchies it has no use for */
        r = queue_restore(task->tree, hierarchy, queue_group(queue).text);
    else
        return r;
    return r < 0 ? r : group_make_leaf(hierarchy, task->group);
}

static int set_weight(const struct hierarchy *cpu, const char *group, int64_t cpus_milli) {
    if (cpus_milli == MILLI)
        return 0;
    if (hierarchy_is_v2(cpu)) {
        const int64_t weight = MIN(mul_div(cpus_milli, WEIGHT_PER_CPU, MILLI), WEIGHT_MAX);
        return group_write_number(cpu, group, "cpu.weight", MAX(weight, 1));
    }
    const int64_t shares = MIN(mul_div(cpus_milli, SHARES_PER_CPU, MILLI), SHARES_MAX);
    return group_write_number(cpu, group, "cpu.shares", MAX(shares, SHARES_MIN));
}

static int apply_limits(struct cgroup_task *task, const struct hierarchy *hierarchy,
                        const struct cgroup_limits *limits) {
    struct cgroup_tree *tree = task->tree;
    const struct hierarchy *const *with = tree->with;
    int r = 0;
    if (with[CONTROLLER_CPU] == hierarchy)
        r = set_weight(hierarchy, task->group, limits->cpus_milli);
    if (r == 0 && with[CONTROLLER_MEMORY] == hierarchy)
        r = memory_limit_task(task, limits);
    if (r == 0 && with[CONTROLLER_PIDS] == hierarchy && limits->max_processes > 0 &&
        limits->max_processes < PIDS_MAX)
        r = group_write_number(hierarchy, task->group, "pids.max", limits->max_processes);
    if (r == 0 && with[CONTROLLER_DEVICES] == hierarchy)
        r = devices_deny(hierarchy, &tree->device_program, task->group, &limits->denied);
    return r;
}

static int add_group(struct cgroup_task *task, size_t index, const char *queue,
                     const struct cgroup_limits *limits) {
    const struct hierarchy *hierarchy = &task->tree->hierarchies[index];
    const int r = make_group(task, hierarchy, queue);
    task->present[index] = r == 0;
    return r < 0 ? r : apply_limits(task, hierarchy, limits);
}

int cgroup_task_create(struct cgroup_tree *tree, const char *queue, const char *name,
                       const struct cgroup_limits *limits, struct cgroup_task **ret_task) {
    AUTO(cgroup_task_free) struct cgroup_task *task = NULL;
    int r = task_new(tree, queue, name, &task);
    if (r < 0)
        return r;
    for (size_t i = 0; r == 0 && i < tree->n_hierarchies; i++)
        r = add_group(task, i, queue, limits);
    if (r == 0)
        r = describe_entry(task);
    if (r == 0)
        r = follow_if_uncontained(task, name);
    if (r < 0) {
        (void)cgroup_task_remove(task);
        return r;
    }
    task->process_tree.owns_leader_session = true;
    *ret_task = MOVE(task);
    return 0;
}

int cgroup_task_open(struct cgroup_tree *tree, const char *queue, const char *name,
                     struct cgroup_task **ret_task) {
    AUTO(cgroup_task_free) struct cgroup_task *task = NULL;
    int r = task_new(tree, queue, name, &task);
    if (r < 0)
        return r;
    for (size_t i = 0; i < tree->n_hierarchies; i++)
        task->present[i] = group_has(&tree->hierarchies[i], task->group, ".");
    r = describe_entry(task);
    if (r == 0)
        r = follow_if_uncontained(task, name);
    if (r == 0)
        r = oom_watch_task(task, /* reopened = */ true);
    if (r == 0)
        *ret_task = MOVE(task);
    return r;
}

int cgroup_task_remove(struct cgroup_task *task) {
    struct cgroup_tree *tree = task->tree;
    for (size_t i = 0; i < tree->n_hierarchies; i++) {
        const int r = task->present[i] ? group_remove_all(&tree->hierarchies[i], task->group) : 0;
        if (r < 0)
            return r;
        task->present[i] = false;
    }
    queue_prune_above(tree, task->group);
    return 0;
}

int cgroup_task_deny(struct cgroup_task *task, const struct cgroup_devices *devices) {
    struct cgroup_tree *tree = task->tree;
    const struct hierarchy *hierarchy = tree->with[CONTROLLER_DEVICES];
    if (!task_is_in(task, hierarchy))
        return 0;
    const int r = devices_deny(hierarchy, &tree->device_program, task->group, devices);
    /* v2 returns -EINVAL if the group already has this program. */
    return r == -EINVAL && hierarchy_is_v2(hierarchy) ? 0 : r;
}

const struct cgroup_entry *cgroup_task_entry(const struct cgroup_task *task) {
    return &task->entry;
}

const char *cgroup_task_path(const struct cgroup_task *task) {
    return task->display_path;
}

int cgroup_task_set_leader(struct cgroup_task *task, pid_t pid, uint64_t start_ticks, uid_t uid) {
    if (pid <= 0)
        return -EINVAL;
    if (task->process_tree.table)
        process_tree_set_leader(&task->process_tree, pid, start_ticks, uid);
    return 0;
}
