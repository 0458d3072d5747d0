/* Opening and removing a tree, and what it can enforce. */
#include "base/text.h"
#include "cgroup/internal.h"
#include "cgroup/sweep.h"

#include <inttypes.h>
#include <stdio.h>

int hierarchy_make_top(const struct hierarchy *hierarchy) {
    const int r = group_make_inner(hierarchy, GROUP_TOP);
    return r < 0 ? r : group_make_inner(hierarchy, GROUP_QUEUES);
}

/* The directory's last component makes the name readable, and the hash of its path makes it unique.
 */
static void choose_name(struct cgroup_tree *tree, const char *state_directory) {
    if (!state_directory) {
        (void)snprintf(tree->name, sizeof(tree->name), "capsched");
        return;
    }
    const char *slash = strrchr(state_directory, '/');
    (void)snprintf(tree->name, sizeof(tree->name), "capsched-%.32s-%016" PRIx64,
                   slash ? slash + 1 : state_directory, hash_string(state_directory));
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    for (char *next = tree->name; *(next += strspn(next, plain));)
        *next = '_';
}

static void probe_features(struct cgroup_tree *tree) {
    const struct hierarchy *cpu = tree->with[CONTROLLER_CPU];
    const struct hierarchy *memory = tree->with[CONTROLLER_MEMORY];
    tree->has_kill = tree->unified && group_has(tree->unified, GROUP_QUEUES, "cgroup.kill");
    tree->has_cpu_ceiling =
        cpu && group_has(cpu, GROUP_QUEUES, hierarchy_is_v2(cpu) ? "cpu.max" : "cpu.cfs_quota_us");
    tree->has_swap_limit =
        memory &&
        group_has(memory, GROUP_QUEUES,
                  hierarchy_is_v2(memory) ? "memory.swap.max" : "memory.memsw.limit_in_bytes");
    tree->has_reclaim = memory && group_has(memory, GROUP_QUEUES, "memory.reclaim");

    tree->containment = tree->unified ?: tree->with[CONTROLLER_FREEZER];
    for (enum controller controller = 0; controller < CONTROLLER_DEVICES; controller++)
        if (!tree->containment)
            tree->containment = tree->with[controller];
}

/* A busy node must not delay the keeper, which needs little. On v1 it stays beside queues/, with
 * the weight of an ordinary process, which is 1024. */
static void favor_keeper(const struct hierarchy *cpu) {
    if (hierarchy_is_v2(cpu))
        (void)group_configure(cpu, GROUP_KEEPER, "cpu.weight", "10000");
    else if (text_equal(cpu->top, GROUP_TOP))
        (void)group_configure(cpu, GROUP_QUEUES, "cpu.shares", "128");
}

int cgroup_tree_open(const struct cgroup_tree_options *options, struct cgroup_tree **ret_tree) {
    AUTO(cgroup_tree_free) struct cgroup_tree *tree = calloc(1, sizeof(*tree));
    if (!tree)
        return -ENOMEM;
    tree->outer_oom_fd = -1;
    choose_name(tree, options->private_state_directory);
    int r = tree_probe(tree, options);
    if (r < 0)
        return r;
    probe_features(tree);
    if (tree->with[CONTROLLER_CPU])
        favor_keeper(tree->with[CONTROLLER_CPU]);

    const struct hierarchy *memory = tree->with[CONTROLLER_MEMORY];
    if (memory && !hierarchy_is_v2(memory)) /* off by default before Linux 5.11 */
        (void)group_configure(memory, GROUP_QUEUES, "memory.use_hierarchy", "1");
    r = oom_watch_tree(tree);
    if (r < 0)
        return r;
    *ret_tree = MOVE(tree);
    return 0;
}

void cgroup_tree_free(struct cgroup_tree *tree) {
    if (!tree)
        return;
    queues_free(tree);
    process_table_clear(&tree->process_table);
    device_program_clear(&tree->device_program);
    close_fd(&tree->outer_oom_fd);
    for (size_t i = 0; i < tree->n_hierarchies; i++)
        close_fd(&tree->hierarchies[i].base_fd);
    free(tree);
}

static int remove_top(const struct hierarchy *hierarchy) {
    int r = group_remove_all(hierarchy, GROUP_QUEUES);
    if (r < 0 || text_equal(hierarchy->top, GROUP_TOP))
        return r;
    if (hierarchy_is_v2(hierarchy))
        r = unified_move_keeper_back(hierarchy);
    return r < 0 ? r : group_remove_all(hierarchy, GROUP_TOP);
}

int cgroup_tree_remove(struct cgroup_tree *tree) {
    int r = 0;
    for (size_t i = 0; i < tree->n_hierarchies; i++)
        r = first_error(r, remove_top(&tree->hierarchies[i]));
    return r;
}

int cgroup_tree_set_memory_limit(const struct cgroup_tree *tree, int64_t memory_bytes) {
    const struct hierarchy *memory = tree->with[CONTROLLER_MEMORY];
    if (!memory)
        return 0;
    const bool v2 = hierarchy_is_v2(memory);
    const char *file = v2 ? "memory.max" : "memory.limit_in_bytes";
    if (memory_bytes == UNLIMITED)
        return group_write(memory, GROUP_QUEUES, file, v2 ? "max" : "-1");
    return group_write_number(memory, GROUP_QUEUES, file, memory_bytes);
}

const char *cgroup_tree_layout(const struct cgroup_tree *tree) {
    if (tree->unified)
        return tree->n_hierarchies > 1 ? "hybrid" : "v2";
    return tree->n_hierarchies > 0 ? "v1" : "none";
}

static const struct {
    const char *name;
    enum controller controller;
    const char *on_v2;
    const char *on_v1;
} abilities[CGROUP_ABILITY_COUNT] = {
    [CGROUP_CONTAINMENT] = {"containment", CONTROLLER_FREEZER, "cgroup.freeze", "freezer"},
    [CGROUP_CPU_SHARES] = {"cpu-shares", CONTROLLER_CPU, "cpu.weight", "cpu.shares"},
    [CGROUP_CPU_CEILING] = {"cpu-ceiling", CONTROLLER_CPU, "cpu.max", "cpu.cfs_quota_us"},
    [CGROUP_MEMORY_GUARANTEE] = {"memory-guarantee", CONTROLLER_MEMORY, "memory.low", NULL},
    [CGROUP_MEMORY_LIMIT] = {"memory-limit", CONTROLLER_MEMORY, "memory.max",
                             "memory.limit_in_bytes"},
    [CGROUP_PROCESS_LIMIT] = {"process-limit", CONTROLLER_PIDS, "pids.max", "pids.max"},
    [CGROUP_DEVICES] = {"devices", CONTROLLER_DEVICES, "BPF device program", "devices.deny"},
};

/* Adjusts an ability that needs more than its controller. */
static void qualify(const struct cgroup_tree *tree, enum cgroup_ability_id id,
                    struct cgroup_ability *ability) {
    const bool has_controller = tree->with[abilities[id].controller] != NULL;
    if (id == CGROUP_CONTAINMENT && tree->has_kill) {
        ability->mechanism = "cgroup.kill";
    } else if (id == CGROUP_CONTAINMENT && !has_controller) {
        ability->mechanism = tree->containment ? "cgroup.procs and signals" : "process tree";
    } else if (id == CGROUP_CPU_CEILING && has_controller && !tree->has_cpu_ceiling) {
        ability->mechanism = NULL;
        ability->advice = "This kernel was built without CONFIG_CFS_BANDWIDTH.";
    } else if (id == CGROUP_MEMORY_GUARANTEE && has_controller && !ability->mechanism) {
        ability->advice = "cgroup v1 cannot protect a queue's page cache. Boot with "
                          "systemd.unified_cgroup_hierarchy=1.";
    } else if (id == CGROUP_MEMORY_LIMIT && has_controller && !tree->has_swap_limit &&
               access("/proc/swaps", F_OK) == 0) {
        ability->advice = "The kernel does not count swap, so a task can pass its limit by "
                          "swapping. Boot with swapaccount=1.";
    }
}

struct cgroup_ability cgroup_tree_ability(const struct cgroup_tree *tree,
                                          enum cgroup_ability_id id) {
    const struct hierarchy *hierarchy = tree->with[abilities[id].controller];
    struct cgroup_ability ability = {.name = abilities[id].name};
    if (hierarchy)
        ability.mechanism = hierarchy_is_v2(hierarchy) ? abilities[id].on_v2 : abilities[id].on_v1;
    else
        ability.advice = tree->lack[abilities[id].controller];
    qualify(tree, id, &ability);
    ability.by_kernel = ability.mechanism && (id != CGROUP_CONTAINMENT || tree->containment);
    return ability;
}

void cgroup_tree_get_freezer(const struct cgroup_tree *tree, struct cgroup_freezer *ret_freezer) {
    const struct hierarchy *freezer = tree->with[CONTROLLER_FREEZER];
    *ret_freezer = (struct cgroup_freezer){0};
    if (freezer && (size_t)snprintf(ret_freezer->directory, sizeof(ret_freezer->directory), "%s%s",
                                    freezer->mount, group_full_name(freezer, GROUP_QUEUES).text) <
                       sizeof(ret_freezer->directory))
        ret_freezer->version = hierarchy_is_v2(freezer) ? 2 : 1;
    else
        (void)snprintf(ret_freezer->directory, sizeof(ret_freezer->directory), "%s", tree->name);
}
