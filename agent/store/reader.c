#include "agent/store/reader.h"

#include "agent/store/private.h"
#include <assert.h>

enum {
    STATEMENTS_KEPT = 24 /* as many as calls use, since none gives way to another */
};

/* Preparing a statement costs more than running it. */
struct kept_statement {
    const char *clauses; /* a literal, known by its address */
    enum table_id table;
    sqlite3_stmt *statement;
};

struct store_reader {
    struct kept_statement kept[STATEMENTS_KEPT];
    struct store *store;
    sqlite3 *db;
    char failure[STORE_FAILURE_SIZE];
    bool met_shortage;
};

static _Thread_local bool is_loop_thread;

void store_forbid_reading(void) {
    is_loop_thread = true;
}

void store_allow_reading(void) {
    is_loop_thread = false;
}

static bool is_shortage(sqlite3 *db, int code) {
    const int error = store_system_errno(db, code);
    return code == SQLITE_NOMEM || error == ENOMEM || error == EMFILE || error == ENFILE;
}

static bool check(struct store_reader *reader, int code) {
    if (code != SQLITE_OK && !reader->failure[0]) {
        store_describe_failure(reader->db, code, reader->failure);
        reader->met_shortage = is_shortage(reader->db, code);
    }
    return code == SQLITE_OK;
}

bool store_reader_check(struct store_reader *reader, int code) {
    return check(reader, code);
}

sqlite3 *store_reader_database(const struct store_reader *reader) {
    assert(!is_loop_thread);
    return reader->db;
}

static struct store_reader *reader_open(struct store *store) {
    struct store_reader *reader = calloc(1, sizeof(*reader));
    if (!reader)
        return NULL;
    reader->store = store;
    if (check(reader, sqlite3_open_v2(store->path, &reader->db,
                                      SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL))) {
        (void)sqlite3_busy_timeout(reader->db, STORE_BUSY_TIMEOUT_MSEC);
        check(reader, sqlite3_exec(reader->db, "PRAGMA cache_size = -256", NULL, NULL, NULL));
    }
    return reader;
}

void store_reader_close(struct store_reader *reader) {
    if (!reader)
        return;
    for (size_t i = 0; i < STATEMENTS_KEPT; i++)
        sqlite3_finalize(reader->kept[i].statement);
    sqlite3_close(reader->db);
    free(reader);
}

struct store_reader *store_reader_acquire(struct store *store) {
    assert(!is_loop_thread);
    pthread_mutex_lock(&store->mutex);
    struct store_reader *reader = MOVE(store->idle_reader);
    pthread_mutex_unlock(&store->mutex);
    if (!reader)
        reader = reader_open(store);
    if (!store_reader_failure(reader))
        check(reader, sqlite3_exec(reader->db, "BEGIN", NULL, NULL, NULL));
    return reader;
}

void store_reader_release(struct store_reader *reader) {
    if (!store_reader_failure(reader) &&
        check(reader, sqlite3_exec(reader->db, "COMMIT", NULL, NULL, NULL))) {
        struct store *store = reader->store;
        pthread_mutex_lock(&store->mutex);
        if (!store->idle_reader)
            store->idle_reader = MOVE(reader);
        pthread_mutex_unlock(&store->mutex);
    }
    store_reader_close(reader);
}

const char *store_reader_failure(const struct store_reader *reader) {
    return !reader ? "out of memory" : reader->failure[0] ? reader->failure : NULL;
}

bool store_reader_met_shortage(const struct store_reader *reader) {
    return !reader || reader->met_shortage;
}

bool store_next(struct store_cursor *cursor, void *ret_row) {
    assert(!is_loop_thread);
    if (!cursor->statement || store_reader_failure(cursor->reader))
        return false;
    const int code = sqlite3_step(cursor->statement);
    if (code == SQLITE_ROW)
        return check(cursor->reader,
                     table_read(&tables[cursor->table], cursor->statement, ret_row));
    check(cursor->reader, code == SQLITE_DONE ? SQLITE_OK : code);
    store_cursor_end_cleanup(cursor); /* another step would start over */
    return false;
}

void *store_copy_row(const struct store_cursor *cursor, const void *row) {
    void *copy = malloc(table_copy_size(&tables[cursor->table], row));
    if (copy)
        table_copy(&tables[cursor->table], row, copy);
    return copy;
}

void store_cursor_end_cleanup(struct store_cursor *cursor) {
    for (size_t i = 0; cursor->statement && i < STATEMENTS_KEPT; i++) {
        if (!cursor->reader->kept[i].statement) {
            (void)sqlite3_reset(cursor->statement);
            cursor->reader->kept[i] =
                (struct kept_statement){cursor->clauses, cursor->table, cursor->statement};
            cursor->statement = NULL;
        }
    }
    sqlite3_finalize(MOVE(cursor->statement));
}

static bool prepare(struct store_cursor *cursor) {
    struct store_reader *reader = cursor->reader;
    for (struct kept_statement *kept = reader->kept; kept < reader->kept + STATEMENTS_KEPT;
         kept++) {
        if (kept->statement && kept->clauses == cursor->clauses && kept->table == cursor->table) {
            cursor->statement = MOVE(kept->statement);
            return true;
        }
    }
    return check(reader, table_prepare_select(&tables[cursor->table], reader->db, cursor->clauses,
                                              &cursor->statement));
}

/* The clauses may use ?1 to ?3 for the integers. */
static struct store_cursor select_rows(struct store_reader *reader, enum table_id table,
                                       const char *clauses, int64_t first, int64_t second,
                                       int64_t third) {
    struct store_cursor cursor = {.reader = reader, .table = table, .clauses = clauses};
    const int64_t values[] = {first, second, third};
    if (store_reader_failure(reader) || !prepare(&cursor))
        return cursor;
    const int count = sqlite3_bind_parameter_count(cursor.statement);
    for (int i = 0; i < (int)ARRAY_SIZE(values) && i < count; i++)
        check(reader, sqlite3_bind_int64(cursor.statement, i + 1, values[i]));
    return cursor;
}

static void bind_text(const struct store_cursor *cursor, int parameter, const char *text) {
    if (cursor->statement)
        check(cursor->reader,
              sqlite3_bind_text(cursor->statement, parameter, text, -1, SQLITE_STATIC));
}

struct store_cursor store_select_job(struct store_reader *reader, job_id_t job) {
    return select_rows(reader, TABLE_JOBS, "WHERE id = ?1", job, 0, 0);
}

struct store_cursor store_select_job_up_to(struct store_reader *reader, job_id_t id) {
    return select_rows(reader, TABLE_JOBS, "WHERE id <= ?1 ORDER BY id DESC LIMIT 1", id, 0, 0);
}

/* The index alone answers each half. */
#define IDS_WHERE(index, condition)                                                                \
    "SELECT * FROM (SELECT id FROM jobs INDEXED BY " index " WHERE " condition                     \
    " AND id >= ?1 ORDER BY id LIMIT ?3)"
#define IDS_BY(index, match)                                                                       \
    IDS_WHERE(index, match " AND ended IS NULL")                                                   \
    " UNION ALL " IDS_WHERE(index, match " AND ended >= ?2") " ORDER BY 1 LIMIT ?3"

size_t store_find_jobs(struct store_reader *reader, const struct job_search *search,
                       job_id_t *ret_ids, size_t max_ids) {
    const char *sql = search->name   ? IDS_BY("jobs_by_name", "name = ?4")
                      : search->user ? IDS_BY("jobs_by_user", "user = ?4")
                                     : IDS_BY("jobs_by_end", "?4 IS NULL");
    const char *key = search->name ? search->name : search->user;
    sqlite3_stmt *statement = NULL;
    size_t count = 0;
    if (!store_reader_failure(reader) &&
        check(reader, sqlite3_prepare_v2(reader->db, sql, -1, &statement, NULL)) &&
        check(reader, sqlite3_bind_int64(statement, 1, search->first_id)) &&
        check(reader, sqlite3_bind_int64(statement, 2, search->ended_since)) &&
        check(reader, sqlite3_bind_int64(statement, 3, (int64_t)max_ids)) &&
        check(reader, sqlite3_bind_text(statement, 4, key, -1, SQLITE_STATIC))) {
        int code;
        while ((code = sqlite3_step(statement)) == SQLITE_ROW)
            ret_ids[count++] = sqlite3_column_int64(statement, 0);
        check(reader, code == SQLITE_DONE ? SQLITE_OK : code);
    }
    sqlite3_finalize(statement);
    return count;
}

/* `update --queue` moves a job but not its earlier attempts, so the filter looks at both. */
#define JOB_FILTER_CLAUSES(attempts)                                                               \
    " AND id >= ?1 AND (?4 IS NULL OR user = ?4) AND (?6 IS NULL OR state = ?6)"                   \
    " AND (?7 IS NULL OR " SQL_JOB_IS_FOUND ")"                                                    \
    " AND (?5 IS NULL OR (" SQL_IN_QUEUE " AND (ended NOT NULL OR n_waiting + n_held > 0))"        \
    " OR EXISTS (SELECT 1 FROM " attempts " AND " SQL_IN_QUEUE ")) ORDER BY id"

struct store_cursor store_select_jobs(struct store_reader *reader,
                                      const struct job_filter *filter) {
    static const char all[] =
        "WHERE coalesce(ended >= ?2, 1)" JOB_FILTER_CLAUSES("attempts WHERE job = id");
    static const char unfinished[] =
        "INDEXED BY jobs_by_end WHERE ended IS NULL" JOB_FILTER_CLAUSES(
            "attempts INDEXED BY attempts_running WHERE job = id AND ended IS NULL");
    const char *clauses = filter->with_ended ? all : unfinished;
    const struct store_cursor cursor =
        select_rows(reader, TABLE_JOBS, clauses, filter->first_id, filter->ended_since, 0);
    bind_text(&cursor, 4, filter->user);
    bind_text(&cursor, 5, filter->queue);
    bind_text(&cursor, 6, filter->state);
    bind_text(&cursor, 7, filter->search);
    return cursor;
}

struct store_cursor store_select_stranded_jobs(struct store_reader *reader, job_id_t job) {
    return select_rows(reader, TABLE_JOBS,
                       "WHERE id != ?1 AND id IN (WITH RECURSIVE chain (link) AS (VALUES (?1) UNION"
                       " SELECT id FROM jobs JOIN chain ON cancelled_for = link)"
                       " SELECT link FROM chain) ORDER BY id",
                       job, 0, 0);
}

struct store_cursor store_select_launch(struct store_reader *reader, job_id_t job) {
    return select_rows(reader, TABLE_LAUNCHES, "WHERE job = ?1", job, 0, 0);
}

struct store_cursor store_select_tasks(struct store_reader *reader, job_id_t job,
                                       int64_t first_task, int64_t last_task) {
    return select_rows(reader, TABLE_TASKS,
                       "WHERE job = ?1 AND task BETWEEN ?2 AND ?3 ORDER BY task", job, first_task,
                       last_task);
}

struct store_cursor store_select_attempts(struct store_reader *reader, job_id_t job,
                                          int64_t first_task, int64_t last_task) {
    return select_rows(reader, TABLE_ATTEMPTS,
                       "WHERE job = ?1 AND task BETWEEN ?2 AND ?3 ORDER BY task, attempt", job,
                       first_task, last_task);
}

struct store_cursor store_select_setting(struct store_reader *reader, const char *name) {
    const struct store_cursor cursor =
        select_rows(reader, TABLE_SETTINGS, "WHERE name = ?4", 0, 0, 0);
    bind_text(&cursor, 4, name);
    return cursor;
}

struct store_cursor store_select_outside_use(struct store_reader *reader, usec_t ended_after) {
    return select_rows(reader, TABLE_OUTSIDE_USE, "WHERE ended > ?1", ended_after, 0, 0);
}

struct store_cursor store_select_all(struct store_reader *reader, enum table_id table) {
    return select_rows(reader, table, "", 0, 0, 0);
}

int64_t store_count_user_bytes(struct store_reader *reader, int64_t uid, const char *name,
                               int attempt_bytes) {
    /* Only a job from an earlier release has no weight, and makes this read its launch. */
    static const char sql[] =
        "SELECT sum(coalesce(weight_kib * 1024, (SELECT length(CAST(description || environment ||"
        " coalesce(script, '') AS BLOB)) FROM launches WHERE job = id), 0)"
        " + ?3 * (n_waiting + n_held + (SELECT count(*) FROM attempts WHERE job = id)))"
        " FROM jobs WHERE coalesce(user = ?2, uid = ?1)";
    sqlite3_stmt *statement = NULL;
    int64_t bytes = 0;
    if (!store_reader_failure(reader) &&
        check(reader, sqlite3_prepare_v2(reader->db, sql, -1, &statement, NULL)) &&
        check(reader, sqlite3_bind_int64(statement, 1, uid)) &&
        check(reader, sqlite3_bind_text(statement, 2, name, -1, SQLITE_STATIC)) &&
        check(reader, sqlite3_bind_int(statement, 3, attempt_bytes))) {
        const int code = sqlite3_step(statement);
        if (check(reader, code == SQLITE_ROW ? SQLITE_OK : code))
            bytes = sqlite3_column_int64(statement, 0);
    }
    sqlite3_finalize(statement);
    return bytes;
}

struct store_cursor store_select_newest_job(struct store_reader *reader) {
    return select_rows(reader, TABLE_JOBS, "ORDER BY id DESC LIMIT 1", 0, 0, 0);
}

job_id_t store_newest_id(struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_newest_job(reader);
    struct job_row row;
    return store_next(&cursor, &row) ? MAX(row.id, row.last_id) : 0;
}

struct store_cursor store_select_named_requests(struct store_reader *reader) {
    return select_rows(reader, TABLE_JOBS,
                       "WHERE ended IS NULL AND named_resources NOT NULL GROUP BY named_resources",
                       0, 0, 0);
}

struct store_cursor store_select_tasks_of_unfinished_jobs(struct store_reader *reader) {
    /* IN would first copy every id into a temporary table. */
    return select_rows(
        reader, TABLE_TASKS,
        "JOIN (SELECT id FROM jobs WHERE ended IS NULL) ON job = id ORDER BY id, task", 0, 0, 0);
}

struct store_cursor store_select_running_attempts(struct store_reader *reader) {
    return select_rows(reader, TABLE_ATTEMPTS, "INDEXED BY attempts_running WHERE ended IS NULL", 0,
                       0, 0);
}

struct store_cursor store_select_claims(struct store_reader *reader) {
    return select_rows(reader, TABLE_CLAIMS, "ORDER BY job, task", 0, 0, 0);
}

struct store_cursor store_select_launches_of_dependents(struct store_reader *reader) {
    return select_rows(reader, TABLE_LAUNCHES,
                       "JOIN (SELECT id FROM jobs WHERE ended IS NULL AND n_unmet_dependencies > 0)"
                       " ON job = id ORDER BY id",
                       0, 0, 0);
}

struct store_cursor store_select_tokens(struct store_reader *reader, int64_t n_before) {
    return select_rows(
        reader, TABLE_LAUNCHES,
        "WHERE job IN (SELECT id FROM jobs ORDER BY id DESC LIMIT ?1 + 1) AND token NOT NULL"
        " ORDER BY job",
        n_before, 0, 0);
}

#define LIVE_JOBS "(SELECT id FROM jobs WHERE ended IS NULL UNION SELECT max(id) FROM jobs)"

struct store_cursor store_select_live(struct store_reader *reader, enum table_id table) {
    static const char *const clauses[TABLE_COUNT] = {
        [TABLE_JOBS] = "WHERE id IN " LIVE_JOBS,
        [TABLE_LAUNCHES] = "WHERE job IN " LIVE_JOBS,
        [TABLE_TASKS] = "WHERE job IN " LIVE_JOBS,
        [TABLE_ATTEMPTS] = "INDEXED BY attempts_running WHERE ended IS NULL",
        [TABLE_CLAIMS] = "",
        [TABLE_SETTINGS] = "",
        [TABLE_OUTSIDE_USE] = "WHERE 0", /* these two are all history */
        [TABLE_SAMPLES] = "WHERE 0",
    };
    return select_rows(reader, table, clauses[table], 0, 0, 0);
}
