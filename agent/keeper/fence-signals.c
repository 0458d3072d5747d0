#include "agent/keeper/fence-signals.h"

#include "base/clock.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "cgroup/process-tree.h"

#include <signal.h>

static int begin_process_tree(struct process_tree *process_tree,
                              struct process_table *process_table, const char *tree_name,
                              const struct record *record) {
    AUTO_FREE char *mark =
        text_format(CGROUP_MARK_VARIABLE "=%s/%s", tree_name, record->fenced_name);
    if (!mark)
        return -ENOMEM;
    process_tree_begin(process_tree, process_table, mark);
    const pid_t pid = record_claimant(record);
    struct proc_stat status;
    uid_t uid;
    /* The PID cannot be reused until the keeper has reaped the process. */
    if (record_is_running(record) && proc_stat_read(pid, &status) == 0 &&
        proc_real_uid(pid, &uid) == 0) {
        process_tree_set_leader(process_tree, pid, status.start_ticks, uid);
        process_tree->owns_leader_session = true;
    }
    return 0;
}

static int stop_process_tree(struct process_tree *process_tree, usec_t since) {
    AUTO(pid_list) struct pid_list members = {0};
    const int r = process_tree_list(process_tree, since, &members);
    for (size_t i = 0; i < members.count; i++)
        (void)kill(members.pids[i], SIGSTOP);
    return MIN(r, 0);
}

/* Stopping whole process groups needs no memory, and also reaches a process that is being
 * forked. */
static void stop_process_groups(const struct records *records) {
    for (uint32_t slot = 0; slot < records_count(records); slot++) {
        const struct record *record = records_get(records, slot);
        if (record->fenced_name[0] != '\0' && record_is_running(record))
            (void)kill(-record_claimant(record), SIGSTOP);
    }
}

int fence_stop_processes(const struct records *records) {
    stop_process_groups(records);
    const uint32_t n_records = records_count(records);
    AUTO_FREE struct process_tree *process_trees = calloc(n_records + 1, sizeof(*process_trees));
    if (!process_trees)
        return -ENOMEM;
    struct process_table process_table = {0};
    int r = 0;
    for (uint32_t slot = 0; r == 0 && slot < n_records; slot++)
        if (records_get(records, slot)->fenced_name[0] != '\0')
            r = begin_process_tree(&process_trees[slot], &process_table,
                                   records_fence(records)->freezer.directory,
                                   records_get(records, slot));
    const usec_t since = now_monotonic();
    for (uint32_t slot = 0; slot < n_records; slot++) {
        const int stopped =
            process_trees[slot].table ? stop_process_tree(&process_trees[slot], since) : 0;
        r = r < 0 ? r : stopped;
        process_tree_end(&process_trees[slot]);
    }
    process_table_clear(&process_table);
    return r;
}
