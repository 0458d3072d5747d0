#include "agent/monitor/process.h"
#include "agent/node/internal.h"

#include <inttypes.h>
#include <stdio.h>

static uint64_t hash_id(struct attempt_id id) {
    return hash_u64(hash_u64((uint64_t)id.job) ^ ((uint64_t)id.attempt << 32 | id.task));
}

struct attempt_name attempt_name(struct attempt_id id) {
    struct attempt_name name;
    (void)snprintf(name.text, sizeof name.text, "%" PRId64 ".%" PRIu32 ".%" PRIu32, id.job, id.task,
                   id.attempt);
    return name;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    attempt_advance(userdata);
    return 0;
}

int attempt_new(struct node *node, uint32_t slot, struct attempt **ret_attempt) {
    AUTO_FREE struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return -ENOMEM;
    struct record *record = records_get(node->records, slot);
    *attempt =
        (struct attempt){.node = node, .record = record, .ledger = ledger_of(record), .slot = slot};
    const int r = node_add_timer(node, on_timer, attempt, &attempt->timer);
    if (r < 0)
        return r;
    list_init(&attempt->awake_link);
    list_init(&attempt->polled_link);
    hash_insert(&node->attempts, &attempt->by_id, hash_id(attempt->ledger->id));
    node->slots.attempts[slot] = attempt;
    *ret_attempt = MOVE(attempt);
    return 0;
}

void attempt_free(struct attempt *attempt) {
    struct node *node = attempt->node;
    cgroup_task_free(attempt_detach_cgroup(attempt));
    start_request_free(attempt->request);
    sd_event_source_disable_unref(attempt->timer);
    list_remove(&attempt->awake_link);
    hash_remove(&node->attempts, &attempt->by_id);
    node->slots.attempts[attempt->slot] = NULL;
    free(attempt->large_note_target);
    free(attempt);
}

struct attempt *attempt_find(const struct node *node, struct attempt_id id) {
    HASH_FOREACH_MATCH (struct attempt, attempt, &node->attempts, by_id, hash_id(id)) {
        const struct attempt_id *found = &attempt->ledger->id;
        if (found->job == id.job && found->task == id.task && found->attempt == id.attempt)
            return attempt;
    }
    return NULL;
}

static void check_for_oom(struct attempt *attempt) {
    if (cgroup_task_oom(attempt->cgroup) != CGROUP_OOM_NONE)
        attempt_stop(attempt, END_OUT_OF_MEMORY, 0, 0);
}

static int on_oom(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                  void *userdata) {
    check_for_oom(userdata);
    return 0;
}

void attempt_attach_cgroup(struct attempt *attempt, struct cgroup_task *cgroup) {
    attempt->cgroup = cgroup;
    attempt->leader_named = false;
    attempt->account = taskstats_account_new(attempt->node->taskstats,
                                             record_claimant(attempt->record) != CLAIMANT_NONE);
    poller_add(attempt->node->poller, attempt);
    /* Without this the limit still holds, and the task's end still shows that it was hit. */
    const int oom_fd = cgroup_task_oom_fd(cgroup);
    if (oom_fd >= 0)
        (void)sd_event_add_io(attempt->node->event, &attempt->oom_source, oom_fd, EPOLLIN, on_oom,
                              attempt);
}

struct cgroup_task *attempt_detach_cgroup(struct attempt *attempt) {
    attempt->cgroup_source = sd_event_source_disable_unref(attempt->cgroup_source);
    attempt->oom_source = sd_event_source_disable_unref(attempt->oom_source);
    taskstats_account_free(MOVE(attempt->account));
    list_remove(&attempt->polled_link);
    process_set_clear(&attempt->processes);
    return MOVE(attempt->cgroup);
}

int attempt_reopen_cgroup(struct attempt *attempt) {
    const struct ledger *ledger = attempt->ledger;
    struct cgroup_task *cgroup = NULL;
    const int r = cgroup_task_open(attempt->node->tree, ledger_queue(ledger),
                                   attempt_name(ledger->id).text, &cgroup);
    if (r < 0)
        return r;
    attempt_attach_cgroup(attempt, cgroup);
    /* On v1, a process that was killed for memory while no agent watched takes the rest with it. */
    if (attempt->oom_source && attempt_is_live(attempt) &&
        cgroup_task_oom(cgroup) != CGROUP_OOM_NONE)
        ledger_stop(attempt->ledger, END_OUT_OF_MEMORY, 0, 0, 0);
    return 0;
}

void attempt_wake(struct attempt *attempt) {
    struct node *node = attempt->node;
    if (attempt->reported || !list_is_empty(&attempt->awake_link))
        return;
    list_append(&node->awake, &attempt->awake_link);
    (void)sd_event_source_set_enabled(node->wake_source, SD_EVENT_ONESHOT);
}

bool attempt_leader_is_gone(const struct attempt *attempt) {
    return record_claimant(attempt->record) < 0 || attempt->record->state != PROCESS_RUNNING;
}

bool attempt_is_live(const struct attempt *attempt) {
    return attempt->ledger->phase == PHASE_LIVE &&
           (attempt->ledger->stopping != END_NONE || !attempt_leader_is_gone(attempt));
}

bool attempt_has_executed(struct attempt *attempt) {
    struct process_status status;
    if (!attempt->leader_executed && attempt->leader_named)
        attempt->leader_executed =
            process_read_status(attempt->node->proc_fd, record_claimant(attempt->record), &status) <
                0 ||
            status.has_executed;
    return attempt->leader_executed;
}

struct attempt_status attempt_status(const struct attempt *attempt) {
    const struct ledger *ledger = attempt->ledger;
    const pid_t claimant = record_claimant(attempt->record);
    const enum end_reason stopping = (enum end_reason)ledger->stopping;
    return (struct attempt_status){
        .id = ledger->id,
        .booking = ledger_booking(ledger, &attempt->node->config->policy.resource_names),
        .started = ledger->started,
        .started_realtime = ledger->started_realtime,
        .pid = MAX(claimant, 0),
        .cgroup = attempt->cgroup ? cgroup_task_path(attempt->cgroup) : NULL,
        .frozen = ledger->frozen,
        .stopping = stopping,
        .kill_at = stopping != END_NONE ? ledger->kill_at : USEC_NEVER,
    };
}
