/* What the controller asks of a running attempt. Each call writes it down and wakes the attempt. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"

#include <limits.h>

static struct attempt *find_live(const struct node *node, struct attempt_id id) {
    struct attempt *attempt = attempt_find(node, id);
    return attempt && attempt_is_live(attempt) ? attempt : NULL;
}

void node_stop(struct node *node, struct attempt_id id, enum end_reason reason, int signal,
               usec_t kill_at) {
    struct attempt *attempt = find_live(node, id);
    if (!attempt)
        return;
    ledger_stop(attempt->ledger, reason, signal, kill_at, now_monotonic());
    CRASH_POINT("node-stop-recorded");
    attempt_wake(attempt);
}

void node_pardon(struct node *node, struct attempt_id id) {
    struct attempt *attempt = find_live(node, id);
    if (!attempt || attempt->ledger->stopping != END_RECLAIMED || attempt->killed_since != 0)
        return;
    /* If the warning has already ended its first process, it was reclaimed all the same. */
    if (attempt_leader_is_gone(attempt)) {
        attempt->ledger->kill_at = 0;
    } else {
        attempt->ledger->stopping = END_NONE;
        attempt->ledger->pending_warning = 0;
    }
    attempt_wake(attempt);
}

void node_signal(struct node *node, struct attempt_id id, int signal) {
    struct attempt *attempt = find_live(node, id);
    if (!attempt || signal < 1 || (size_t)signal > sizeof(uint64_t) * CHAR_BIT)
        return;
    attempt->ledger->group_signals |= UINT64_C(1) << (signal - 1);
    attempt_wake(attempt);
}

void node_set_frozen(struct node *node, struct attempt_id id, bool frozen) {
    struct attempt *attempt = find_live(node, id);
    if (!attempt || attempt->ledger->stopping != END_NONE)
        return;
    ledger_set_frozen(attempt->ledger, frozen, now_monotonic());
    attempt_wake(attempt);
}

void node_set_borrowed(struct node *node, struct attempt_id id, bool borrowed) {
    const struct attempt *attempt = attempt_find(node, id);
    if (attempt)
        attempt->ledger->borrowed = borrowed;
}

void node_forget(struct node *node, struct attempt_id id) {
    struct attempt *attempt = attempt_find(node, id);
    if (!attempt || attempt->ledger->phase != PHASE_SETTLED)
        return;
    CRASH_POINT("node-finish-stored");
    const uint32_t slot = attempt->slot;
    attempt_free(attempt);
    slots_give_back(node, slot);
}

void node_get_usage(struct node *node, struct attempt_id id, struct attempt_usage *ret_usage) {
    struct attempt *attempt = attempt_find(node, id);
    *ret_usage = attempt ? outcome_usage(attempt) : usage_unknown;
    if (!attempt || !record_is_running(attempt->record))
        return;
    /* A peak that has been shown must not shrink later. */
    struct attempt_usage *peaks = &attempt->ledger->usage;
    peaks->peak_vmem_bytes = ret_usage->peak_vmem_bytes;
    peaks->peak_memory_without_cache_bytes = ret_usage->peak_memory_without_cache_bytes;
}
