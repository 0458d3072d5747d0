#include "agent/node/internal.h"
#include "base/array.h"

#include <assert.h>

int slots_load(struct node *node) {
    struct slots *slots = &node->slots;
    const uint32_t count = records_count(node->records);
    if (ARRAY_RESERVE(slots->executions, slots->executions_capacity, count) < 0 ||
        ARRAY_RESERVE(slots->free, slots->free_capacity, count) < 0)
        return -ENOMEM;
    for (uint32_t slot = count; slot-- > slots->count;) {
        slots->executions[slot] = NULL;
        if (ledger_of(records_get(node->records, slot))->phase == PHASE_FREE)
            slots->free[slots->n_free++] = slot;
    }
    slots->count = count;
    return 0;
}

void slots_clear(struct slots *slots) {
    free(slots->executions);
    free(slots->free);
    *slots = (struct slots){0};
}

int slots_take(struct node *node, uint32_t *ret_slot) {
    struct slots *slots = &node->slots;
    if (slots->n_free == 0) {
        int r = slots->count == records_count(node->records) ? records_grow(node->records) : 0;
        if (r == 0)
            r = slots_load(node);
        if (r < 0)
            return r;
    }
    *ret_slot = slots->free[--slots->n_free];
    (void)record_reset(records_get(node->records, *ret_slot));
    return 0;
}

void slots_give_back(struct node *node, uint32_t slot) {
    assert(!node->slots.executions[slot] && node->slots.n_free < node->slots.count);
    ledger_of(records_get(node->records, slot))->phase = PHASE_FREE;
    node->slots.free[node->slots.n_free++] = slot;
}
