/* Private to the handover: what it does next. That follows from the two databases alone, so a
 * handover that is cut short goes on from wherever it was.
 *
 * The first batch has all that is unfinished, and is all or nothing. A backup's history follows in
 * parts. Each batch records how far the handover has got, as a struct taken. */
#pragma once

#include "agent/cluster/handover/handover.h"
#include "agent/store/backup.h"

struct step {
    /* Given. */
    struct store *source;
    struct store *copy;
    bool is_restore;
    const char *state_directory;
    const char *node;
    uint64_t incarnation;
    struct resource_names names;
    struct order *orders; /* of the attempts on the node; this sets `is_fenced` */
    size_t n_orders;

    /* Found. */
    bool is_last;              /* so there is an outcome */
    struct store_batch *batch; /* for the log, after the keys; or the last one's, for the source */
    json_t *keys;              /* values by their names under to/NODE/ */
    struct handover_outcome outcome;
};

/* On a thread. A fault of this machine's gives an errno. */
int step_find(struct step *step);
