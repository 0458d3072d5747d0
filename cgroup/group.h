/* One hierarchy, and the files of the groups that we keep in it. A group is named by its path
 * below our top: "queues/research/7.0.1", or "." for the top itself. */
#pragma once

#include "base/array.h"
#include "base/macro.h"
#include "cgroup/cgroup.h"

#include <limits.h>

#define GROUP_TOP "."
#define GROUP_KEEPER "keeper"
#define GROUP_QUEUES "queues"

/* What a hierarchy can do for us. On v2 three of these need no controller. */
enum controller {
    CONTROLLER_CPU,
    CONTROLLER_MEMORY,
    CONTROLLER_PIDS,
    CONTROLLER_IO,
    CONTROLLER_FREEZER,
    CONTROLLER_CPUACCT,
    CONTROLLER_DEVICES,
    CONTROLLER_COUNT,
};

extern const char *const controller_names[CONTROLLER_COUNT];

struct hierarchy {
    const char *v1_controller; /* any one that is mounted there; NULL for v2 */
    char mount[NAME_MAX + 1];
    char base[PATH_MAX];    /* the cgroup that was handed to us; "" is the hierarchy's root */
    char top[NAME_MAX + 1]; /* our group in it, or "." if all of it is ours */
    int base_fd;
    char subtree_control[32]; /* v2: what our inner groups enable for their children */
};

static inline bool hierarchy_is_v2(const struct hierarchy *hierarchy) {
    return !hierarchy->v1_controller;
}

struct group_path {
    char text[PATH_MAX];
};

/* A path that is too long comes out empty, which no system call accepts. */
struct group_path group_path_format(const char *format, ...) PRINTF_LIKE(1);
/* The group's path from the hierarchy's root. */
struct group_path group_full_name(const struct hierarchy *hierarchy, const char *group);

/* Returns the descriptor. */
int group_open(const struct hierarchy *hierarchy, const char *group, const char *file, int flags);
bool group_has(const struct hierarchy *hierarchy, const char *group, const char *file);
int group_read(const struct hierarchy *hierarchy, const char *group, const char *file, char *buffer,
               size_t size);
int group_write(const struct hierarchy *hierarchy, const char *group, const char *file,
                const char *text);
int group_write_number(const struct hierarchy *hierarchy, const char *group, const char *file,
                       int64_t value);

/* A file that holds one number. Both return CGROUP_UNKNOWN for what is not there. */
int64_t group_read_number(const struct hierarchy *hierarchy, const char *group, const char *file);
/* The number on the line "key NUMBER". */
int64_t keyed_number(const char *text, const char *key);

/* Makes a task's group, which must not exist. */
int group_make_leaf(const struct hierarchy *hierarchy, const char *group);
/* These make a group that will hold others, if it is missing, and write one of its settings. That
 * is rare, so on v1 they can afford libcgroup. */
int group_make_inner(const struct hierarchy *hierarchy, const char *group);
int group_configure(const struct hierarchy *hierarchy, const char *group, const char *file,
                    const char *text);

int group_remove(const struct hierarchy *hierarchy, const char *group);
/* Also removes the groups below it. A missing group is no failure. */
int group_remove_all(const struct hierarchy *hierarchy, const char *group);

/* The names of the groups directly below, for strings_free(). */
int group_children(const struct hierarchy *hierarchy, const char *group, char ***ret_names);

struct pid_list {
    pid_t *pids;
    size_t count;
    size_t capacity;
};

static inline void pid_list_cleanup(struct pid_list *list) {
    free(list->pids);
}

static inline int pid_list_add(struct pid_list *list, pid_t pid) {
    const int r = ARRAY_RESERVE(list->pids, list->capacity, list->count + 1);
    if (r == 0)
        list->pids[list->count++] = pid;
    return r;
}

/* These add to `list`: the group's own processes, or also those of the groups below it. */
int group_list(const struct hierarchy *hierarchy, const char *group, struct pid_list *list);
int group_list_all(const struct hierarchy *hierarchy, const char *group, struct pid_list *list);
