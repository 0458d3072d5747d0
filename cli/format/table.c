#include "cli/format/table.h"

#include "base/array.h"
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
    /* libsmartcols takes over a KiB for a row, so it gets a long table in parts. */
    ROWS_AT_ONCE = 1000,
};

struct table_column {
    char *title;
    unsigned flags;
    size_t width;
    bool is_used;
    bool is_hidden;
};

/* Every row must be known before the first is printed, so they are kept small. */
struct table_row {
    struct table_row *next;
    const struct table_row *parent;
    struct libscols_line *line; /* while it is printed */
    const char *color;
    uint16_t color_column;
    char cells[]; /* escaped, each with its NUL */
};

struct table {
    struct table_row *first;
    struct table_row *last;
    size_t n_rows;
    bool is_tree;
    size_t cut_width; /* of the columns that may be cut */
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
    F(table, scols_table_new_line)                                                                 \
    F(table, scols_line_refer_data)                                                                \
    F(table, scols_line_get_cell)                                                                  \
    F(table, scols_table_enable_noheadings)                                                        \
    F(table, scols_print_table)
DEFINE_LIBRARY(library, SMARTCOLS_FUNCTIONS);

static void load_smartcols(void) {
    if (!library.scols_new_table &&
        !library_load("libsmartcols.so.1", library_functions, ARRAY_SIZE(library_functions)))
        exit(EXIT_FAILURE);
}

struct table *table_new(const struct column *columns, size_t n_columns) {
    load_smartcols();
    (void)output_has_unicode(); /* loads the locale, on which widths depend */
    struct table *table = must(calloc(1, sizeof(*table) + n_columns * sizeof(table->columns[0])));
    table->cut_width = SIZE_MAX;
    table->n_columns = n_columns;
    for (size_t i = 0; i < n_columns; i++)
        table->columns[i] = (struct table_column){.title = must(strdup(columns[i].title)),
                                                  .flags = columns[i].flags,
                                                  .width = strlen(columns[i].title)};
    return table;
}

void table_free(struct table *table) {
    if (!table)
        return;
    while (table->first) {
        struct table_row *row = table->first;
        table->first = row->next;
        free(row);
    }
    for (size_t i = 0; i < table->n_columns; i++)
        free(table->columns[i].title);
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

static size_t tree_indent(const struct table_row *parent) {
    size_t indent = 0;
    for (; parent; parent = parent->parent)
        indent += TREE_INDENT;
    return indent;
}

struct table_row *table_add(struct table *table, struct table_row *parent, const char *const *cells,
                            size_t n_cells) {
    AUTO(strings_free) char **texts = must(calloc(table->n_columns + 1, sizeof(char *)));
    size_t size = sizeof(struct table_row);
    for (size_t i = 0; i < table->n_columns; i++) {
        struct table_column *column = &table->columns[i];
        const char *cell = i < n_cells ? cells[i] : NULL;
        texts[i] = must(text_escape(cell ? cell : "-"));
        const size_t width =
            text_width(texts[i]) + (column->flags & COLUMN_TREE ? tree_indent(parent) : 0);
        column->width = MAX(column->width, width);
        column->is_used |= cell != NULL;
        size += strlen(texts[i]) + 1;
    }
    struct table_row *row = must(calloc(1, size));
    row->parent = parent;
    char *end = row->cells;
    for (size_t i = 0; i < table->n_columns; i++)
        end = stpcpy(end, texts[i]) + 1;
    *(table->last ? &table->last->next : &table->first) = row;
    table->last = row;
    table->n_rows++;
    table->is_tree |= parent != NULL;
    return row;
}

void table_color(struct table_row *row, size_t column, const char *color) {
    row->color = color;
    row->color_column = (uint16_t)column;
}

static size_t cut_width_of(const struct table_column *column, size_t limit) {
    return column->flags & COLUMN_TRUNCATE ? limit : SIZE_MAX;
}

/* The table's width if every column that may be cut is at most `limit` wide. */
static size_t total_width(const struct table *table, size_t limit) {
    size_t total = 0;
    for (size_t i = 0; i < table->n_columns; i++) {
        const struct table_column *column = &table->columns[i];
        if (!column->is_hidden)
            total += (total > 0 ? COLUMN_GAP : 0) + MIN(column->width, cut_width_of(column, limit));
    }
    return total;
}

static char *cut_text(const char *text, size_t limit) {
    if (limit == SIZE_MAX || text_width(text) <= limit)
        return must(strdup(text));
    const char *end = text;
    const char *next = text;
    for (size_t width = 0; (width += take_character_width(&next)) < limit;)
        end = next;
    return must(text_format("%.*s%s", (int)(end - text), text, output_has_unicode() ? "…" : "~"));
}

/* Only the widest columns are cut, and visibly. Left to itself, libsmartcols takes the same from
 * each, with no mark, so that one long name turns "default" into "defau". */
static void fit(struct table *table, size_t width) {
    for (size_t i = table->n_columns; i > 0 && total_width(table, TRUNCATED_WIDTH_MIN) > width; i--)
        if (table->columns[i - 1].flags & COLUMN_EXTRA)
            table->columns[i - 1].is_hidden = true;
    size_t limit = width;
    while (limit > TRUNCATED_WIDTH_LAST_RESORT && total_width(table, limit) > width)
        limit--;
    table->cut_width = limit;
}

static struct libscols_table *part_new(const struct table *table) {
    struct libscols_table *part = must(library.scols_new_table());
    (void)library.scols_table_enable_ascii(part, !output_has_unicode());
    (void)library.scols_table_enable_colors(part, output_has_color());
    (void)library.scols_table_set_termforce(part, SCOLS_TERMFORCE_NEVER);
    (void)library.scols_table_enable_noencoding(part, true);
    (void)library.scols_table_set_column_separator(part, "  ");
    for (size_t i = 0; i < table->n_columns; i++) {
        const struct table_column *column = &table->columns[i];
        const int flags = (column->flags & COLUMN_RIGHT ? SCOLS_FL_RIGHT : 0) |
                          (column->flags & COLUMN_TREE ? SCOLS_FL_TREE : 0);
        AUTO_FREE char *title = cut_text(column->title, cut_width_of(column, table->cut_width));
        struct libscols_column *added = must(library.scols_table_new_column(
            part, title, 0, column->is_hidden ? SCOLS_FL_HIDDEN : flags));
        (void)library.scols_cell_set_color(library.scols_column_get_header(added), "bold");
    }
    return part;
}

static bool is_last_shown(const struct table *table, size_t position) {
    while (++position < table->n_columns)
        if (!table->columns[position].is_hidden)
            return false;
    return true;
}

/* libsmartcols fits each part's columns to its own cells, so one of its rows is made this wide. */
static char *widen_text(const struct table *table, size_t position, const char *text) {
    const struct table_column *column = &table->columns[position];
    const size_t width = MIN(column->width, cut_width_of(column, table->cut_width));
    const int n_spaces = (int)(width - text_width(text));
    if (column->flags & COLUMN_RIGHT)
        return must(text_format("%*s%s", n_spaces, "", text));
    return must(text_format("%s%*s", text, is_last_shown(table, position) ? 0 : n_spaces, ""));
}

static void part_add(struct libscols_table *part, const struct table *table, struct table_row *row,
                     bool is_widened) {
    row->line = must(library.scols_table_new_line(part, row->parent ? row->parent->line : NULL));
    const char *text = row->cells;
    for (size_t i = 0; i < table->n_columns; i++, text += strlen(text) + 1) {
        AUTO_FREE char *cut = cut_text(text, cut_width_of(&table->columns[i], table->cut_width));
        (void)library.scols_line_refer_data(row->line, i,
                                            is_widened ? widen_text(table, i, cut) : MOVE(cut));
    }
    if (row->color)
        (void)library.scols_cell_set_color(
            library.scols_line_get_cell(row->line, row->color_column), row->color);
}

void table_print(struct table *table) {
    for (size_t i = 0; i < table->n_columns; i++)
        if ((table->columns[i].flags & COLUMN_IF_USED) && !table->columns[i].is_used)
            table->columns[i].is_hidden = true;
    const int width = terminal_width(STDOUT_FILENO);
    if (width > 0)
        fit(table, (size_t)width);
    const bool is_whole = table->is_tree || table->n_rows <= ROWS_AT_ONCE;
    struct table_row *row = table->first;
    do {
        struct libscols_table *part = part_new(table);
        (void)library.scols_table_enable_noheadings(part, row != table->first);
        for (size_t i = 0; row && (is_whole || i < ROWS_AT_ONCE); i++, row = row->next)
            part_add(part, table, row, !is_whole && i == 0);
        if (library.scols_print_table(part) == -ENOMEM)
            (void)must(NULL);
        library.scols_unref_table(part);
    } while (row);
}

void table_print_or(struct table *table, const char *if_empty) {
    if (table->n_rows == 0 && isatty(STDOUT_FILENO))
        print_line("%s", if_empty);
    else
        table_print(table);
}
