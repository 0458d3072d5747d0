/* Tables and trees on standard output. On a terminal they fit its width; in a pipe they have every
 * column at full length and no colour. Cells are escaped.
 *
 *     AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
 *     TABLE_ADD(table, NULL, name, format_size(bytes).text);
 *     table_print(table);
 */
#pragma once

#include "base/cleanup.h"
#include "base/macro.h"

enum column_flags {
    COLUMN_RIGHT = 1 << 0,    /* numbers */
    COLUMN_TRUNCATE = 1 << 1, /* may be cut short to fit */
    COLUMN_TREE = 1 << 2,     /* shows which row is whose parent */
    COLUMN_EXTRA = 1 << 3,    /* left out, last first, while the terminal is too narrow */
    COLUMN_IF_USED = 1 << 4,  /* left out if all of its cells are NULL */
};

struct column {
    const char *title;
    unsigned flags;
};

struct table;
struct table_row;

struct table *table_new(const struct column *columns, size_t n_columns);
void table_free(struct table *table);
DEFINE_AUTO(struct table *, table_free);

/* Copies the cells. One that is NULL or missing shows as "-". `parent` is NULL but in a tree. */
struct table_row *table_add(struct table *table, struct table_row *parent, const char *const *cells,
                            size_t n_cells);
#define TABLE_ADD(table, parent, ...)                                                              \
    table_add(table, parent, (const char *const[]){__VA_ARGS__},                                   \
              sizeof((const char *const[]){__VA_ARGS__}) / sizeof(const char *))

/* For one cell of a row. `color` is a literal such as "green", or NULL for none. */
void table_color(struct table_row *row, size_t column, const char *color);
void table_print(struct table *table);
/* The same, but a terminal gets `if_empty` in place of a table with no rows. */
void table_print_or(struct table *table, const char *if_empty);
