/* Reading a million attempts takes over a second, so they are divided into spans, in the order in
 * which they are stored, and each full span keeps the sums of its ended attempts. A period takes
 * the sums of the spans that lie within it, and reads the attempts of those that cross its ends.
 *
 * A span reaches from its row's job and task to the next row's. Triggers clear its sums when one of
 * its attempts changes, and they are made again after the next pruning. Each node of a cluster
 * makes its own. */
#include "agent/store/usage.h"

#include "agent/store/attempt-sums.h"
#include "agent/store/private.h"

#include <stdio.h>

enum {
    /* Other writes wait while a span is summed, which takes about 25 ms. */
    SPAN_ATTEMPTS = 16384
};

#define AFTER_ALL_TASKS ((struct task_key){INT64_MAX, 0})

static void statement_finalize(sqlite3_stmt *statement) {
    sqlite3_finalize(statement);
}
DEFINE_AUTO(sqlite3_stmt *, statement_finalize);

/* The functions here return SQLite's codes. This one gives SQLITE_ROW or SQLITE_DONE if it went
 * well. `sql` has the range's ?1 to ?4. */
static int run_on_range(sqlite3 *db, const char *sql, const struct task_range *range,
                        sqlite3_stmt **ret_statement) {
    int code = sqlite3_prepare_v2(db, sql, -1, ret_statement, NULL);
    if (code == SQLITE_OK)
        code = task_range_bind(range, *ret_statement);
    return code == SQLITE_OK ? sqlite3_step(*ret_statement) : code;
}

static int64_t integer_or(sqlite3_stmt *row, int column, int64_t fallback) {
    return sqlite3_column_type(row, column) == SQLITE_NULL ? fallback
                                                           : sqlite3_column_int64(row, column);
}

static struct task_key key_of(sqlite3_stmt *row) {
    return (struct task_key){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1)};
}

/* Ends the range at the key that `sql` finds, if it finds one. */
static int shorten(sqlite3 *db, const char *sql, struct task_range *range) {
    AUTO(statement_finalize) sqlite3_stmt *row = NULL;
    const int code = run_on_range(db, sql, range, &row);
    if (code == SQLITE_ROW)
        range->end = key_of(row);
    return code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code;
}

static int find_span(sqlite3 *db, struct task_key first, struct task_range *ret_span) {
    *ret_span = (struct task_range){first, AFTER_ALL_TASKS};
    return shorten(db,
                   "SELECT job, task FROM spans WHERE (job, task) > (?1, ?2)"
                   " AND (job, task) < (?3, ?4) ORDER BY job, task LIMIT 1",
                   ret_span);
}

static bool is_last(const struct task_range *span) {
    return span->end.job == AFTER_ALL_TASKS.job;
}

/* ---- Making the sums ---- */

/* A task's attempts stay together, however many they are. */
static int split_if_full(sqlite3 *db, struct task_range *span) {
    char sql[256];
    (void)snprintf(sql, sizeof(sql),
                   "SELECT job, task FROM attempts WHERE (job, task) > (?1, ?2)"
                   " AND (job, task) < (?3, ?4) ORDER BY job, task LIMIT 1 OFFSET %d",
                   SPAN_ATTEMPTS);
    int code = shorten(db, sql, span);
    if (code != SQLITE_OK || is_last(span))
        return code;
    AUTO(statement_finalize) sqlite3_stmt *insert = NULL;
    code =
        run_on_range(db, "INSERT OR IGNORE INTO spans (job, task) VALUES (?3, ?4)", span, &insert);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

static int write_sums(sqlite3 *db, const struct task_range *span) {
    AUTO_JSON json_t *accounts = json_object();
    const struct usage_filter all = {.since = 0, .until = USEC_NEVER};
    int code = accounts ? attempt_sums_add_ended(db, span, &all, accounts) : SQLITE_NOMEM;
    AUTO_FREE char *text = code == SQLITE_OK ? json_dumps(accounts, JSON_COMPACT) : NULL;
    if (!text)
        return code == SQLITE_OK ? SQLITE_NOMEM : code;
    AUTO(statement_finalize) sqlite3_stmt *update = NULL;
    code = sqlite3_prepare_v2(db,
                              "UPDATE spans SET accounts = ?5, (first_started, last_ended) ="
                              " (SELECT min(started), max(max(started, ended)) FROM attempts"
                              " WHERE " SQL_IN_RANGE ") WHERE job = ?1 AND task = ?2",
                              -1, &update, NULL);
    if (code == SQLITE_OK)
        code = task_range_bind(span, update);
    if (code == SQLITE_OK)
        code = sqlite3_bind_text(update, 5, text, -1, SQLITE_STATIC);
    if (code == SQLITE_OK)
        code = sqlite3_step(update);
    /* One that pruning has emptied joins the span before it. */
    return code != SQLITE_DONE
               ? code
               : sqlite3_exec(db,
                              "DELETE FROM spans WHERE first_started IS NULL AND accounts NOT NULL"
                              " AND job > 0",
                              NULL, NULL, NULL);
}

/* It goes through the spans once, or one that running tasks keep changing would be summed without
 * end. The last span never has sums, so one is always found. */
int store_sum_next_span(struct store *store, bool *ret_more) {
    sqlite3 *db = store->db;
    struct task_range span = {store->next_span, AFTER_ALL_TASKS};
    int code = shorten(db,
                       "SELECT job, task FROM spans WHERE " SQL_IN_RANGE
                       " AND accounts IS NULL ORDER BY job, task LIMIT 1",
                       &span);
    if (code == SQLITE_OK)
        code = find_span(db, span.end, &span);
    if (code == SQLITE_OK)
        code = split_if_full(db, &span);
    *ret_more = code == SQLITE_OK && !is_last(&span);
    store->next_span = *ret_more ? span.end : (struct task_key){0, 0};
    return *ret_more ? write_sums(db, &span) : code;
}

/* ---- Summing a period ---- */

struct period_sums {
    sqlite3 *db;
    const struct usage_filter *filter;
    json_t *accounts;
    usec_t first_started; /* USEC_NEVER while there is none */
};

/* Leaves `ret_is_done` false if the span's attempts have to be read. */
static int add_stored_sums(struct period_sums *sums, const struct task_range *span,
                           bool *ret_is_done) {
    const struct usage_filter *filter = sums->filter;
    AUTO(statement_finalize) sqlite3_stmt *row = NULL;
    const int code =
        run_on_range(sums->db,
                     "SELECT CASE WHEN accounts NOT NULL THEN first_started ELSE (SELECT"
                     " min(started) FROM attempts WHERE " SQL_IN_RANGE ") END, last_ended, accounts"
                     " FROM spans WHERE job = ?1 AND task = ?2",
                     span, &row);
    if (code != SQLITE_ROW)
        return code;
    const usec_t first_started = integer_or(row, 0, USEC_NEVER);
    const usec_t last_ended = integer_or(row, 1, 0);
    sums->first_started = MIN(sums->first_started, first_started);
    if (sqlite3_column_type(row, 2) == SQLITE_NULL)
        return SQLITE_OK;
    *ret_is_done = last_ended < filter->since || first_started >= filter->until;
    if (*ret_is_done || first_started < filter->since || last_ended >= filter->until ||
        filter->state || filter->name_pattern)
        return SQLITE_OK;
    AUTO_JSON json_t *stored = json_loads((const char *)sqlite3_column_text(row, 2), 0, NULL);
    *ret_is_done = stored != NULL;
    return stored ? attempt_sums_merge(sums->accounts, stored, filter) : SQLITE_OK;
}

static int add_spans(struct period_sums *sums) {
    struct task_range span = {{0, 0}, {0, 0}};
    int code = SQLITE_OK;
    while (code == SQLITE_OK && !is_last(&span)) {
        bool is_done = false;
        code = find_span(sums->db, span.end, &span);
        if (code == SQLITE_OK)
            code = add_stored_sums(sums, &span, &is_done);
        if (code == SQLITE_OK && !is_done)
            code = attempt_sums_add_ended(sums->db, &span, sums->filter, sums->accounts);
    }
    return code;
}

int store_sum_usage(struct store_reader *reader, const struct usage_filter *filter,
                    json_t *accounts, usec_t *ret_first_started) {
    *ret_first_started = ROW_NULL;
    if (store_reader_failure(reader))
        return -EIO;
    AUTO_JSON json_t *by_owner = json_object();
    if (!by_owner)
        return -ENOMEM;
    struct period_sums sums = {store_reader_database(reader), filter, by_owner, USEC_NEVER};
    if (!store_reader_check(reader, add_spans(&sums)) ||
        !store_reader_check(reader, attempt_sums_add_running(sums.db, filter, by_owner)))
        return -EIO;
    if (sums.first_started != USEC_NEVER)
        *ret_first_started = sums.first_started;
    const char *key;
    json_t *account;
    json_object_foreach (by_owner, key, account)
        if (json_array_append(accounts, account) < 0)
            return -ENOMEM;
    return 0;
}
