#include "agent/store/transcript.h"

#include <assert.h>

#include "agent/store/private.h"
#include "base/json.h"
#include "base/text.h"

enum {
    FIRST_COLUMN = 2, /* after the verb and the table */
    COLUMNS_MAX = 64,
};

static int write_line(FILE *out, const json_t *line) {
    AUTO_FREE char *text = line ? json_dumps(line, JSON_COMPACT) : NULL;
    return text && fputs(text, out) != EOF && fputc('\n', out) != EOF ? 0 : -ENOMEM;
}

static json_t *column_json(const void *row, const struct column *column) {
    if (column->is_text)
        return json_from_bytes(column_text(row, column));
    const int64_t value = column_integer(row, column);
    return value == ROW_NULL ? json_null() : json_integer(value);
}

static int write_row(FILE *out, const char *verb, enum table_id id, const void *row) {
    const struct table *table = &tables[id];
    AUTO_JSON json_t *line = json_pack("[ss]", verb, table->name);
    for (size_t i = 0; i < table->n_columns; i++)
        if (json_array_append_new(line, column_json(row, &table->columns[i])) < 0)
            return -ENOMEM;
    return write_line(out, line);
}

static int write_rows(FILE *out, struct store_cursor selected) {
    AUTO(store_cursor_end) struct store_cursor cursor = selected;
    union any_row row;
    int r = 0;
    while (r == 0 && store_next(&cursor, &row))
        r = write_row(out, "put", cursor.table, &row);
    return r;
}

/* A retry brings a job back from the history, which another node's copy may lack. */
static int write_if_revived(FILE *out, const struct job_row *job, struct store_reader *reader) {
    if (job->ended != ROW_NULL)
        return 0;
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_job(reader, job->id);
    struct job_row stored;
    if (!store_next(&cursor, &stored) || stored.ended == ROW_NULL)
        return 0;
    const int r = write_rows(out, store_select_launch(reader, job->id));
    return r < 0 ? r : write_rows(out, store_select_tasks(reader, job->id, 0, INT64_MAX));
}

int transcript_write_batch(FILE *out, const struct store_batch *batch,
                           struct store_reader *reader) {
    int r = 0;
    LIST_FOREACH (struct store_change, change, &batch->changes, link)
        if (r == 0 && change->table == TABLE_JOBS)
            r = write_if_revived(out, (const void *)change->row, reader);
    LIST_FOREACH (struct store_change, change, &batch->changes, link)
        if (r == 0)
            r = write_row(out, change->kind == STORE_DELETE ? "delete" : "put", change->table,
                          change->row);
    if (r < 0 || batch->prune_before <= 0)
        return r;
    AUTO_JSON json_t *line = json_pack("[sI]", "prune", (json_int_t)batch->prune_before);
    return write_line(out, line);
}

int transcript_write_snapshot(FILE *out, struct store_reader *reader) {
    int r = 0;
    for (int table = 0; r == 0 && table < TABLE_COUNT; table++)
        r = write_rows(out, store_select_live(reader, table));
    return r;
}

int64_t transcript_count_columns(void) {
    int64_t count = 0;
    for (int table = 0; table < TABLE_COUNT; table++)
        count += (int64_t)tables[table].n_columns;
    return count;
}

static int find_table(const char *name) {
    for (int table = 0; table < TABLE_COUNT; table++)
        if (text_equal(tables[table].name, name))
            return table;
    return -ENOENT;
}

struct row_texts {
    char *text[COLUMNS_MAX];
};

static void row_texts_cleanup(struct row_texts *texts) {
    for (size_t i = 0; i < COLUMNS_MAX; i++)
        free(texts->text[i]);
}

/* These return SQLite's codes. */
static int read_column(const json_t *value, const struct column *column, void *row,
                       char **ret_text) {
    const bool is_null = !value || json_is_null(value);
    if (!is_null && !(column->is_text ? json_is_string(value) : json_is_integer(value)))
        return SQLITE_FORMAT;
    if (!column->is_text) {
        const int64_t integer = is_null ? ROW_NULL : json_integer_value(value);
        memcpy((char *)row + column->offset, &integer, sizeof(integer));
        return SQLITE_OK;
    }
    *ret_text = json_to_bytes(value);
    memcpy((char *)row + column->offset, ret_text, sizeof(*ret_text));
    return *ret_text || is_null ? SQLITE_OK : SQLITE_NOMEM;
}

static int apply_row(struct store *store, enum store_change_kind kind, const json_t *line) {
    const char *table = json_string_value(json_array_get(line, 1));
    if (!table)
        return SQLITE_FORMAT;
    const int id = find_table(table);
    if (id < 0)
        return SQLITE_OK;
    assert(tables[id].n_columns <= COLUMNS_MAX);
    AUTO(row_texts) struct row_texts texts = {0};
    union any_row row;
    int code = SQLITE_OK;
    for (size_t i = 0; code == SQLITE_OK && i < tables[id].n_columns; i++)
        code = read_column(json_array_get(line, FIRST_COLUMN + i), &tables[id].columns[i], &row,
                           &texts.text[i]);
    return code == SQLITE_OK ? store_write_row(store, kind, id, &row) : code;
}

static int apply_line(struct store_batch *batch, const char *text, size_t length) {
    errno = 0;
    AUTO_JSON json_t *line = json_loadb(text, length, 0, NULL);
    const char *verb = json_string_value(json_array_get(line, 0));
    if (!verb)
        return errno == ENOMEM ? SQLITE_NOMEM : SQLITE_FORMAT;
    if (text_equal(verb, "prune"))
        return store_prune(batch, json_integer_value(json_array_get(line, 1)));
    if (text_equal(verb, "delete"))
        return apply_row(batch->store, STORE_DELETE, line);
    return text_equal(verb, "put") ? apply_row(batch->store, STORE_PUT, line) : SQLITE_FORMAT;
}

int transcript_apply(struct store_batch *batch, const char *text, bool is_snapshot) {
    /* A job that was unfinished here and is not in the snapshot has ended. Its outcome is unknown,
     * so it is deleted. */
    static const char before_snapshot[] =
        "DELETE FROM tasks WHERE job IN (SELECT id FROM jobs WHERE ended IS NULL);"
        "DELETE FROM launches WHERE job IN (SELECT id FROM jobs WHERE ended IS NULL);"
        "DELETE FROM jobs WHERE ended IS NULL; DELETE FROM attempts WHERE ended IS NULL;"
        "DELETE FROM claims; DELETE FROM settings";
    static const char after_snapshot[] =
        "DELETE FROM attempts WHERE job NOT IN (SELECT id FROM jobs)";
    sqlite3 *db = batch->store->db;
    int code = is_snapshot ? sqlite3_exec(db, before_snapshot, NULL, NULL, NULL) : SQLITE_OK;
    while (code == SQLITE_OK && *text) {
        const size_t length = strcspn(text, "\n");
        code = apply_line(batch, text, length);
        text += length + (text[length] != '\0');
    }
    return code == SQLITE_OK && is_snapshot ? sqlite3_exec(db, after_snapshot, NULL, NULL, NULL)
                                            : code;
}
