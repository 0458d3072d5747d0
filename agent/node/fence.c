/* The agent's side of the fence; see keeper/fence.h. */
#include "agent/keeper/fence.h"

#include "agent/node/internal.h"
#include "base/clock.h"

#include <sys/random.h>

bool execution_follow_fence(struct execution *execution, usec_t now) {
    struct record *record = execution->record;
    struct ledger *ledger = execution->ledger;
    if (fence_holds(execution->node->records, record)) {
        fence_mark(record);
        return true;
    }
    const usec_t since = record->fenced_since;
    if (since == 0)
        return false;
    ledger->needs_thaw = true;
    if (!ledger->frozen)
        ledger->time_limit_at = usec_add(ledger->time_limit_at, MAX(now - since, 0));
    record->fenced_since = 0;
    return false;
}

void node_set_fence(struct node *node, usec_t due) {
    struct fence *fence = records_fence(node->records);
    const bool was_due = fence_is_due(node->records);
    fence->due = due;
    if (!was_due)
        return;
    const usec_t now = now_monotonic();
    HASH_FOREACH (struct execution, execution, &node->executions, by_id) {
        (void)execution_follow_fence(execution, now);
        execution_wake(execution);
    }
}

usec_t node_fence(const struct node *node) {
    return records_fence(node->records)->due;
}

uint64_t node_incarnation(struct node *node) {
    struct fence *fence = records_fence(node->records);
    if (fence->incarnation == 0 &&
        getrandom(&fence->incarnation, sizeof(fence->incarnation), GRND_NONBLOCK) < 0)
        fence->incarnation = hash_u64((uint64_t)now_realtime());
    return fence->incarnation;
}
