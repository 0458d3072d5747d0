/* Private to the controller: notices a database that was put back from a backup, on one machine.
 * Its unfinished jobs may have run since, and its next ids may have been given out.
 *
 * Each synced batch counts itself in the database, and afterwards in a small file beside it. That
 * file is not synced, so a power cut can only leave it behind the database. If it is ahead, or
 * missing, the database is not the one that was last used here. `capsched restore` says so in
 * place of the count, since a new machine's file is behind. */
#pragma once

#include "agent/controller/private.h"

struct stamp;

/* For the end of recovery. Skips the ids that were given out, and drains the node if restored jobs
 * could run again. A failure is logged, and gives NULL, which the other functions accept. */
struct stamp *stamp_open(struct controller *controller);
void stamp_free(struct stamp *stamp);

/* For a batch that will be synced. */
int stamp_put(struct stamp *stamp, struct store_batch *batch);
/* To be told how every batch has ended, with or without the stamp. */
void stamp_note_commit(struct stamp *stamp, bool has_succeeded);
