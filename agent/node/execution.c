#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/proc-stat.h"

#include <assert.h>

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    execution_advance(userdata);
    return 0;
}

int execution_new(struct node *node, uint32_t slot, struct execution **ret_execution) {
    assert(!node->slots.executions[slot]);
    AUTO_FREE struct execution *execution = malloc(sizeof *execution);
    if (!execution)
        return -ENOMEM;
    struct record *record = records_get(node->records, slot);
    *execution = (struct execution){
        .node = node, .record = record, .ledger = ledger_of(record), .slot = slot};
    const int r = timer_new(node->event, on_timer, execution, &execution->timer);
    if (r < 0)
        return r;
    list_init(&execution->awake_link);
    list_init(&execution->polled_link);
    list_init(&execution->page_out_link);
    hash_insert(&node->executions, &execution->by_id, attempt_id_hash(execution->ledger->id));
    node->slots.executions[slot] = execution;
    *ret_execution = MOVE(execution);
    return 0;
}

void execution_free(struct execution *execution) {
    struct node *node = execution->node;
    cgroup_task_free(execution_detach_cgroup(execution));
    start_request_free(execution->request);
    hook_run_clear(&execution->hook);
    sd_event_source_disable_unref(execution->timer);
    list_remove(&execution->awake_link);
    hash_remove(&node->executions, &execution->by_id);
    node->slots.executions[execution->slot] = NULL;
    warning_clear(&execution->warning);
    free(execution->large_note_target);
    free(execution);
}

struct execution *execution_find(const struct node *node, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct execution, execution, &node->executions, by_id, attempt_id_hash(id))
        if (attempt_id_equal(execution->ledger->id, id))
            return execution;
    return NULL;
}

static void check_for_oom(struct execution *execution) {
    if (cgroup_task_oom(execution->cgroup) != CGROUP_OOM_NONE)
        execution_stop(execution, END_OUT_OF_MEMORY, 0, 0);
}

static int on_oom(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                  void *userdata) {
    check_for_oom(userdata);
    return 0;
}

void execution_attach_cgroup(struct execution *execution, struct cgroup_task *cgroup) {
    assert(!execution->cgroup);
    execution->cgroup = cgroup;
    execution->leader_named = false;
    execution->account = taskstats_account_new(execution->node->taskstats,
                                               record_claimant(execution->record) != CLAIMANT_NONE);
    poller_add(execution->node->poller, execution);
    /* If this fails, the limit still holds, and the outcome still says that it was hit. */
    const int oom_fd = cgroup_task_oom_fd(cgroup);
    if (oom_fd >= 0)
        (void)sd_event_add_io(execution->node->event, &execution->oom_source, oom_fd, EPOLLIN,
                              on_oom, execution);
}

struct cgroup_task *execution_detach_cgroup(struct execution *execution) {
    execution->cgroup_source = sd_event_source_disable_unref(execution->cgroup_source);
    execution->oom_source = sd_event_source_disable_unref(execution->oom_source);
    growth_clear(&execution->growth);
    page_out_leave_line(execution);
    taskstats_account_free(MOVE(execution->account));
    list_remove(&execution->polled_link);
    process_set_clear(&execution->processes);
    return MOVE(execution->cgroup);
}

int execution_reopen_cgroup(struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    struct cgroup_task *cgroup = NULL;
    const int r = cgroup_task_open(execution->node->tree, ledger_queue(ledger),
                                   attempt_name(ledger->id).text, &cgroup);
    if (r < 0)
        return r;
    execution_attach_cgroup(execution, cgroup);
    /* Without cgroups this finds its processes, which a stop may list before the next advance. */
    (void)cgroup_task_set_leader(cgroup, record_claimant(execution->record), ledger->start_ticks,
                                 ledger->uid);
    /* On v1, a process that was killed for memory while no agent watched takes the rest with it. */
    if (execution->oom_source && execution_is_live(execution) &&
        cgroup_task_oom(cgroup) != CGROUP_OOM_NONE)
        ledger_stop(execution->ledger, END_OUT_OF_MEMORY, 0, 0, 0);
    return 0;
}

void execution_wake(struct execution *execution) {
    struct node *node = execution->node;
    if (execution->reported || !list_is_empty(&execution->awake_link))
        return;
    list_append(&node->awake, &execution->awake_link);
    deferred_arm(node->wake_source);
}

void execution_note_outlasting(struct execution *execution) {
    execution->was_seen_outlasting = true;
    execution->ledger->outlasted_realtime = now_realtime();
}

bool execution_leader_is_gone(const struct execution *execution) {
    return record_claimant(execution->record) < 0 || execution->record->state != PROCESS_RUNNING;
}

bool execution_is_live(const struct execution *execution) {
    return execution->ledger->phase == PHASE_LIVE &&
           (execution->ledger->stopping != END_NONE || !execution_leader_is_gone(execution) ||
            lingering_is_allowed(execution));
}

bool execution_has_executed(struct execution *execution) {
    struct proc_stat status;
    if (!execution->leader_executed && execution->leader_named)
        execution->leader_executed =
            proc_stat_read(record_claimant(execution->record), &status) < 0 || status.has_executed;
    return execution->leader_executed;
}

struct attempt_booking execution_booking(const struct execution *execution) {
    const struct config *config = execution->node->config;
    return ledger_booking(execution->ledger, &config->policy.resource_names,
                          config->node.device_files);
}

struct order execution_order(const struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    const enum end_reason reason = (enum end_reason)ledger->stopping;
    return (struct order){
        .id = ledger->id,
        .placed = ledger->started,
        .time_limit = ledger->time_limit,
        .grace = ledger->grace,
        .warn_signal = ledger->warn_signal,
        .is_fenced = execution->record->fenced_name[0] != '\0',
        .is_elastic = ledger->is_elastic,
        .booking = execution_booking(execution),
        .frozen = ledger->frozen,
        .suspension = ledger->suspension,
        .stop = {.reason = reason, .kill_at = reason != END_NONE ? ledger->kill_at : USEC_NEVER},
    };
}

struct report execution_report(const struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    const pid_t claimant = record_claimant(execution->record);
    const enum end_reason stopping = (enum end_reason)ledger->stopping;
    return (struct report){
        .id = ledger->id,
        .pid = MAX(claimant, 0),
        .cgroup = execution->cgroup ? cgroup_task_path(execution->cgroup) : NULL,
        .started_realtime = ledger->started_realtime,
        .stopping = stopping == END_RECLAIMED ? END_NONE : stopping,
        .kill_at = stopping != END_NONE ? ledger->kill_at : USEC_NEVER,
        .paged_out_in = ledger->paged_out_in,
        .needed_memory_bytes = execution->growth.needed_bytes,
        .is_stuck = execution->stuck,
    };
}

void execution_send_report(const struct execution *execution) {
    const struct report report = execution_report(execution);
    execution->node->events.report(execution->node->userdata, &report);
}
