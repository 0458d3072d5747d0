#include "cli/format/table.h"

#include "base/text.h"
#include "cli/format/library.h"
#include "cli/format/output.h"

#include <libsmartcols.h>
#include <wchar.h>

enum {
    COLUMN_GAP = 2,
    TREE_INDENT = 2,
    /* Other columns are left out before one is cut shorter than this. */
    TRUNCATED_WIDTH_MIN = 16,
    TRUNCATED_WIDTH_LAST_RESORT = 6,
};

struct table_column {
    struct libscols_column *smartcols;
    unsigned flags;
    size_t width;
    bool is_used;
};

struct table {
    struct libscols_table *smartcols;
    size_t n_columns;
    struct table_column columns[];
};

#define SMARTCOLS_FUNCTIONS(F, table)                                                              \
    F(table, scols_new_table)                                                                      \
    F(table, scols_table_enable_ascii)                                                             \
    F(table, scols_table_enable_colors)                                                            \
    F(table, scols_table_set_termforce)                                                            \
    F(table, scols_table_enable_noencoding)                                                        \
    F(table, scols_table_set_column_separator)                                                     \
    F(table, scols_table_new_column)                                                               \
    F(table, scols_cell_set_color)                                                                 \
    F(table, scols_column_get_header)                                                              \
    F(table, scols_unref_table)                                                                    \
    F(table, scols_line_get_parent)                                                                \
    F(table, scols_table_new_line)                                                                 \
    F(table, scols_line_refer_data)                                                                \
    F(table, scols_line_get_cell)                                                                  \
    F(table, scols_column_set_flags)                                                               \
    F(table, scols_column_is_hidden)                                                               \
    F(table, scols_cell_get_data)                                                                  \
    F(table, scols_cell_refer_data)                                                                \
    F(table, scols_new_iter)                                                                       \
    F(table, scols_table_next_line)                                                                \
    F(table, scols_free_iter)                                                                      \
    F(table, scols_print_table)                                                                    \
    F(table, scols_table_is_empty)
DEFINE_LIBRARY(library, SMARTCOLS_FUNCTIONS);

static void load_smartcols(void) {
    if (!library.scols_new_table &&
        !library_load("libsmartcols.so.1", library_functions, ARRAY_SIZE(library_functions)))
        exit(EXIT_FAILURE);
}

struct table *table_new(const struct column *columns, size_t n_columns) {
    load_smartcols();
    struct table *table = must(calloc(1, sizeof(*table) + n_columns * sizeof(table->columns[0])));
    table->n_columns = n_columns;
    table->smartcols = must(library.scols_new_table());
    (void)library.scols_table_enable_ascii(table->smartcols, !output_has_unicode());
    (void)library.scols_table_enable_colors(table->smartcols, output_has_color());
    (void)library.scols_table_set_termforce(table->smartcols, SCOLS_TERMFORCE_NEVER);
    (void)library.scols_table_enable_noencoding(table->smartcols, true);
    (void)library.scols_table_set_column_separator(table->smartcols, "  ");
    for (size_t i = 0; i < n_columns; i++) {
        const unsigned flags = columns[i].flags;
        const int smartcols_flags =
            (flags & COLUMN_RIGHT ? SCOLS_FL_RIGHT : 0) | (flags & COLUMN_TREE ? SCOLS_FL_TREE : 0);
        struct libscols_column *column = must(
            library.scols_table_new_column(table->smartcols, columns[i].title, 0, smartcols_flags));
        (void)library.scols_cell_set_color(library.scols_column_get_header(column), "bold");
        table->columns[i] = (struct table_column){column, flags, strlen(columns[i].title), false};
    }
    return table;
}

void table_free(struct table *table) {
    if (table)
        library.scols_unref_table(table->smartcols);
    free(table);
}

/* Returns the width of the next character, and advances `*text`. The text is escaped, and so is
 * valid UTF-8. */
static size_t take_character_width(const char **text) {
    uint32_t code_point;
    const size_t length = utf8_decode(*text, &code_point);
    *text += length;
    const int width = length > 1 ? wcwidth((wchar_t)code_point) : 1;
    return width < 0 ? 1 : (size_t)width;
}

static size_t text_width(const char *text) {
    size_t width = 0;
    while (*text)
        width += take_character_width(&text);
    return width;
}

static size_t tree_indent(struct libscols_line *row) {
    size_t indent = 0;
    while ((row = library.scols_line_get_parent(row)))
        indent += TREE_INDENT;
    return indent;
}

struct libscols_line *table_add(struct table *table, struct libscols_line *parent,
                                const char *const *cells, size_t n_cells) {
    struct libscols_line *row = must(library.scols_table_new_line(table->smartcols, parent));
    for (size_t i = 0; i < table->n_columns; i++) {
        struct table_column *column = &table->columns[i];
        const char *cell = i < n_cells ? cells[i] : NULL;
        char *text = must(text_escape(cell ? cell : "-"));
        const size_t width =
            text_width(text) + (column->flags & COLUMN_TREE ? tree_indent(row) : 0);
        column->width = MAX(column->width, width);
        column->is_used |= cell != NULL;
        (void)library.scols_line_refer_data(row, i, text);
    }
    return row;
}

void table_color(struct libscols_line *row, size_t column, const char *color) {
    if (color)
        (void)library.scols_cell_set_color(library.scols_line_get_cell(row, column), color);
}

static void hide(const struct table_column *column) {
    (void)library.scols_column_set_flags(column->smartcols, SCOLS_FL_HIDDEN);
}

/* The table's width if every column that may be cut is at most `limit` wide. */
static size_t total_width(const struct table *table, size_t limit) {
    size_t total = 0;
    for (size_t i = 0; i < table->n_columns; i++) {
        const struct table_column *column = &table->columns[i];
        const size_t width =
            column->flags & COLUMN_TRUNCATE ? MIN(column->width, limit) : column->width;
        if (!library.scols_column_is_hidden(column->smartcols))
            total += (total > 0 ? COLUMN_GAP : 0) + width;
    }
    return total;
}

static void cut_cell(struct libscols_cell *cell, size_t limit) {
    const char *text = library.scols_cell_get_data(cell);
    if (text_width(text) <= limit)
        return;
    const char *end = text;
    const char *next = text;
    for (size_t width = 0; (width += take_character_width(&next)) < limit;)
        end = next;
    (void)library.scols_cell_refer_data(cell, must(text_format("%.*s%s", (int)(end - text), text,
                                                               output_has_unicode() ? "…" : "~")));
}

static void cut_column(const struct table *table, size_t position, size_t limit) {
    cut_cell(library.scols_column_get_header(table->columns[position].smartcols), limit);
    struct libscols_iter *rows = must(library.scols_new_iter(SCOLS_ITER_FORWARD));
    for (struct libscols_line *row;
         library.scols_table_next_line(table->smartcols, rows, &row) == 0;)
        cut_cell(library.scols_line_get_cell(row, position), limit);
    library.scols_free_iter(rows);
}

/* Only the widest columns are cut, and visibly. Left to itself, libsmartcols takes the same from
 * each, with no mark, so that one long name turns "default" into "defau". */
static void fit(const struct table *table, size_t width) {
    for (size_t i = table->n_columns; i > 0 && total_width(table, TRUNCATED_WIDTH_MIN) > width; i--)
        if (table->columns[i - 1].flags & COLUMN_EXTRA)
            hide(&table->columns[i - 1]);
    size_t limit = width;
    while (limit > TRUNCATED_WIDTH_LAST_RESORT && total_width(table, limit) > width)
        limit--;
    for (size_t i = 0; i < table->n_columns; i++)
        if (table->columns[i].flags & COLUMN_TRUNCATE)
            cut_column(table, i, limit);
}

void table_print(struct table *table) {
    for (size_t i = 0; i < table->n_columns; i++)
        if ((table->columns[i].flags & COLUMN_IF_USED) && !table->columns[i].is_used)
            hide(&table->columns[i]);
    const int width = terminal_width(STDOUT_FILENO);
    if (width > 0)
        fit(table, (size_t)width);
    if (library.scols_print_table(table->smartcols) == -ENOMEM)
        (void)must(NULL);
}

void table_print_or(struct table *table, const char *if_empty) {
    if (library.scols_table_is_empty(table->smartcols) && isatty(STDOUT_FILENO))
        print_line("%s", if_empty);
    else
        table_print(table);
}
