/* Getting controllers on v2, where a cgroup other than the root may have processes or give
 * controllers to its children, but not both. */
#include "base/file.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "cgroup/internal.h"

#include <fcntl.h>
#include <stdio.h>

/* A process may fork while we move it. */
enum {
    MOVE_ROUNDS_MAX = 16
};

static struct hierarchy base_of(const struct hierarchy *hierarchy) {
    struct hierarchy base = *hierarchy;
    (void)snprintf(base.top, sizeof(base.top), GROUP_TOP);
    return base;
}

static bool has_word(const char *words, const char *word) {
    for (const char *next = words; *next; next += strspn(next, " \n")) {
        const char *rest = text_after(next, word);
        if (rest && strchr(" \n", *rest))
            return true;
        next += strcspn(next, " \n");
    }
    return false;
}

/* The caller, the keeper, or the keeper's other half. */
static bool is_ours(pid_t pid, pid_t keeper_pid) {
    struct proc_stat keeper;
    struct proc_stat other;
    if (pid == getpid() || pid == keeper_pid)
        return true;
    return proc_stat_read(keeper_pid, &keeper) == 0 && proc_stat_read(pid, &other) == 0 &&
           (other.parent == keeper_pid || keeper.parent == pid) &&
           text_equal(other.name, keeper.name);
}

static int move_all(const struct pid_list *list, const struct hierarchy *to, const char *group) {
    for (size_t i = 0; i < list->count; i++) {
        const int r = group_write_number(to, group, "cgroup.procs", list->pids[i]);
        if (r < 0 && r != -ESRCH)
            return r;
    }
    return 0;
}

static int vacate_base(const struct hierarchy *hierarchy, pid_t keeper_pid) {
    const struct hierarchy base = base_of(hierarchy);
    const bool all_ours = text_equal(hierarchy->top, GROUP_TOP);
    for (int round = 0; round < MOVE_ROUNDS_MAX; round++) {
        AUTO(pid_list) struct pid_list list = {0};
        int r = group_list(&base, GROUP_TOP, &list);
        if (r < 0 || list.count == 0)
            return r;
        for (size_t i = 0; !all_ours && i < list.count; i++)
            if (!is_ours(list.pids[i], keeper_pid))
                return -EUSERS;
        r = group_make_leaf(hierarchy, GROUP_KEEPER);
        if (r == 0 || r == -EEXIST)
            r = move_all(&list, hierarchy, GROUP_KEEPER);
        if (r < 0)
            return r;
    }
    return -EUSERS;
}

int unified_enable_controllers(struct hierarchy *hierarchy, pid_t keeper_pid) {
    char available[256];
    const ssize_t length =
        file_read_into(hierarchy->base_fd, "cgroup.controllers", available, sizeof(available));
    if (length < 0)
        return (int)length;
    const bool is_root = faccessat(hierarchy->base_fd, "cgroup.type", F_OK, 0) < 0;
    const bool all_ours = text_equal(hierarchy->top, GROUP_TOP);
    /* The kernel would accept cpu and pids beside processes, and then bar every child from having
     * any, so we cannot leave it to refuse. */
    if (!is_root && (all_ours || length > 1)) {
        const int r = vacate_base(hierarchy, keeper_pid);
        if (r < 0)
            return r;
    }

    int enabled = 0;
    for (enum controller controller = 0; controller <= CONTROLLER_IO; controller++) {
        const char *name = controller_names[controller];
        if (!has_word(available, name) || file_write(hierarchy->base_fd, "cgroup.subtree_control",
                                                     group_path_format("+%s", name).text) < 0)
            continue;
        enabled |= 1 << controller;
        const size_t used = strlen(hierarchy->subtree_control);
        (void)snprintf(hierarchy->subtree_control + used, sizeof(hierarchy->subtree_control) - used,
                       "+%s ", name);
    }
    const int r = hierarchy_make_top(hierarchy);
    if (r < 0)
        hierarchy->subtree_control[0] = '\0';
    return r < 0 ? r : enabled;
}

int unified_move_keeper_back(const struct hierarchy *hierarchy) {
    AUTO(pid_list) struct pid_list list = {0};
    int r = group_list(hierarchy, GROUP_KEEPER, &list);
    if (r < 0 || list.count == 0)
        return r;

    const struct hierarchy base = base_of(hierarchy);
    char disabling[sizeof(hierarchy->subtree_control)];
    memcpy(disabling, hierarchy->subtree_control, sizeof(disabling));
    for (char *plus = disabling; (plus = strchr(plus, '+'));)
        *plus = '-';
    r = group_write(hierarchy, GROUP_TOP, "cgroup.subtree_control", disabling);
    if (r == 0)
        r = group_write(&base, GROUP_TOP, "cgroup.subtree_control", disabling);
    return r < 0 ? r : move_all(&list, &base, GROUP_TOP);
}
