#include "cli/slurm/report/layout.h"

#include "base/text.h"

#include <ctype.h>

struct cell read_member(const json_t *row, const struct field *field) {
    const json_t *value = json_member(row, field->key);
    return json_is_integer(value) ? cell_number(json_integer_value(value))
                                  : cell_text(value ? show_json(value) : NULL);
}

struct cell read_users_member(const json_t *row, const struct field *field) {
    return cell_users_text(member_text(row, field->key));
}

struct cell read_moment_member(const json_t *row, const struct field *field) {
    return cell_moment(member_number(row, field->key));
}

struct cell field_read(const struct field *field, const json_t *row) {
    struct cell cell = field->read ? field->read(row, field) : (struct cell){0};
    cell.text = or_else(cell.text, or_else(field->absent, ""));
    return cell;
}

static bool begins_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

static int count_characters(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += begins_character(*text);
    return count;
}

static int count_bytes(const char *text, int n_characters) {
    int n_bytes = 0;
    while (text[n_bytes] && (!begins_character(text[n_bytes]) || n_characters-- > 0))
        n_bytes++;
    return n_bytes;
}

static const char *title_of(const struct field *field) {
    return or_else(field->title, field->name);
}

/* Whether a program that reads this layout would split the text of a column at `character`. What
 * names and paths are made of is not taken for a delimiter, unless it was given as one. */
static bool is_delimiter(const struct layout *layout, const struct column *column, char character) {
    if (layout->delimiter)
        return character == layout->delimiter[strspn(layout->delimiter, " ")] ||
               (character == ' ' && !layout->delimiter[strspn(layout->delimiter, " ")]);
    if (character == ' ')
        return column->width == 0 && column + 1 < layout->columns + layout->n_columns &&
               column->suffix && *column->suffix && !column->suffix[strspn(column->suffix, " \t")];
    if (!ispunct((unsigned char)character) || strchr("_-./=\\", character))
        return false;
    for (size_t i = 0; i < layout->n_columns; i++)
        if (layout->columns[i].suffix && strchr(layout->columns[i].suffix, character))
            return true;
    return false;
}

/* Most text is, and copying it would be much of what a long listing costs. */
static bool is_plain(const struct layout *layout, const char *text) {
    const char *delimiter = or_else(layout->delimiter, "");
    while ((isalnum((unsigned char)*text) || *text == '_') && !strchr(delimiter, *text))
        text++;
    return !*text;
}

static const char *escape_cell(const struct layout *layout, const struct column *column,
                               struct cell cell) {
    if (is_plain(layout, cell.text))
        return cell.text;
    const char *text = scratch_keep(text_escape(cell.text));
    if (!cell.is_users)
        return text;
    char *const escaped = scratch_keep(malloc(strlen(text) * strlen("\\x7c") + 1));
    char *end = escaped;
    for (; *text; text++) {
        if (!is_delimiter(layout, column, *text)) {
            *end++ = *text;
            continue;
        }
        /* A whole character, so that what is left is still UTF-8. */
        do {
            const int length = sprintf(end, "\\x%02x", (unsigned char)*text);
            end = strchr(end, *text) ? stpcpy(end, "?") : end + length;
        } while (!begins_character(text[1]) && *++text);
    }
    *end = '\0';
    return escaped;
}

static void print_repeated(char character, int count, FILE *stream) {
    for (; count > 0; count--)
        (void)putc_unlocked(character, stream);
}

static void print_cell(const struct column *column, const char *text, bool marks_cut,
                       FILE *stream) {
    const int spare = column->width > 0 ? column->width - count_characters(text) : 0;
    if (column->is_right)
        print_repeated(' ', spare, stream);
    (void)fwrite_unlocked(
        text, 1, spare < 0 ? (size_t)count_bytes(text, column->width - marks_cut) : strlen(text),
        stream);
    print_repeated('+', spare < 0 && marks_cut, stream);
    if (!column->is_right)
        print_repeated(' ', spare, stream);
    (void)fputs_unlocked(or_else(column->suffix, ""), stream);
}

void layout_print_titles(const struct layout *layout, FILE *stream) {
    (void)fputs(or_else(layout->prefix, ""), stream);
    for (size_t i = 0; i < layout->n_columns; i++)
        print_cell(&layout->columns[i], title_of(layout->columns[i].field), false, stream);
    (void)fputc('\n', stream);
    if (!layout->is_ruled)
        return;
    for (size_t i = 0; i < layout->n_columns; i++) {
        print_repeated('-', layout->columns[i].width, stream);
        (void)fputc(' ', stream);
    }
    (void)fputc('\n', stream);
}

void layout_print_row(const struct layout *layout, const json_t *row, FILE *stream) {
    const size_t mark = scratch_mark();
    (void)fputs(or_else(layout->prefix, ""), stream);
    for (size_t i = 0; i < layout->n_columns; i++) {
        const struct column *column = &layout->columns[i];
        print_cell(column, escape_cell(layout, column, field_read(column->field, row)),
                   layout->is_ruled, stream);
    }
    (void)fputc('\n', stream);
    scratch_release(mark);
}

void layout_fit(struct layout *layout, const json_t *rows) {
    for (size_t i = 0; i < layout->n_columns; i++) {
        struct column *column = &layout->columns[i];
        if (!column->fits_rows)
            continue;
        column->width = MAX(column->width, count_characters(title_of(column->field)));
        for (size_t k = 0; k < json_array_size(rows); k++) {
            const int width =
                count_characters(field_read(column->field, json_array_get(rows, k)).text);
            column->width = MAX(column->width, width);
        }
    }
}

struct sorted_row {
    json_t *row;
    const struct layout *order;
    const struct cell *keys; /* in one array for all rows, so their addresses settle a tie */
};

static int compare_rows(const void *first, const void *second) {
    const struct sorted_row *a = first;
    const struct sorted_row *b = second;
    for (size_t i = 0; i < a->order->n_columns; i++) {
        int order = COMPARE(a->keys[i].rank, b->keys[i].rank);
        if (order == 0)
            order = strverscmp(a->keys[i].text, b->keys[i].text);
        if (order != 0)
            return a->order->columns[i].descends ? -order : order;
    }
    return COMPARE(a->keys, b->keys);
}

void layout_sort(const struct layout *order, json_t *rows) {
    const size_t count = json_array_size(rows);
    if (count == 0 || order->n_columns == 0)
        return;
    const size_t mark = scratch_mark();
    AUTO_FREE struct sorted_row *sorted = must(calloc(count, sizeof(*sorted)));
    AUTO_FREE struct cell *keys = must(calloc(count * order->n_columns, sizeof(*keys)));
    for (size_t i = 0; i < count; i++) {
        struct cell *own = &keys[i * order->n_columns];
        sorted[i] = (struct sorted_row){json_incref(json_array_get(rows, i)), order, own};
        for (size_t k = 0; k < order->n_columns; k++)
            own[k] = field_read(order->columns[k].field, sorted[i].row);
    }
    qsort(sorted, count, sizeof(*sorted), compare_rows);
    for (size_t i = 0; i < count; i++)
        (void)json_array_set_new(rows, i, sorted[i].row);
    scratch_release(mark);
}
