/* Private to the store: which column is which member, and the SQL that follows from it. */
#pragma once

#include "agent/store/rows.h"

#include <sqlite3.h>

struct column {
    const char *name;
    size_t offset;
    bool is_text;
};

struct table {
    const char *name;
    const struct column *columns; /* the key comes first */
    size_t n_columns;
    size_t n_key_columns;
    size_t row_size;
};

extern const struct table tables[TABLE_COUNT];

static inline const char *column_text(const void *row, const struct column *column) {
    return *(const char *const *)(const void *)((const char *)row + column->offset);
}

static inline int64_t column_integer(const void *row, const struct column *column) {
    return *(const int64_t *)(const void *)((const char *)row + column->offset);
}

/* Frees the builder, and returns SQLite's code. */
int sql_prepare(sqlite3 *db, sqlite3_str *builder, sqlite3_stmt **ret_statement);

/* These return SQLite's codes. `clauses` follows "SELECT every column FROM the table". */
int table_prepare_put(const struct table *table, sqlite3 *db, sqlite3_stmt **ret_statement);
int table_prepare_delete(const struct table *table, sqlite3 *db, sqlite3_stmt **ret_statement);
int table_prepare_select(const struct table *table, sqlite3 *db, const char *clauses,
                         sqlite3_stmt **ret_statement);
/* Binds as many columns as the statement has parameters. The row must outlive the step. */
int table_bind(const struct table *table, sqlite3_stmt *statement, const void *row);
/* The row's text is borrowed until the next step. */
int table_read(const struct table *table, sqlite3_stmt *statement, void *ret_row);

size_t table_copy_size(const struct table *table, const void *row);
/* Copies the row, with its text behind it. */
void table_copy(const struct table *table, const void *row, void *destination);
