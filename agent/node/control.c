/* What the controller asks of a running attempt. Each call writes it down and wakes the attempt. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"

#include <limits.h>
#include <signal.h>

static struct execution *find_live(const struct node *node, struct attempt_id id) {
    struct execution *execution = execution_find(node, id);
    return execution && execution_is_live(execution) ? execution : NULL;
}

void node_stop(struct node *node, struct attempt_id id, enum end_reason reason, int signal,
               usec_t kill_at) {
    struct execution *execution = find_live(node, id);
    if (!execution)
        return;
    struct ledger *ledger = execution->ledger;
    /* A task that has done its work keeps its result. */
    if (ledger->stopping == END_NONE && execution_leader_is_gone(execution) &&
        !lingering_is_at_work(execution))
        ledger->lingering_is_idle = true;
    else
        ledger_stop(ledger, reason, signal, kill_at, now_monotonic());
    CRASH_POINT("node-stop-recorded");
    execution_wake(execution);
}

void node_explain_stop(struct node *node, struct attempt_id id, enum end_reason reason,
                       const char *cause) {
    const struct execution *execution = find_live(node, id);
    if (execution && cause && execution->ledger->stopping == reason)
        ledger_set_cause(execution->ledger, cause);
}

void node_pardon(struct node *node, struct attempt_id id) {
    struct execution *execution = find_live(node, id);
    if (!execution || execution->ledger->stopping != END_RECLAIMED ||
        execution->killed_since != 0 || records_is_shutting_down(node->records))
        return;
    /* Finds the shells that the last agent has stopped. */
    if (execution->ledger->sent_warning != 0 && execution->cgroup)
        (void)execution_follow_warning(execution, now_monotonic());
    /* If the warning has already ended its program, it was reclaimed all the same. */
    if (execution_leader_is_gone(execution) || warning_has_ended_handler(&execution->warning)) {
        execution->ledger->kill_at = 0;
    } else {
        warning_call_off(&execution->warning);
        execution->ledger->stopping = END_NONE;
        execution->ledger->pending_warning = 0;
    }
    execution_wake(execution);
}

void node_signal(struct node *node, struct attempt_id id, int signal) {
    struct execution *execution = find_live(node, id);
    if (!execution || signal < 1 || (size_t)signal > sizeof(uint64_t) * CHAR_BIT)
        return;
    /* They go out in the order of their numbers, which would put an earlier STOP last. */
    if (signal == SIGCONT)
        execution->ledger->group_signals &= ~(UINT64_C(1) << (SIGSTOP - 1));
    execution->ledger->group_signals |= UINT64_C(1) << (signal - 1);
    execution_wake(execution);
}

void node_set_frozen(struct node *node, struct attempt_id id, bool frozen) {
    struct execution *execution = find_live(node, id);
    if (!execution || execution->ledger->stopping != END_NONE)
        return;
    ledger_set_frozen(execution->ledger, frozen, now_monotonic());
    execution_wake(execution);
}

void node_set_borrowed(struct node *node, struct attempt_id id, bool borrowed) {
    const struct execution *execution = execution_find(node, id);
    if (execution)
        execution->ledger->borrowed = borrowed;
}

void node_forget(struct node *node, struct attempt_id id) {
    struct execution *execution = execution_find(node, id);
    if (!execution || execution->ledger->phase != PHASE_SETTLED)
        return;
    CRASH_POINT("node-finish-stored");
    const uint32_t slot = execution->slot;
    execution_free(execution);
    slots_give_back(node, slot);
}

void node_get_usage(struct node *node, struct attempt_id id, struct attempt_usage *ret_usage) {
    struct execution *execution = execution_find(node, id);
    *ret_usage = execution ? outcome_usage(execution) : usage_unknown;
    if (!execution || !record_is_running(execution->record))
        return;
    /* A peak that has been shown must not shrink later. */
    struct attempt_usage *peaks = &execution->ledger->usage;
    peaks->peak_vmem_bytes = ret_usage->peak_vmem_bytes;
    peaks->peak_memory_without_cache_bytes = ret_usage->peak_memory_without_cache_bytes;
}
