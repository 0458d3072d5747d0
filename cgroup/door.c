/* Letting a process that already runs into a task. */
#include "base/file.h"
#include "cgroup/internal.h"

#include <fcntl.h>
#include <stdio.h>

static int add_hierarchy(const struct cgroup_task *task, const struct hierarchy *hierarchy,
                         struct cgroup_door *door) {
    const int fd = group_open(hierarchy, task->group, "cgroup.procs", O_WRONLY);
    if (fd >= 0)
        door->fds[door->n_fds++] = fd;
    return MIN(fd, 0);
}

/* The group that kills comes first, so that no process has the task's devices without it. */
int cgroup_task_open_door(struct cgroup_task *task, pid_t pid, struct cgroup_door *ret_door) {
    _Static_assert(HIERARCHIES_MAX <= ARRAY_SIZE(ret_door->fds), "a descriptor for each");
    const struct cgroup_tree *tree = task->tree;
    struct cgroup_door door = {0};
    int r = task->process_tree.table ? process_tree_adopt(&task->process_tree, pid)
                                     : add_hierarchy(task, tree->containment, &door);
    for (size_t i = 0; r == 0 && i < tree->n_hierarchies; i++)
        if (task->present[i] && &tree->hierarchies[i] != tree->containment)
            r = add_hierarchy(task, &tree->hierarchies[i], &door);
    if (r < 0)
        cgroup_door_close(&door);
    else
        *ret_door = door;
    return r;
}

int cgroup_door_pass(const struct cgroup_door *door, size_t position, pid_t pid) {
    char text[16];
    const int length = snprintf(text, sizeof(text), "%d", pid);
    return file_write_all(door->fds[position], text, (size_t)length);
}

void cgroup_door_close(struct cgroup_door *door) {
    while (door->n_fds > 0)
        close_fd(&door->fds[--door->n_fds]);
}
