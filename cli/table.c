#include "cli/table.h"

#include "base/text.h"
#include "cli/output.h"

#include <libsmartcols.h>

enum {
    COLUMN_GAP = 2,
    TREE_INDENT = 2,
    /* Other columns are left out before one is cut shorter than this. */
    TRUNCATED_WIDTH_MIN = 12,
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

struct table *table_new(const struct column *columns, size_t n_columns) {
    struct table *table = must(calloc(1, sizeof(*table) + n_columns * sizeof(table->columns[0])));
    table->n_columns = n_columns;
    table->smartcols = must(scols_new_table());
    (void)scols_table_enable_ascii(table->smartcols, !output_has_unicode());
    (void)scols_table_enable_colors(table->smartcols, output_has_color());
    (void)scols_table_enable_noencoding(table->smartcols, true);
    (void)scols_table_set_column_separator(table->smartcols, "  ");
    for (size_t i = 0; i < n_columns; i++) {
        const unsigned flags = columns[i].flags;
        const int smartcols_flags = (flags & COLUMN_RIGHT ? SCOLS_FL_RIGHT : 0) |
                                    (flags & COLUMN_TRUNCATE ? SCOLS_FL_TRUNC : 0) |
                                    (flags & COLUMN_TREE ? SCOLS_FL_TREE : 0);
        struct libscols_column *column =
            must(scols_table_new_column(table->smartcols, columns[i].title, 0, smartcols_flags));
        (void)scols_cell_set_color(scols_column_get_header(column), "bold");
        table->columns[i] = (struct table_column){column, flags, strlen(columns[i].title), false};
    }
    return table;
}

void table_free(struct table *table) {
    if (table)
        scols_unref_table(table->smartcols);
    free(table);
}

static size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

static size_t tree_indent(struct libscols_line *row) {
    size_t indent = 0;
    while ((row = scols_line_get_parent(row)))
        indent += TREE_INDENT;
    return indent;
}

struct libscols_line *table_add(struct table *table, struct libscols_line *parent,
                                const char *const *cells, size_t n_cells) {
    struct libscols_line *row = must(scols_table_new_line(table->smartcols, parent));
    for (size_t i = 0; i < table->n_columns; i++) {
        struct table_column *column = &table->columns[i];
        const char *cell = i < n_cells ? cells[i] : NULL;
        char *text = must(text_escape(cell ? cell : "-"));
        const size_t width =
            count_characters(text) + (column->flags & COLUMN_TREE ? tree_indent(row) : 0);
        column->width = MAX(column->width, width);
        column->is_used |= cell != NULL;
        (void)scols_line_refer_data(row, i, text);
    }
    return row;
}

void table_color(struct libscols_line *row, size_t column, const char *color) {
    if (color)
        (void)scols_cell_set_color(scols_line_get_cell(row, column), color);
}

static void hide(const struct table_column *column) {
    (void)scols_column_set_flags(column->smartcols, SCOLS_FL_HIDDEN);
}

static size_t narrowest_width(const struct table *table) {
    size_t total = 0;
    for (size_t i = 0; i < table->n_columns; i++) {
        const struct table_column *column = &table->columns[i];
        const size_t limit = column->flags & COLUMN_TRUNCATE ? TRUNCATED_WIDTH_MIN : SIZE_MAX;
        if (!scols_column_is_hidden(column->smartcols))
            total += (total > 0 ? COLUMN_GAP : 0) + MIN(column->width, limit);
    }
    return total;
}

static void fit(const struct table *table, size_t width) {
    for (size_t i = table->n_columns; i > 0 && narrowest_width(table) > width; i--)
        if (table->columns[i - 1].flags & COLUMN_EXTRA)
            hide(&table->columns[i - 1]);
    (void)scols_table_set_termforce(table->smartcols, SCOLS_TERMFORCE_ALWAYS);
    (void)scols_table_set_termwidth(table->smartcols, width);
}

void table_print(struct table *table) {
    for (size_t i = 0; i < table->n_columns; i++)
        if ((table->columns[i].flags & COLUMN_IF_USED) && !table->columns[i].is_used)
            hide(&table->columns[i]);
    const int width = terminal_width(STDOUT_FILENO);
    if (width > 0)
        fit(table, (size_t)width);
    if (scols_print_table(table->smartcols) == -ENOMEM)
        (void)must(NULL);
}

void table_print_or(struct table *table, const char *if_empty) {
    if (scols_table_is_empty(table->smartcols) && isatty(STDOUT_FILENO))
        print_line("%s", if_empty);
    else
        table_print(table);
}
