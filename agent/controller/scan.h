/* Private to the controller: takes the rows of several selections, in order and from one snapshot.
 * Rows are read a few at a time, so memory stays bounded however many there are. */
#pragma once

#include "agent/controller/private.h"
#include "agent/store/reader.h"

struct scan;

struct scan_step {
    struct store_cursor (*select)(struct store_reader *reader); /* on a thread */
    /* On the loop. The row is borrowed. A negative errno ends the scan. */
    int (*take)(struct controller *controller, const void *row);
};

/* `failure` is NULL, or why the store could not be read. */
typedef void scan_done_fn(struct controller *controller, int result, const char *failure);

/* If this returns 0, `done` follows from the loop. With `blocks`, which is for before the loop
 * runs, the rows are read on this thread and `done` comes before this returns. The caller frees
 * `ret_scan`, even on failure. */
int scan_new(struct controller *controller, bool blocks, const struct scan_step *steps,
             size_t n_steps, scan_done_fn *done, struct scan **ret_scan);
/* No call follows. */
void scan_free(struct scan *scan);
