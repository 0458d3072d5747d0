/* Who holds the outside use, added up over the nodes. */
#pragma once

#include "agent/controller/host.h"
#include "base/json.h"
#include "model/outside.h"

struct holder_total {
    enum holder_kind kind;
    const char *name; /* this and the queue are borrowed from the core */
    const char *queue;
    struct resources used;
};

struct holder_totals {
    struct holder_total *all;
    size_t count;
};

static inline void holder_totals_cleanup(struct holder_totals *totals) {
    free(totals->all);
}

/* Those that use anything. `host` is NULL for the active ones. `queue` takes in the queues below
 * it, and is NULL for any or none. */
int holder_totals_gather(const struct controller *controller, const struct host *host,
                         const char *queue, struct holder_totals *ret_totals);
/* The largest first. */
void holder_totals_sort(struct holder_totals *totals, int resource);
/* At most `limit` OutsideHolders, those with most memory first. NULL without memory. */
json_t *holder_totals_json(struct holder_totals *totals, const struct resource_names *names,
                           size_t limit);
const char *holder_kind_text(enum holder_kind kind);
