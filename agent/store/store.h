/* Jobs, tasks and attempts on disk, in SQLite. This is the writing side; reader.h is the other.
 *
 * Changes are gathered in a batch, which is one transaction and one disk sync on the store's own
 * thread. One batch is under way at a time, so the next grows while the disk is busy. */
#pragma once

#include "agent/store/rows.h"
#include "base/cleanup.h"

#include <systemd/sd-event.h>

struct store;
struct store_batch;

#define STORE_FILE "jobs.db"

/* Logs its failures. A database that is damaged or from a later version is left as it is. */
int store_open(sd_event *event, const char *state_directory, const char *file,
               struct store **ret_store);
/* Every reader must have been released. */
void store_free(struct store *store);
DEFINE_AUTO(struct store *, store_free);

struct store_size {
    int64_t database_bytes;
    int64_t file_system_bytes; /* 0 if it has no fixed size */
};

int store_measure(const struct store *store, struct store_size *ret_size);
/* Drops the caches of idle connections. */
void store_release_memory(struct store *store);
/* Logs what an admin can do about a damaged database. */
void store_log_damage_advice(const struct store *store);

struct store_batch *store_batch_new(void);
void store_batch_free(struct store_batch *batch);
DEFINE_AUTO(struct store_batch *, store_batch_free);

/* Both copy the row, which is the struct of that table. */
int store_batch_put(struct store_batch *batch, enum table_id table, const void *row);
int store_batch_delete(struct store_batch *batch, enum table_id table, const void *row);
/* Also deletes some of the jobs that ended before this moment, and the samples that are no longer
 * kept. */
void store_batch_prune(struct store_batch *batch, usec_t ended_before);

/* Commits it without waiting for the disk: it then outlives a crash of ours, but not a power cut.
 */
void store_batch_skip_sync(struct store_batch *batch);

struct store_result {
    const char *failure; /* NULL if the batch is on disk; else none of it is, and this is why */
    bool more_to_prune;
};

typedef void store_done_fn(void *userdata, const struct store_result *result);

/* Takes over the batch, even on failure. */
int store_commit(struct store *store, struct store_batch *batch, store_done_fn *done,
                 void *userdata);
/* For shutting down: waits for the batch under way, whose `done` is not called, then writes this
 * one, which may be NULL. Logs a failure and returns false. No commit may follow. */
bool store_commit_last(struct store *store, struct store_batch *batch);
