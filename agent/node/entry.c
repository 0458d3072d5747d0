#include "agent/node/entry.h"

#include "agent/node/internal.h"
#include "base/file.h"
#include "base/proc-stat.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>

enum {
    CGROUP_LIST_MAX_BYTES = 64 * 1024
};

static bool has_executed(pid_t pid) {
    struct proc_stat status;
    return pid > 0 && proc_stat_read(pid, &status) == 0 && status.has_executed;
}

enum entry_verdict node_check_entry(const struct node *node, struct attempt_id id,
                                    struct entry_facts *ret_facts) {
    const struct execution *execution = execution_find(node, id);
    if (!execution)
        return ENTRY_NOT_HERE;
    *ret_facts = (struct entry_facts){.uid = execution->ledger->uid};
    const pid_t first = record_claimant(execution->record);
    if (execution->ledger->phase != PHASE_LIVE || execution->killed_since != 0 ||
        execution_leader_is_gone(execution))
        return ENTRY_ENDING;
    if (execution->ledger->frozen || execution->is_at_fence)
        return ENTRY_FROZEN;
    /* The holder of a terminal names its command before its own exec. */
    if (!execution->cgroup || !execution->leader_named || !has_executed(first))
        return ENTRY_STARTING;
    const pid_t command = execution->record->command_group;
    ret_facts->first_pid = first;
    ret_facts->command_pid = command > 0 ? command : first;
    ret_facts->mark = cgroup_task_entry(execution->cgroup)->mark;
    return has_executed(ret_facts->command_pid) ? ENTRY_OPEN : ENTRY_STARTING;
}

static int check_origin(const struct node *node, const struct execution *target, pid_t pid) {
    char path[32];
    (void)snprintf(path, sizeof(path), "/proc/%d/cgroup", pid);
    AUTO_FREE char *groups = NULL;
    size_t size = 0;
    const int r = file_read(AT_FDCWD, path, CGROUP_LIST_MAX_BYTES, &groups, &size);
    if (r < 0)
        return r == -ENOENT ? 0 : r; /* a kernel without cgroups */
    char *rest = groups;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *group = strchr(line, '/');
        if (!group || !strstr(group, "/queues/"))
            continue;
        HASH_FOREACH (struct execution, other, &node->executions, by_id) {
            const char *own = other->cgroup ? cgroup_task_path(other->cgroup) : NULL;
            if (other != target && own && strlen(own) > strlen(group) &&
                strcmp(own + strlen(own) - strlen(group), group) == 0)
                return -EBUSY;
        }
    }
    return 0;
}

int node_open_door(const struct node *node, struct attempt_id id, pid_t pid,
                   struct cgroup_door *ret_door) {
    const struct execution *execution = execution_find(node, id);
    assert(execution && execution->cgroup);
    const int r = check_origin(node, execution, pid);
    return r < 0 ? r : cgroup_task_open_door(execution->cgroup, pid, ret_door);
}
