#include "base/text.h"
#include "cli/slurm/report/layout.h"

#include <ctype.h>

enum {
    NAMED_WIDTH_DEFAULT = 20,
    WIDTH_MAX = 100000,
};

void layout_clear(struct layout *layout) {
    free(layout->columns);
    *layout = (struct layout){0};
}

static void add_column(struct layout *layout, struct column column) {
    layout->columns = must(reallocarray(layout->columns, layout->n_columns + 1, sizeof(column)));
    layout->columns[layout->n_columns++] = column;
}

static int take_width(const char **text) {
    int width = 0;
    for (; isdigit((unsigned char)**text); ++*text)
        width = MIN(width * 10 + (**text - '0'), WIDTH_MAX);
    return width;
}

static bool take(const char **text, char character) {
    const bool is_there = **text == character;
    *text += is_there;
    return is_there;
}

static const struct field *find_letter(const struct field *fields, char letter) {
    for (; letter && fields->name; fields++)
        if (fields->letter == letter)
            return fields;
    return NULL;
}

static const struct field *find_name(const struct field *fields, const char *name,
                                     bool may_abbreviate) {
    const struct field *first = NULL;
    for (; *name && fields->name; fields++) {
        if (strcasecmp(fields->name, name) == 0)
            return fields;
        if (may_abbreviate && !first && strncasecmp(fields->name, name, strlen(name)) == 0)
            first = fields;
    }
    return first;
}

/* Up to the next field. */
static const char *take_literal(const char **text) {
    char *const literal = scratch_format("%s", *text);
    char *end = literal;
    while (**text && (**text != '%' || (*text)[1] == '%')) {
        *end++ = **text;
        *text += **text == '%' ? 2 : 1;
    }
    *end = '\0';
    return literal;
}

const char *layout_parse_letters(struct layout *layout, const struct field *fields,
                                 const char *format) {
    if (strcasecmp(format, "%all") == 0) {
        for (; fields->name; fields++)
            if (fields->letter)
                add_column(layout, (struct column){.field = fields});
        layout_delimit(layout, "|", false);
        return NULL;
    }
    layout->prefix = take_literal(&format);
    while (take(&format, '%')) {
        struct column column = {.is_right = take(&format, '.')};
        /* Scripts write %-10j as in printf(), and the left is the default. */
        (void)take(&format, '-');
        column.fits_rows = take(&format, '#');
        column.width = take_width(&format);
        column.field = find_letter(fields, *format);
        if (!column.field)
            return scratch_format("%.1s", format);
        format++;
        column.suffix = take_literal(&format);
        add_column(layout, column);
    }
    return NULL;
}

const char *layout_parse_names(struct layout *layout, const struct field *fields,
                               const char *format) {
    if (strcasecmp(format, "all") == 0)
        return layout_parse_letters(layout, fields, "%all");
    for (char *rest = scratch_format("%s", format), *item; (item = strsep(&rest, ","));) {
        const char *name = strsep(&item, ":");
        if (!*name && !item)
            continue;
        struct column column = {.field = find_name(fields, name, false), .suffix = item};
        if (!column.field)
            return name;
        column.is_right = item && take(&column.suffix, '.');
        column.width = item ? take_width(&column.suffix) : NAMED_WIDTH_DEFAULT;
        add_column(layout, column);
    }
    return NULL;
}

static void add_listed(struct layout *layout, const struct field *field, const char *width) {
    struct column column = {
        .field = field, .width = abs(field->width), .is_right = field->width > 0, .suffix = " "};
    const bool is_left = width && take(&width, '-');
    const int given = width ? take_width(&width) : 0;
    if (given > 0) {
        column.width = given;
        column.is_right = !is_left;
    }
    add_column(layout, column);
}

const char *layout_parse_list(struct layout *layout, const struct field *fields,
                              const char *format) {
    layout->is_ruled = true;
    for (char *rest = scratch_format("%s", format), *item; (item = strsep(&rest, ", "));) {
        const char *name = strsep(&item, "%");
        const struct field *field = find_name(fields, name, true);
        if (strcasecmp(name, "all") == 0)
            for (field = fields; field->name; field++)
                add_listed(layout, field, item);
        else if (field)
            add_listed(layout, field, item);
        else if (*name || item)
            return name;
    }
    return NULL;
}

const char *layout_parse_order(struct layout *order, const struct field *fields, const char *text) {
    for (char *rest = scratch_format("%s", text), *item; (item = strsep(&rest, ","));) {
        const char *name = item + strspn(item, "+-#");
        const struct field *field = find_name(fields, name, false);
        if (field) {
            add_column(order, (struct column){.field = field, .descends = *item == '-'});
            continue;
        }
        for (const char *letter = name; *letter; letter++) {
            if (strchr("+-#", *letter))
                continue;
            if (!(field = find_letter(fields, *letter)))
                return item;
            add_column(order, (struct column){.field = field,
                                              .descends = letter > item && letter[-1] == '-'});
        }
    }
    return NULL;
}

void layout_delimit(struct layout *layout, const char *delimiter, bool also_at_end) {
    layout->is_ruled = false;
    for (size_t i = 0; i < layout->n_columns; i++) {
        layout->columns[i].width = 0;
        layout->columns[i].suffix = also_at_end || i + 1 < layout->n_columns ? delimiter : NULL;
    }
    layout->delimiter = delimiter;
}
