/* Tells whose memory limit a task ran into.
 *
 * v2 counts, in each group, the times that its own limit was the cause. v1 only signals an event,
 * to the group whose limit it was and then to all below it. So on v1 an event that a task got and
 * queues/ did not is the task's own, unless the task never came near its limit and somebody has
 * limited its queue. */
#include "cgroup/internal.h"

#include <fcntl.h>
#include <sys/eventfd.h>

static const struct hierarchy *v1_memory(const struct cgroup_tree *tree) {
    const struct hierarchy *memory = tree->with[CONTROLLER_MEMORY];
    return memory && !hierarchy_is_v2(memory) ? memory : NULL;
}

static int watch(const struct hierarchy *memory, const char *group, int *ret_fd) {
    AUTO_CLOSE int control_fd = group_open(memory, group, "memory.oom_control", O_RDONLY);
    if (control_fd < 0)
        return control_fd;
    AUTO_CLOSE int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return -errno;
    const int r = group_write(memory, group, "cgroup.event_control",
                              group_path_format("%d %d", fd, control_fd).text);
    if (r == 0)
        *ret_fd = move_fd(&fd);
    return r == -EOPNOTSUPP ? 0 : r; /* real-time kernels have no such events */
}

static uint64_t take_count(int fd) {
    eventfd_t count;
    return fd >= 0 && eventfd_read(fd, &count) == 0 ? count : 0;
}

static bool v1_had_kill(const struct hierarchy *memory, const char *group) {
    char text[128];
    return group_read(memory, group, "memory.oom_control", text, sizeof(text)) == 0 &&
           keyed_number(text, "oom_kill") > 0;
}

/* Page cache reaches the limit too, so by itself this is only a guess. The
 * kernel charges in batches, and may give up a batch short of the limit. */
static bool v1_reached_limit(const struct hierarchy *memory, const char *group) {
    const int64_t limit_bytes = group_read_number(memory, group, "memory.limit_in_bytes");
    const int64_t peak_bytes = group_read_number(memory, group, "memory.max_usage_in_bytes");
    return limit_bytes > 0 && peak_bytes >= limit_bytes - MIB;
}

int oom_watch_tree(struct cgroup_tree *tree) {
    const struct hierarchy *memory = v1_memory(tree);
    return memory ? watch(memory, GROUP_QUEUES, &tree->outer_oom_fd) : 0;
}

int oom_watch_task(struct cgroup_task *task, bool reopened) {
    struct cgroup_tree *tree = task->tree;
    const struct hierarchy *memory = v1_memory(tree);
    if (!task_is_in(task, memory))
        return 0;
    const int r = watch(memory, task->group, &task->oom_fd);
    tree->outer_ooms += take_count(tree->outer_oom_fd);
    task->outer_ooms_before = tree->outer_ooms;
    task->own_oom =
        reopened && v1_had_kill(memory, task->group) && v1_reached_limit(memory, task->group);
    return r;
}

int cgroup_task_oom_fd(const struct cgroup_task *task) {
    return task->oom_fd;
}

static enum cgroup_oom v1_verdict(struct cgroup_task *task, const struct hierarchy *memory) {
    struct cgroup_tree *tree = task->tree;
    /* Read the task's count first, so that an outer event is never mistaken for the task's own. */
    task->ooms += take_count(task->oom_fd);
    tree->outer_ooms += take_count(tree->outer_oom_fd);
    if (task->ooms > tree->outer_ooms - task->outer_ooms_before &&
        v1_reached_limit(memory, task->group))
        task->own_oom = true;
    if (task->own_oom)
        return CGROUP_OOM_OWN_LIMIT;
    if (!v1_had_kill(memory, task->group))
        return CGROUP_OOM_NONE;
    return task->oom_fd < 0 && v1_reached_limit(memory, task->group) ? CGROUP_OOM_OWN_LIMIT
                                                                     : CGROUP_OOM_OUTSIDE;
}

enum cgroup_oom cgroup_task_oom(struct cgroup_task *task) {
    const struct hierarchy *memory = task->tree->with[CONTROLLER_MEMORY];
    if (!task_is_in(task, memory)) {
        (void)take_count(task->oom_fd); /* removal signals it too */
        return CGROUP_OOM_NONE;
    }
    if (!hierarchy_is_v2(memory))
        return v1_verdict(task, memory);
    char text[256];
    if (group_read(memory, task->group, "memory.events", text, sizeof(text)) < 0 ||
        keyed_number(text, "oom_kill") <= 0)
        return CGROUP_OOM_NONE;
    return keyed_number(text, "oom") > 0 ? CGROUP_OOM_OWN_LIMIT : CGROUP_OOM_OUTSIDE;
}
