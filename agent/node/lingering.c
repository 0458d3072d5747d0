/* The processes that linger when a task's first process has exited. Those at work may be writing
 * its output, as the gzip in `tee >(gzip >file)` is, so the task lasts until they are done. */
#include "agent/monitor/process.h"
#include "agent/node/internal.h"
#include "agent/node/link.h"
#include "base/clock.h"
#include "base/proc-stat.h"
#include "base/text.h"

#include <signal.h>
#include <stdio.h>

enum {
    NAMED_MAX = 5
};

bool lingering_is_allowed(const struct execution *execution) {
    return execution->record->state == PROCESS_ENDED && !execution->ledger->lingering_is_idle;
}

bool lingering_is_at_work(const struct execution *execution) {
    AUTO_FREE pid_t *pids = NULL;
    size_t n_pids = 0;
    if (!execution->cgroup || cgroup_task_list(execution->cgroup, &pids, &n_pids) < 0)
        return true;
    return n_pids > 0 &&
           (ledger_may_hide_work(execution->ledger) || activity_is_any_busy(pids, n_pids));
}

/* A shell that runs one brief command after another is seldom busy itself. */
static bool has_worked(pid_t pid) {
    struct proc_stat status;
    return process_is_busy(pid) ||
           (proc_stat_read(pid, &status) == 0 && status.cpu_time >= USEC_PER_SEC);
}

void lingering_name_processes(const struct execution *execution) {
    AUTO_FREE pid_t *pids = NULL;
    size_t n_pids = 0;
    if (cgroup_task_list(execution->cgroup, &pids, &n_pids) < 0)
        return;
    size_t n_working = 0;
    for (size_t i = 0; i < n_pids; i++)
        if (has_worked(pids[i]))
            pids[n_working++] = pids[i];
    const size_t n_suspects = n_working > 0 ? n_working : n_pids;

    char names[NAMED_MAX * 96] = "";
    size_t n_named = 0;
    for (size_t i = 0; i < n_suspects && n_named < NAMED_MAX; i++) {
        struct proc_stat status;
        AUTO_FREE char *name =
            proc_stat_read(pids[i], &status) == 0 ? text_escape(status.name) : NULL;
        const size_t used = strlen(names);
        if (name)
            (void)snprintf(names + used, sizeof names - used, "%s%s (PID %d)",
                           n_named++ > 0 ? ", " : "", name, pids[i]);
    }
    AUTO_FREE char *cause =
        text_format("Still at work: %s%s.", names, n_suspects > NAMED_MAX ? " and more" : "");
    if (n_named > 0 && cause)
        ledger_set_cause(execution->ledger, cause);
}

void lingering_check_keeper(struct execution *execution) {
    if (execution->ledger->stopping == END_NONE && execution->was_seen_outlasting &&
        !records_is_shutting_down(execution->node->records) && execution->lingering_keeper > 0 &&
        kill(execution->lingering_keeper, 0) < 0 && errno == ESRCH) {
        ledger_stop(execution->ledger, END_NODE_LOST, 0, 0, now_monotonic());
        ledger_set_cause(execution->ledger, KEEPER_LOST_MESSAGE);
    }
}

void lingering_pause(struct execution *execution) {
    execution->ledger->lingering_until = 0;
    execution->lingering = (struct activity_watch){0};
    execution->lingering_verdict = ACTIVITY_UNDECIDED;
}

usec_t lingering_follow(struct execution *execution, usec_t now) {
    struct ledger *ledger = execution->ledger;
    struct activity_watch *watch = &execution->lingering;
    if (now < watch->looked + ACTIVITY_LOOK_EVERY_USEC)
        return watch->looked + ACTIVITY_LOOK_EVERY_USEC;
    if (execution->lingering_keeper == 0)
        execution->lingering_keeper = link_keeper_pid(execution->node->link);
    if (ledger->lingering_until == 0)
        ledger->lingering_until = now + LINGERING_MAX_USEC;

    /* What cannot be listed counts as active. */
    AUTO_FREE pid_t *pids = NULL;
    size_t n_pids = 0;
    (void)cgroup_task_list(execution->cgroup, &pids, &n_pids);
    execution->lingering_verdict =
        activity_look(watch, execution->node->proc_fd, pids, n_pids, now);
    if (watch->n_active_looks > 0 || execution->lingering_verdict == ACTIVITY_AT_WORK)
        execution_note_outlasting(execution);
    if (execution->lingering_verdict == ACTIVITY_IDLE) {
        ledger->lingering_is_idle = true;
        return now;
    }
    if (execution->lingering_verdict == ACTIVITY_AT_WORK && now >= ledger->lingering_until) {
        execution_stop(execution, END_LEFT_RUNNING, 0, 0);
        return now;
    }
    return now + ACTIVITY_LOOK_EVERY_USEC;
}
