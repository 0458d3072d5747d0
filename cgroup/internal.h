/* Private to cgroup/: what its files share. */
#pragma once

#include "base/hash.h"
#include "cgroup/devices.h"
#include "cgroup/group.h"
#include "cgroup/process-tree.h"

enum {
    HIERARCHIES_MAX = 1 + CGROUP_ENTRY_FILES_MAX,
    ADVICE_SIZE = 640,
};

/* What is left to write of the last list of queues. */
struct queue_plan {
    struct queue_node **nodes; /* those listed, parents first, and then those to drop */
    size_t n_nodes;
    size_t n_lifted; /* how far each of the two passes has come */
    size_t n_written;
    int error;
};

struct cgroup_tree {
    char name[NAME_MAX + 1]; /* of our top, wherever it is a group of our making */
    struct hierarchy hierarchies[HIERARCHIES_MAX];
    size_t n_hierarchies;
    const struct hierarchy *unified;
    const struct hierarchy *with[CONTROLLER_COUNT]; /* NULL where we lack it */
    char lack[CONTROLLER_COUNT][ADVICE_SIZE];       /* why, and what to do about it */
    /* The hierarchy that says which processes a task has. If it is NULL, `process_table` does. */
    const struct hierarchy *containment;
    struct process_table process_table;

    /* These depend on the kernel's version and configuration. */
    bool has_kill;
    bool has_cpu_ceiling;
    bool has_swap_limit;
    bool has_reclaim;

    struct hash_table queues;
    struct queue_plan plan;
    struct device_program device_program;
    int outer_oom_fd; /* v1: counts the OOMs of queues/ and above */
    uint64_t outer_ooms;
};

enum task_aim {
    AIM_NONE,
    AIM_WATCH,
    AIM_FREEZE,
    AIM_KILL,
};

struct cgroup_task {
    struct cgroup_tree *tree;
    char *group;
    bool present[HIERARCHIES_MAX];
    char *paths[HIERARCHIES_MAX]; /* v2: its directory; v1: the file to enter by */
    char *display_path;
    char *mark;
    struct cgroup_entry entry;
    struct process_tree process_tree;

    int events_fd; /* v2 */
    enum task_aim aim;
    usec_t aim_since;
    usec_t kill_round_since; /* 0 between rounds */
    usec_t stop_sent;        /* freezing by signal: the last pass, or 0 */
    bool seen_stopped;       /* and whether it found all stopped */

    int growth_fd; /* v2 */
    int oom_fd;    /* v1 */
    uint64_t ooms;
    uint64_t outer_ooms_before;
    bool own_oom;
};

static inline bool task_is_in(const struct cgroup_task *task, const struct hierarchy *hierarchy) {
    return hierarchy && task->present[hierarchy - task->tree->hierarchies];
}

static inline int first_error(int earlier, int later) {
    return earlier < 0 ? earlier : MIN(later, 0);
}

/* probe.c: fills in the hierarchies that are ours, with their tops made. */
int tree_probe(struct cgroup_tree *tree, const struct cgroup_tree_options *options);

/* unified.c. Enabling returns the controllers that we got, a bit each; -EUSERS if other processes
 * in the base rule out all of them. */
int unified_enable_controllers(struct hierarchy *hierarchy, pid_t keeper_pid);
int unified_move_keeper_back(const struct hierarchy *hierarchy);

/* tree.c */
int hierarchy_make_top(const struct hierarchy *hierarchy);

/* queue.c */
struct group_path queue_group(const char *queue);
/* Makes whatever is missing on the way to a queue's group, with its settings. */
int queue_restore(struct cgroup_tree *tree, const struct hierarchy *hierarchy, const char *group);
/* Removes the groups above a task's for as long as they are empty and no longer wanted. */
void queue_prune_above(struct cgroup_tree *tree, const char *task_group);
void queues_free(struct cgroup_tree *tree);

/* memory.c: for a task that is in the memory hierarchy. */
int memory_limit_task(struct cgroup_task *task, const struct cgroup_limits *limits);

/* oom.c: for v1, and harmless elsewhere. */
int oom_watch_tree(struct cgroup_tree *tree);
int oom_watch_task(struct cgroup_task *task, bool reopened);
