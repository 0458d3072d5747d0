/* Freezing tasks from a process that has no tree open, and knows them only by their names. */
#pragma once

#include "cgroup/cgroup.h"

/* Plain data, which programs of different releases share. */
struct cgroup_freezer {
    uint32_t version; /* of the hierarchy, 1 or 2; 0 if there is no freezer */
    char directory[2044];
};

void cgroup_tree_get_freezer(const struct cgroup_tree *tree, struct cgroup_freezer *ret_freezer);

/* Begins to freeze each task's group whose name `is_wanted` accepts. After a failure it does the
 * rest, and returns the first. */
int cgroup_freezer_sweep(const struct cgroup_freezer *freezer,
                         bool (*is_wanted)(void *userdata, const char *name), void *userdata);
