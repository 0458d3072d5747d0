#include "agent/store/samples.h"

#include "agent/store/private.h"

#define ON_AXIS " FROM samples WHERE step = ?1 AND ended >= ?2 AND started < ?3"

static int bind_axis(sqlite3_stmt *statement, const struct chart_axis *axis, usec_t until) {
    const usec_t values[] = {sample_steps[axis->sample_step].length, axis->start,
                             MIN(until, chart_axis_end(axis))};
    int code = SQLITE_OK;
    for (int i = 0; code == SQLITE_OK && i < (int)ARRAY_SIZE(values); i++)
        code = sqlite3_bind_int64(statement, i + 1, values[i]);
    return code;
}

int store_offer_sampled_queues(struct store_reader *reader, const struct chart_axis *axis,
                               struct chart *chart) {
    if (store_reader_failure(reader))
        return -EIO;
    sqlite3_stmt *statement = NULL;
    int code = sqlite3_prepare_v2(store_reader_database(reader), "SELECT DISTINCT queue" ON_AXIS,
                                  -1, &statement, NULL);
    if (code == SQLITE_OK)
        code = bind_axis(statement, axis, USEC_NEVER);
    while (code == SQLITE_OK && (code = sqlite3_step(statement)) == SQLITE_ROW) {
        const char *path = (const char *)sqlite3_column_text(statement, 0);
        code = path && chart_offer(chart, path) == 0 ? SQLITE_OK : SQLITE_NOMEM;
    }
    sqlite3_finalize(statement);
    return store_reader_check(reader, code == SQLITE_DONE ? SQLITE_OK : code) ? 0 : -EIO;
}

static bool is_summed(const struct column *column) {
    return column->offset >= offsetof(struct sample_row, seconds);
}

/* Gives the table's columns, and then the time that they stand for. The samples within a point make
 * one row, and one that lies across points stays by itself. */
static int prepare_sums(sqlite3 *db, sqlite3_stmt **ret_statement) {
    const struct table *table = &tables[TABLE_SAMPLES];
    sqlite3_str *sql = sqlite3_str_new(db);
    sqlite3_str_appendall(sql, "SELECT step, queue, min(started), max(ended)");
    for (size_t i = 0; i < table->n_columns; i++)
        if (is_summed(&table->columns[i]))
            sqlite3_str_appendf(sql, ", total(%s)", table->columns[i].name);
    sqlite3_str_appendall(sql, ", total(ended - started)" ON_AXIS " AND queue = ?4"
                               " GROUP BY started / ?5, max(ended - 1, started) / ?5");
    return sql_prepare(db, sql, ret_statement);
}

void store_sum_samples(struct store_reader *reader, const struct chart_axis *axis, const char *path,
                       usec_t started_before, struct chart *chart) {
    if (store_reader_failure(reader))
        return;
    const struct table *table = &tables[TABLE_SAMPLES];
    sqlite3_stmt *statement = NULL;
    int code = prepare_sums(store_reader_database(reader), &statement);
    if (code == SQLITE_OK)
        code = bind_axis(statement, axis, started_before);
    if (code == SQLITE_OK)
        code = sqlite3_bind_text(statement, 4, path, -1, SQLITE_STATIC);
    if (code == SQLITE_OK)
        code = sqlite3_bind_int64(statement, 5, axis->step);
    while (code == SQLITE_OK && (code = sqlite3_step(statement)) == SQLITE_ROW) {
        struct sample_row row;
        code = table_read(table, statement, &row);
        if (code != SQLITE_OK)
            break;
        const struct sample sample = sample_from_row(&row);
        chart_add(chart, path, &sample, sqlite3_column_int64(statement, (int)table->n_columns));
    }
    sqlite3_finalize(statement);
    store_reader_check(reader, code == SQLITE_DONE ? SQLITE_OK : code);
}
