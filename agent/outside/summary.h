/* What the controller is told of a reading. In a cluster each new summary is a write to etcd, so it
 * is bounded in size, and is replaced only when the change matters. */
#pragma once

#include "agent/outside/reading.h"
#include "base/json.h"
#include "config/config.h"

enum {
    SUMMARY_HOLDERS_MAX = 64 /* beyond these, the smallest of each queue become one holder */
};

struct summary {
    json_t *json;           /* as in a node's status; NULL if nothing is counted */
    struct outside_use use; /* the same, borrowing from it */
    usec_t made;
};

/* Returns 1 if it was replaced. With `is_forced`, any change is enough. */
int summary_update(struct summary *summary, const struct outside_reading *reading,
                   const struct node_config *node, bool is_forced);
void summary_cleanup(struct summary *summary);

int64_t summary_memory_bytes(const struct summary *summary);
/* Whether it takes room from tasks, so that a fall in use must not go unseen. */
bool summary_takes_room(const struct summary *summary);
