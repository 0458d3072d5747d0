/* Reaching tasks from a process that has no tree open, and knows them only by their names. */
#pragma once

#include "cgroup/cgroup.h"

struct pid_list;

/* Plain data, which programs of different releases share. */
struct cgroup_freezer {
    uint32_t version;     /* of the hierarchy, 1 or 2; 0 if there is no freezer */
    char directory[2044]; /* without a freezer: the tree's name, which is in the tasks' marks */
};

void cgroup_tree_get_freezer(const struct cgroup_tree *tree, struct cgroup_freezer *ret_freezer);

/* Begins to freeze each task's group whose name `is_wanted` accepts. After a failure it does the
 * rest, and returns the first. */
int cgroup_freezer_sweep(const struct cgroup_freezer *freezer,
                         bool (*is_wanted)(void *userdata, const char *name), void *userdata);

/* Calls `found` for each group, a queue's too. After a failure it does the rest, and returns the
 * first. */
typedef int cgroup_group_found_t(void *userdata, const char *name, const char *path);
int cgroup_freezer_each(const struct cgroup_freezer *freezer, cgroup_group_found_t *found,
                        void *userdata);

/* `path` is one that was found. */
int cgroup_freezer_thaw(const struct cgroup_freezer *freezer, const char *path);
/* Adds its processes, and those of the groups below it, to `list`. */
int cgroup_freezer_list(const char *path, struct pid_list *list);
