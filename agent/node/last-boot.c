/* How long the attempts ran that a reboot or a power cut took with it, so that the time for which
 * the machine was down is not put on their account. */
#include "agent/node/internal.h"

/* Before any start. */
#define NEVER_SEEN_REALTIME 1

usec_t node_last_seen(struct node *node, struct attempt_id id) {
    if (!node->last_boot && records_open_last_boot(node->state_fd, &node->last_boot) < 0)
        return NEVER_SEEN_REALTIME;
    for (uint32_t slot = 0; slot < records_count(node->last_boot); slot++) {
        struct record *record = records_get(node->last_boot, slot);
        const struct ledger *ledger = ledger_of(record);
        if (!attempt_id_equal(ledger->id, id) || record->end.realtime == 0)
            continue;
        return MAX(record->end.realtime, ledger->outlasted_realtime);
    }
    return MAX(records_alive_realtime(node->last_boot), NEVER_SEEN_REALTIME);
}
