/* Listing, signalling, freezing and killing a task's processes.
 *
 * A fork loop can start processes faster than they are killed, so each round freezes first.
 * SIGKILL ends a process that v2 or SIGSTOP has stopped; one that v1 has frozen dies on thawing. */
#include "base/clock.h"
#include "base/file.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "cgroup/internal.h"

#include <fcntl.h>
#include <signal.h>

#define RETRY_MIN_USEC USEC_PER_MSEC
#define RETRY_MAX_USEC (250 * USEC_PER_MSEC)
/* A process that is stuck in the kernel never freezes, so a kill waits only this long for the
 * freeze. */
#define FREEZE_TIMEOUT_USEC (100 * USEC_PER_MSEC)

static const struct hierarchy *freezer_of(const struct cgroup_task *task) {
    const struct hierarchy *freezer = task->tree->with[CONTROLLER_FREEZER];
    return task_is_in(task, freezer) ? freezer : NULL;
}

/* Without cgroups, the answer comes from a scan of /proc from no earlier than `since`. */
static int list_since(struct cgroup_task *task, usec_t since, struct pid_list *list) {
    const struct hierarchy *containment = task->tree->containment;
    if (task->process_tree.table)
        return process_tree_list(&task->process_tree, since, list);
    return task_is_in(task, containment) ? group_list_all(containment, task->group, list) : 0;
}

static int list_recent(struct cgroup_task *task, struct pid_list *list) {
    return list_since(task, process_table_recent(&task->tree->process_table), list);
}

int cgroup_task_list(struct cgroup_task *task, pid_t **ret_pids, size_t *ret_n_pids) {
    AUTO(pid_list) struct pid_list list = {0};
    const int r = task->process_tree.table ? process_tree_list_seen(&task->process_tree, &list)
                                           : list_recent(task, &list);
    if (r < 0)
        return r;
    *ret_n_pids = list.count;
    *ret_pids = MOVE(list.pids);
    return 0;
}

static int send_signal(pid_t pid, int signal_number) {
    return kill(pid, signal_number) < 0 && errno != ESRCH ? -errno : 0;
}

int cgroup_task_signal(struct cgroup_task *task, int signal_number) {
    AUTO(pid_list) struct pid_list list = {0};
    int r = list_recent(task, &list);
    for (size_t i = 0; i < list.count; i++)
        r = first_error(r, send_signal(list.pids[i], signal_number));
    return r;
}

/* A value from cgroup.events. Reading also rearms the descriptor's EPOLLPRI. */
static int read_event(struct cgroup_task *task, const char *key) {
    if (task->events_fd < 0) {
        const int fd = group_open(task->tree->unified, task->group, "cgroup.events", O_RDONLY);
        if (fd < 0)
            return fd;
        task->events_fd = fd;
    }
    char text[128];
    const ssize_t length = file_reread(task->events_fd, text, sizeof(text));
    if (length < 0)
        return length == -ENODEV ? -ENOENT : (int)length;
    return keyed_number(text, key) > 0;
}

static int check_empty(struct cgroup_task *task) {
    const struct hierarchy *containment = task->tree->containment;
    if (task->process_tree.table)
        return process_tree_is_empty(&task->process_tree);
    if (!task_is_in(task, containment))
        return 1;
    if (hierarchy_is_v2(containment)) {
        const int r = read_event(task, "populated");
        if (r < 0)
            return r == -ENOENT ? 1 : r;
        return r == 0;
    }
    AUTO(pid_list) struct pid_list list = {0};
    const int r = group_list_all(containment, task->group, &list);
    return r < 0 ? r : list.count == 0;
}

/* Done only when two passes in a row find all stopped, since the last to stop may have forked. */
static int stop_by_signal(struct cgroup_task *task) {
    AUTO(pid_list) struct pid_list list = {0};
    int r = task->stop_sent ? list_since(task, task->stop_sent, &list) : list_recent(task, &list);
    bool all_stopped = true;
    for (size_t i = 0; i < list.count; i++) {
        struct proc_stat status;
        if (proc_stat_read(list.pids[i], &status) < 0 || strchr("Tt", status.state))
            continue;
        r = first_error(r, send_signal(list.pids[i], SIGSTOP));
        /* The parent of a vfork sleeps on, but will stop before it runs any code of its own. */
        if (!strchr("DZ", status.state))
            all_stopped = false;
    }
    const bool done = all_stopped && task->seen_stopped;
    task->seen_stopped = all_stopped;
    task->stop_sent = now_monotonic();
    return r < 0 ? r : done;
}

static int try_freeze(struct cgroup_task *task) {
    const struct hierarchy *freezer = freezer_of(task);
    if (!freezer)
        return stop_by_signal(task);
    int r;
    if (hierarchy_is_v2(freezer)) {
        r = group_write(freezer, task->group, "cgroup.freeze", "1");
        if (r == 0)
            r = read_event(task, "frozen");
    } else {
        char state[16];
        r = group_write(freezer, task->group, "freezer.state", "FROZEN");
        if (r == 0)
            r = group_read(freezer, task->group, "freezer.state", state, sizeof(state));
        if (r == 0)
            r = text_equal(state, "FROZEN\n");
    }
    return r == -ENOENT ? 1 : r;
}

int cgroup_task_thaw(struct cgroup_task *task) {
    const struct hierarchy *freezer = freezer_of(task);
    task->aim = AIM_NONE;
    task->stop_sent = 0;
    task->seen_stopped = false;
    if (!freezer)
        return cgroup_task_signal(task, SIGCONT);
    const int r = hierarchy_is_v2(freezer)
                      ? group_write(freezer, task->group, "cgroup.freeze", "0")
                      : group_write(freezer, task->group, "freezer.state", "THAWED");
    return r == -ENOENT ? 0 : r;
}

static int kill_round(struct cgroup_task *task) {
    const struct cgroup_tree *tree = task->tree;
    const int frozen = try_freeze(task);
    if (tree->has_kill && task_is_in(task, tree->unified)) {
        const int r = group_write(tree->unified, task->group, "cgroup.kill", "1");
        return r == -ENOENT ? 0 : r;
    }

    const usec_t now = now_monotonic();
    if (task->kill_round_since == 0)
        task->kill_round_since = now;
    if (frozen == 0 && now - task->kill_round_since < FREEZE_TIMEOUT_USEC)
        return 0;
    task->kill_round_since = 0;
    int r = cgroup_task_signal(task, SIGKILL);
    const struct hierarchy *freezer = freezer_of(task);
    if (freezer && !hierarchy_is_v2(freezer))
        r = first_error(r, group_write(freezer, task->group, "freezer.state", "THAWED"));
    return r;
}

/* Polls less often the longer the step has taken. */
static int wait_for(struct cgroup_task *task, enum task_aim aim, struct cgroup_wait *ret_wait) {
    const usec_t now = now_monotonic();
    if (task->aim != aim) {
        task->aim = aim;
        task->aim_since = now;
    }
    const usec_t pause = MIN((now - task->aim_since) / 4, RETRY_MAX_USEC);
    /* A kill is repeated even where events come: they are held back by up to 10 ms, and a child
     * that was being cloned into the group may have missed the last round. */
    const bool events_suffice =
        task->events_fd >= 0 &&
        (aim == AIM_WATCH || (aim == AIM_FREEZE && freezer_of(task) == task->tree->unified));
    *ret_wait = (struct cgroup_wait){
        .fd = task->events_fd,
        .retry_after = events_suffice ? USEC_NEVER : MAX(pause, RETRY_MIN_USEC),
    };
    return 0;
}

int cgroup_task_freeze(struct cgroup_task *task, struct cgroup_wait *ret_wait) {
    const int r = try_freeze(task);
    return r != 0 ? r : wait_for(task, AIM_FREEZE, ret_wait);
}

int cgroup_task_kill(struct cgroup_task *task, struct cgroup_wait *ret_wait) {
    const int empty = check_empty(task);
    if (empty > 0)
        return 1;
    /* Kill it even if the check for emptiness failed. */
    const int r = first_error(empty, kill_round(task));
    if (r < 0)
        return r;
    /* Freezing reads the events, and may have consumed the one that says the group is empty. */
    if (task->events_fd >= 0 && check_empty(task) > 0)
        return 1;
    return wait_for(task, AIM_KILL, ret_wait);
}

int cgroup_task_is_empty(struct cgroup_task *task, struct cgroup_wait *ret_wait) {
    const int r = check_empty(task);
    return r != 0 || !ret_wait ? r : wait_for(task, AIM_WATCH, ret_wait);
}
