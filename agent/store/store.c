#include "agent/store/store.h"

#include "agent/store/private.h"
#include "agent/store/schema.h"
#include "agent/store/transcript.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

/* Few enough that a submission in the same batch hardly notices. */
enum {
    PRUNE_JOBS_AT_ONCE = 200
};

int store_system_errno(sqlite3 *db, int code) {
    const bool is_io = code == SQLITE_IOERR || code == SQLITE_CANTOPEN;
    return code == SQLITE_FULL ? ENOSPC : is_io ? sqlite3_system_errno(db) : 0;
}

void store_describe_failure(sqlite3 *db, int code, char ret_text[STORE_FAILURE_SIZE]) {
    const int error = store_system_errno(db, code);
    const char *text = sqlite3_errcode(db) == code ? sqlite3_errmsg(db) : sqlite3_errstr(code);
    if (code == SQLITE_FORMAT)
        text = "a change from etcd is damaged, or from a later release";
    if (error != 0)
        (void)snprintf(ret_text, STORE_FAILURE_SIZE, "%s (%s)", text, strerror(error));
    else
        (void)snprintf(ret_text, STORE_FAILURE_SIZE, "%s", text);
}

void store_log_damage_advice(const struct store *store) {
    const bool is_copy = !text_equal(basename(store->path), STORE_FILE);
    log_message(LOG_ERR,
                "%s was left as it is. Restore it from a backup, salvage it with sqlite3's "
                ".recover command, or move it and its -wal and -shm files away to start %s.",
                store->path, is_copy ? "from what etcd has" : "with no jobs");
}

static int open_database(struct store *store) {
    /* It holds users' environments, and SQLite gives its other files this one's mode. */
    int fd = open(store->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return log_errno(-errno, "Cannot open %s", store->path);
    close_fd(&fd);

    if (sqlite3_open_v2(store->path, &store->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX,
                        NULL) != SQLITE_OK) {
        log_message(LOG_ERR, "Cannot open %s: %s.", store->path, sqlite3_errmsg(store->db));
        return -EIO;
    }
    (void)sqlite3_busy_timeout(store->db, STORE_BUSY_TIMEOUT_MSEC);
    /* Closing must not write to a database that we gave up on. store_commit_last() undoes this. */
    (void)sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);

    const int r = schema_prepare(store->db, store->path);
    if (r == -EBADMSG)
        store_log_damage_advice(store);
    return r;
}

int store_open(sd_event *event, const char *state_directory, const char *file,
               struct store **ret_store) {
    AUTO(store_free) struct store *store = calloc(1, sizeof(*store));
    if (!store)
        return log_errno(-ENOMEM, "Cannot open the database");
    pthread_mutex_init(&store->mutex, NULL);
    store->path = text_format("%s/%s", state_directory, file);
    int r = store->path ? worker_new(event, 1, &store->writer) : -ENOMEM;
    if (r < 0)
        return log_errno(r, "Cannot open the database");
    r = open_database(store);
    if (r < 0)
        return r;
    *ret_store = MOVE(store);
    return 0;
}

void store_free(struct store *store) {
    if (!store)
        return;
    worker_free(store->writer);
    store_reader_close(store->idle_reader);
    for (int i = 0; i < TABLE_COUNT; i++) {
        sqlite3_finalize(store->put[i]);
        sqlite3_finalize(store->remove[i]);
    }
    sqlite3_close(store->db);
    pthread_mutex_destroy(&store->mutex);
    free(store->path);
    free(store);
}

int store_measure(const struct store *store, struct store_size *ret_size) {
    AUTO_FREE char *log_path = text_format("%s-wal", store->path);
    struct stat database;
    struct stat log;
    struct statvfs file_system;
    if (!log_path)
        return -ENOMEM;
    if (stat(store->path, &database) < 0 || statvfs(store->path, &file_system) < 0)
        return -errno;
    *ret_size = (struct store_size){
        .database_bytes = database.st_size + (stat(log_path, &log) == 0 ? log.st_size : 0),
        .file_system_bytes = (int64_t)(file_system.f_blocks * file_system.f_frsize),
    };
    return 0;
}

void store_release_memory(struct store *store) {
    if (!store->is_writing)
        (void)sqlite3_db_release_memory(store->db);
    pthread_mutex_lock(&store->mutex);
    struct store_reader *reader = MOVE(store->idle_reader);
    pthread_mutex_unlock(&store->mutex);
    store_reader_close(reader);
}

struct store_batch *store_batch_new(void) {
    struct store_batch *batch = calloc(1, sizeof(*batch));
    if (batch)
        list_init(&batch->changes);
    return batch;
}

void store_batch_free(struct store_batch *batch) {
    if (!batch)
        return;
    LIST_FOREACH (struct store_change, change, &batch->changes, link) {
        free(change->transcript);
        free(change);
    }
    free(batch);
}

static int add_change(struct store_batch *batch, enum table_id table, const void *row,
                      enum store_change_kind kind) {
    struct store_change *change = malloc(sizeof(*change) + table_copy_size(&tables[table], row));
    if (!change)
        return -ENOMEM;
    *change = (struct store_change){.kind = kind, .table = table};
    table_copy(&tables[table], row, change->row);
    list_append(&batch->changes, &change->link);
    return 0;
}

int store_batch_put(struct store_batch *batch, enum table_id table, const void *row) {
    return add_change(batch, table, row, STORE_PUT);
}

int store_batch_delete(struct store_batch *batch, enum table_id table, const void *row) {
    return add_change(batch, table, row, STORE_DELETE);
}

int store_batch_add_transcript(struct store_batch *batch, char *text, bool is_snapshot) {
    struct store_change *change = malloc(sizeof(*change));
    if (!change) {
        free(text);
        return -ENOMEM;
    }
    *change = (struct store_change){.kind = is_snapshot ? STORE_SNAPSHOT : STORE_TRANSCRIPT,
                                    .transcript = text};
    list_append(&batch->changes, &change->link);
    return 0;
}

void store_batch_prune(struct store_batch *batch, usec_t ended_before) {
    batch->prune_before = MAX(ended_before, 1);
}

void store_batch_skip_sync(struct store_batch *batch) {
    batch->skips_sync = true;
}

int store_write_row(struct store *store, enum store_change_kind kind, enum table_id id,
                    const void *row) {
    const struct table *table = &tables[id];
    sqlite3_stmt **statement = &(kind == STORE_DELETE ? store->remove : store->put)[id];
    int code = SQLITE_OK;
    if (!*statement)
        code = kind == STORE_DELETE ? table_prepare_delete(table, store->db, statement)
                                    : table_prepare_put(table, store->db, statement);
    if (code == SQLITE_OK)
        code = table_bind(table, *statement, row);
    if (code != SQLITE_OK)
        return code;
    (void)sqlite3_step(*statement);
    return sqlite3_reset(*statement);
}

static int write_change(struct store_batch *batch, const struct store_change *change) {
    return change->transcript
               ? transcript_apply(batch, change->transcript, change->kind == STORE_SNAPSHOT)
               : store_write_row(batch->store, change->kind, change->table, change->row);
}

/* The newest job always stays, since the next id follows from it. A view of these would be in a
 * temporary database, whose memory SQLite never gives back. */
#define EXPIRED_JOBS                                                                               \
    "(SELECT id FROM jobs WHERE ended < %lld AND id < (SELECT max(id) FROM jobs)"                  \
    " ORDER BY ended, id LIMIT %d)"

static int prune_samples(sqlite3 *db, usec_t ended_before) {
    int code = SQLITE_OK;
    for (size_t i = 0; code == SQLITE_OK && i < SAMPLE_STEP_COUNT; i++) {
        char sql[128];
        (void)snprintf(sql, sizeof(sql), "DELETE FROM samples WHERE step = %lld AND ended < %lld",
                       (long long)sample_steps[i].length,
                       (long long)MAX(ended_before, now_realtime() - sample_steps[i].kept));
        code = sqlite3_exec(db, sql, NULL, NULL, NULL);
    }
    return code;
}

int store_prune(struct store_batch *batch, usec_t ended_before) {
    static const char *const rows[] = {"attempts WHERE job", "tasks WHERE job",
                                       "launches WHERE job", "jobs WHERE id"};
    sqlite3 *db = batch->store->db;
    char sql[256];
    (void)snprintf(sql, sizeof(sql),
                   "DELETE FROM outside_use WHERE started < %lld AND ended < %lld",
                   (long long)ended_before, (long long)ended_before);
    int code = sqlite3_exec(db, sql, NULL, NULL, NULL);
    for (size_t i = 0; code == SQLITE_OK && i < ARRAY_SIZE(rows); i++) {
        (void)snprintf(sql, sizeof(sql), "DELETE FROM %s IN " EXPIRED_JOBS, rows[i],
                       (long long)ended_before, PRUNE_JOBS_AT_ONCE);
        code = sqlite3_exec(db, sql, NULL, NULL, NULL);
    }
    batch->more_to_prune = code == SQLITE_OK && sqlite3_changes(db) == PRUNE_JOBS_AT_ONCE;
    if (code != SQLITE_OK || batch->more_to_prune)
        return code;
    code = prune_samples(db, ended_before);
    return code == SQLITE_OK ? store_sum_next_span(batch->store, &batch->more_to_prune) : code;
}

static int set_sync(struct store *store, bool skips_sync) {
    const char *sql = skips_sync ? "PRAGMA synchronous = NORMAL" : "PRAGMA synchronous = FULL";
    const int code = skips_sync == store->skips_sync
                         ? SQLITE_OK
                         : sqlite3_exec(store->db, sql, NULL, NULL, NULL);
    if (code == SQLITE_OK)
        store->skips_sync = skips_sync;
    return code;
}

static void write_batch(struct work *work) {
    struct store_batch *batch = CONTAINER_OF(work, struct store_batch, work);
    sqlite3 *db = batch->store->db;
    int code = set_sync(batch->store, batch->skips_sync);
    if (code == SQLITE_OK)
        code = sqlite3_exec(db, "BEGIN IMMEDIATE", NULL, NULL, NULL);
    LIST_FOREACH (struct store_change, change, &batch->changes, link)
        if (code == SQLITE_OK)
            code = write_change(batch, change);
    if (code == SQLITE_OK && batch->prune_before > 0)
        code = store_prune(batch, batch->prune_before);
    if (code == SQLITE_OK)
        code = sqlite3_exec(db, "COMMIT", NULL, NULL, NULL);
    if (code == SQLITE_OK)
        return;
    store_describe_failure(db, code, batch->failure);
    (void)sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL); /* some failures have done so already */
}

static void finish_batch(struct work *work, bool abandoned) {
    struct store_batch *batch = CONTAINER_OF(work, struct store_batch, work);
    const struct store_result result = {
        .failure = batch->failure[0] ? batch->failure : NULL,
        .more_to_prune = batch->more_to_prune,
    };
    batch->store->is_writing = false;
    if (!abandoned)
        batch->done(batch->userdata, &result);
    store_batch_free(batch);
}

int store_commit(struct store *store, struct store_batch *batch, store_done_fn *done,
                 void *userdata) {
    assert(store->writer && !store->is_writing);
    batch->work = (struct work){.run = write_batch, .done = finish_batch};
    batch->store = store;
    batch->done = done;
    batch->userdata = userdata;
    const int r = worker_submit(store->writer, &batch->work);
    store->is_writing = r == 0;
    if (r < 0)
        store_batch_free(batch);
    return r;
}

bool store_commit_last(struct store *store, struct store_batch *batch) {
    worker_free(MOVE(store->writer));
    if (!batch)
        return false;
    batch->store = store;
    write_batch(&batch->work);
    const bool is_saved = !batch->failure[0];
    if (is_saved)
        (void)sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);
    else
        log_message(LOG_ERR, "Cannot write the last changes to %s: %s.", store->path,
                    batch->failure);
    store_batch_free(batch);
    return is_saved;
}
