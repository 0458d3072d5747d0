/* Orders for attempts on record. What has changed is written in the ledger, and the attempt is
 * woken to act on it. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"

#include <stdio.h>

static void stop(struct execution *execution, const struct stop *stop) {
    struct ledger *ledger = execution->ledger;
    /* A task that has done its work keeps its result. */
    if (ledger->stopping == END_NONE && execution_leader_is_gone(execution) &&
        !lingering_is_at_work(execution))
        ledger->lingering_is_idle = true;
    else
        ledger_stop(ledger, stop->reason, stop->signal, stop->kill_at, now_monotonic());
    CRASH_POINT("node-stop-recorded");
    if (ledger->stopping == stop->reason)
        ledger_set_cause(ledger, stop->cause);
    execution_wake(execution);
}

/* Takes back a reclaim that has not come to its kill. */
static void pardon(struct execution *execution) {
    if (execution->ledger->stopping != END_RECLAIMED || execution->killed_since != 0 ||
        records_is_shutting_down(execution->node->records))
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

static void set_frozen(struct execution *execution, bool frozen) {
    if (execution->ledger->stopping != END_NONE || execution->ledger->frozen == frozen)
        return;
    ledger_set_frozen(execution->ledger, frozen, now_monotonic());
    execution_wake(execution);
}

/* The swap of a task that is thawed stays taken until the task has touched those pages. */
static void set_suspension(struct execution *execution, const struct suspension *suspension) {
    const struct suspension before = execution->ledger->suspension;
    if (execution->ledger->stopping != END_NONE ||
        (before.depth == suspension->depth && before.count == suspension->count))
        return;
    ledger_set_suspension(execution->ledger, suspension);
    CRASH_POINT("node-suspension-recorded");
    if (before.depth == SUSPENSION_IN_SWAP) {
        swap_review_soon(execution->node);
        shares_refresh(execution->node->shares);
        outside_note_bookings(execution->node->outside);
    }
    execution_wake(execution);
}

static void take_signals(struct execution *execution, const struct signal_log *log) {
    const int64_t first_unsent = MAX(execution->n_signals_taken, log->n_stale);
    for (int64_t i = MAX(first_unsent, log->count - SIGNALS_KEPT); i < log->count; i++)
        signals_queue(execution, log->latest[i % SIGNALS_KEPT] % SIGNAL_TARGET_UNIT,
                      log->latest[i % SIGNALS_KEPT] / SIGNAL_TARGET_UNIT);
    execution->n_signals_taken = log->count;
}

/* A task that has been warned of its limit may have begun to shut down, so that stop goes on. */
static void take_time_limit(struct execution *execution, usec_t time_limit) {
    if (time_limit <= execution->ledger->time_limit || execution->ledger->stopping == END_TIMEOUT)
        return;
    ledger_raise_time_limit(execution->ledger, time_limit);
    signals_follow_raised_limit(execution, now_monotonic());
    execution_wake(execution);
}

int node_apply(struct node *node, const struct order *order) {
    const int r = order->start ? start_attempt(node, order) : 0;
    struct execution *execution = execution_find(node, order->id);
    if (r < 0 || !execution)
        return r;
    if (execution->ledger->borrowed != order->booking.borrowed) {
        execution->ledger->borrowed = order->booking.borrowed;
        outside_note_bookings(node->outside);
        execution_wake(execution);
    }
    if (!execution_is_live(execution))
        return 0;
    /* It began before its machine joined a cluster. */
    if (order->is_fenced && execution->record->fenced_name[0] == '\0')
        (void)snprintf(execution->record->fenced_name, sizeof(execution->record->fenced_name),
                       "%.43s", attempt_name(order->id).text);
    take_time_limit(execution, order->time_limit);
    growth_take_booking(execution, &order->booking.resources);
    if (order->stop.reason != END_NONE) {
        stop(execution, &order->stop);
    } else {
        pardon(execution);
        set_suspension(execution, &order->suspension);
        set_frozen(execution, order->frozen);
    }
    take_signals(execution, &order->signals);
    return 0;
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
    /* Keep the peaks, so that a user never sees one shrink. */
    struct attempt_usage *peaks = &execution->ledger->usage;
    peaks->peak_vmem_bytes = ret_usage->peak_vmem_bytes;
    peaks->peak_memory_without_cache_bytes = ret_usage->peak_memory_without_cache_bytes;
}
