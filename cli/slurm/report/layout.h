/* Format strings. A command has a table of fields, and a format makes a layout of columns from it.
 * A row is any JSON object that the fields can read. */
#pragma once

#include "cli/slurm/report/cell.h"

struct field;

typedef struct cell field_fn(const json_t *row, const struct field *field);

/* A table of these ends with one that has no name. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables read best */
struct field {
    const char *name;
    char letter;         /* or 0 */
    const char *title;   /* NULL if it is the name */
    int width;           /* where names make a list; negative for the left, as in printf() */
    field_fn *read;      /* NULL if it never has a value */
    const char *key;     /* for `read` */
    const char *members; /* of a TaskRow, that `read` needs; with commas */
    const char *absent;  /* what stands for no value, if not nothing */
    bool is_total;       /* over the things that share a row */
};

struct column {
    const struct field *field;
    int width; /* 0 for as much as it takes */
    bool is_right;
    bool fits_rows; /* see layout_fit() */
    bool descends;  /* in an order */
    const char *suffix;
};

struct layout {
    const char *prefix;
    struct column *columns;
    size_t n_columns;
    const char *delimiter; /* NULL, or the one that was asked for */
    bool is_ruled;         /* a line goes under the titles, and a + ends what was cut */
};

void layout_clear(struct layout *layout);
#define AUTO_LAYOUT __attribute__((cleanup(layout_clear)))

/* These add to the layout. They return NULL, or the field that the table lacks. */
/* "%.18i %j" */
const char *layout_parse_letters(struct layout *layout, const struct field *fields,
                                 const char *format);
/* "JobID:.18|,Name" */
const char *layout_parse_names(struct layout *layout, const struct field *fields,
                               const char *format);
/* "JobID%18,JobName", where a name may be abbreviated. It makes the layout ruled. */
const char *layout_parse_list(struct layout *layout, const struct field *fields,
                              const char *format);
/* "P,-t" */
const char *layout_parse_order(struct layout *order, const struct field *fields, const char *text);

/* No widths and no rule, but `delimiter` after each column, or only between them. */
void layout_delimit(struct layout *layout, const char *delimiter, bool also_at_end);
/* Widens the columns that were given as "%#P" to their longest values. */
void layout_fit(struct layout *layout, const json_t *rows);
/* Rows that compare equal keep their order. */
void layout_sort(const struct layout *order, json_t *rows);

struct cell field_read(const struct field *field, const json_t *row);

void layout_print_titles(const struct layout *layout, FILE *stream);
void layout_print_row(const struct layout *layout, const json_t *row, FILE *stream);

/* Fields that only show a member, by `key`. */
field_fn read_member, read_users_member, read_moment_member;
