/* Private to the store: what its writer, its readers and the transcript share. */
#pragma once

#include "agent/runtime/worker.h"
#include "agent/store/attempt-sums.h"
#include "agent/store/store.h"
#include "agent/store/tables.h"

#include <pthread.h>
#include <stdalign.h>

enum {
    STORE_FAILURE_SIZE = 256,
    /* Only someone's sqlite3 shell, or a backup, ever holds the database's lock. */
    STORE_BUSY_TIMEOUT_MSEC = 2000,
};

struct store {
    char *path;

    /* The writer's thread alone uses these while a batch is under way. */
    sqlite3 *db;
    sqlite3_stmt *put[TABLE_COUNT];
    sqlite3_stmt *remove[TABLE_COUNT];
    bool skips_sync;
    struct task_key next_span;

    struct worker *writer;
    bool is_writing;

    pthread_mutex_t mutex;
    struct store_reader *idle_reader;
};

enum store_change_kind {
    STORE_PUT,
    STORE_DELETE,
    STORE_TRANSCRIPT,
    STORE_SNAPSHOT,
};

struct store_change {
    struct list link;
    enum store_change_kind kind;
    enum table_id table;
    char *transcript; /* in place of a row */
    alignas(int64_t) char row[];
};

struct store_batch {
    struct work work;
    struct store *store;
    struct list changes;
    usec_t prune_before;
    store_done_fn *done;
    void *userdata;
    bool skips_sync;
    bool more_to_prune;
    char failure[STORE_FAILURE_SIZE];
};

/* On the writer's thread, within a batch's transaction. They return SQLite's codes. */
int store_write_row(struct store *store, enum store_change_kind kind, enum table_id id,
                    const void *row);
int store_prune(struct store_batch *batch, usec_t ended_before);
/* Sums one span of attempts that lacks its sums; see usage.c. `ret_more` says that there was one.
 */
int store_sum_next_span(struct store *store, bool *ret_more);
int transcript_apply(struct store_batch *batch, const char *text, bool is_snapshot);

/* Parts of a struct job_filter. ?5 is its `queue`, and ?7 its `search`. */
#define SQL_IN_QUEUE "(queue = ?5 OR queue > ?5 || '.' AND queue < ?5 || '/')"
#define SQL_JOB_IS_FOUND                                                                           \
    "(name LIKE '%' || replace(replace(replace(?7, '!', '!!'), '%', '!%'), '_', '!_') || '%'"      \
    " ESCAPE '!' OR id = CASE WHEN ?7 NOT GLOB '*[^0-9]*' THEN CAST(?7 AS INTEGER) END)"

struct store_reader;

/* For queries that give no table's rows. A code other than SQLITE_OK becomes the reader's failure.
 */
sqlite3 *store_reader_database(const struct store_reader *reader);
bool store_reader_check(struct store_reader *reader, int code);
void store_reader_close(struct store_reader *reader);
/* The errno behind SQLite's `code`, or 0. */
int store_system_errno(sqlite3 *db, int code);
/* SQLite's words for `code`, with the system's if they say more. */
void store_describe_failure(sqlite3 *db, int code, char ret_text[STORE_FAILURE_SIZE]);
