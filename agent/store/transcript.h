/* Rows as text, so that a cluster can keep them in etcd: one JSON array to a line.
 *
 *     ["put", "tasks", 7, 0, "running", ...]    the columns, in the order of tables.c
 *     ["delete", "claims", 7, 0, ...]
 *     ["prune", 1700000000000000]
 *
 * Releases that run side by side read each other's lines, so a new column goes at the end: one that
 * a line lacks is NULL. A column or a table that the reader lacks is passed over. */
#pragma once

#include "agent/store/reader.h"

#include <stdio.h>

/* The number of columns in all tables. It grows with each release that adds a column or a table. */
int64_t transcript_count_columns(void);

/* These may run on any thread. A failure may also be left on the reader or the stream. */

/* `reader` sees the store as it is before the batch. */
int transcript_write_batch(FILE *out, const struct store_batch *batch, struct store_reader *reader);
/* All that it takes to carry on: the unfinished jobs, the newest one, the claims and the settings.
 */
int transcript_write_snapshot(FILE *out, struct store_reader *reader);

/* Takes over `text`, even on failure. A snapshot replaces all that it covers, and keeps the
 * history. */
int store_batch_add_transcript(struct store_batch *batch, char *text, bool is_snapshot);
