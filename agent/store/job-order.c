/* An index for each order would slow every write. So this reads the jobs once, in the direction in
 * which the first ones tend to come, and SQLite keeps only the best so far. */
#include "agent/store/job-order.h"

#include "agent/store/private.h"

const char *const job_order_names[JOB_ORDER_COUNT] = {
    [JOB_ORDER_ID] = "id",       [JOB_ORDER_NAME] = "name",   [JOB_ORDER_USER] = "user",
    [JOB_ORDER_QUEUE] = "queue", [JOB_ORDER_STATE] = "state", [JOB_ORDER_STARTED] = "started",
    [JOB_ORDER_ENDED] = "ended",
};

static const struct {
    const char *sql;
    bool rises_with_id;
} keys[JOB_ORDER_COUNT] = {
    [JOB_ORDER_ID] = {"id", true},
    [JOB_ORDER_NAME] = {"name COLLATE NOCASE", false},
    [JOB_ORDER_USER] = {"user", false},
    [JOB_ORDER_QUEUE] = {"queue", false},
    [JOB_ORDER_STATE] = {"state", false},
    [JOB_ORDER_STARTED] = {"coalesce(started, 9e18)", true},
    [JOB_ORDER_ENDED] = {"coalesce(ended, 9e18)", true},
};

static void append_matches(sqlite3_str *sql, const struct job_filter *filter) {
    sqlite3_str_appendall(sql, filter->with_ended
                                   ? " FROM jobs NOT INDEXED WHERE 1"
                                   : " FROM jobs INDEXED BY jobs_by_end WHERE ended IS NULL");
    if (filter->ended_since > 0)
        sqlite3_str_appendall(sql, " AND coalesce(ended >= ?2, 1)");
    if (filter->user)
        sqlite3_str_appendall(sql, " AND user = ?4");
    if (filter->state)
        sqlite3_str_appendall(sql, " AND state = ?6");
    if (filter->search)
        sqlite3_str_appendall(sql, " AND " SQL_JOB_IS_FOUND);
    if (filter->queue)
        sqlite3_str_appendall(
            sql, " AND CASE WHEN ended NOT NULL THEN " SQL_IN_QUEUE " ELSE " SQL_IN_QUEUE
                 " AND n_waiting + n_held > 0 OR id IN (SELECT job FROM attempts"
                 " INDEXED BY attempts_running WHERE ended IS NULL AND " SQL_IN_QUEUE ") END");
}

static int prepare(sqlite3 *db, const struct job_filter *filter, enum job_order order,
                   bool is_descending, sqlite3_stmt **ret_statement) {
    const char *direction = is_descending ? "DESC" : "ASC";
    sqlite3_str *sql = sqlite3_str_new(db);
    if (order == JOB_ORDER_ID) {
        sqlite3_str_appendall(sql, "SELECT id");
        append_matches(sql, filter);
        sqlite3_str_appendf(sql, " ORDER BY id %s LIMIT ?1", direction);
    } else {
        sqlite3_str_appendf(sql, "SELECT id FROM (SELECT id, %s AS key", keys[order].sql);
        append_matches(sql, filter);
        sqlite3_str_appendf(sql, " ORDER BY id %s LIMIT -1) ORDER BY key %s, id DESC LIMIT ?1",
                            keys[order].rises_with_id ? direction : "DESC", direction);
    }
    return sql_prepare(db, sql, ret_statement);
}

static int bind_filter(sqlite3_stmt *statement, const struct job_filter *filter, size_t max_ids) {
    const char *const texts[] = {filter->user, filter->queue, filter->state, filter->search};
    int code = sqlite3_bind_int64(statement, 1, (int64_t)max_ids);
    if (code == SQLITE_OK && filter->ended_since > 0)
        code = sqlite3_bind_int64(statement, 2, filter->ended_since);
    for (int i = 0; code == SQLITE_OK && i < (int)ARRAY_SIZE(texts); i++)
        if (texts[i])
            code = sqlite3_bind_text(statement, 4 + i, texts[i], -1, SQLITE_STATIC);
    return code;
}

size_t store_order_jobs(struct store_reader *reader, const struct job_filter *filter,
                        enum job_order order, bool is_descending, job_id_t *ret_ids,
                        size_t max_ids) {
    if (store_reader_failure(reader))
        return 0;
    sqlite3_stmt *statement = NULL;
    size_t count = 0;
    int code = prepare(store_reader_database(reader), filter, order, is_descending, &statement);
    if (code == SQLITE_OK)
        code = bind_filter(statement, filter, max_ids);
    if (code == SQLITE_OK)
        while ((code = sqlite3_step(statement)) == SQLITE_ROW)
            ret_ids[count++] = sqlite3_column_int64(statement, 0);
    store_reader_check(reader, code == SQLITE_DONE ? SQLITE_OK : code);
    sqlite3_finalize(statement);
    return count;
}
