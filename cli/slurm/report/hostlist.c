#include "cli/slurm/report/hostlist.h"

#include "base/text.h"
#include "cli/slurm/report/cell.h"

#include <ctype.h>

enum {
    NAMES_MAX = 65536,
    NAME_BYTES_MAX = 255,
    DIGITS_MAX = 9,
};

/* A name that ends with a number. */
struct numbered {
    int prefix_length;
    int n_digits; /* 0 if it does not */
    long number;
};

static bool take_number(const char **text, long *ret_number) {
    const size_t n_digits = strspn(*text, "0123456789");
    *ret_number = strtol(*text, NULL, 10);
    *text += n_digits;
    return n_digits > 0 && n_digits <= DIGITS_MAX;
}

/* Adds `prefix` with each number of the ranges at `*text`, and moves past their bracket. */
static bool add_ranges(json_t *names, const char *prefix, const char **text) {
    do {
        const char *const start = ++*text;
        long first;
        if (!take_number(text, &first))
            return false;
        const int n_digits = (int)(*text - start);
        long last = first;
        if (**text == '-' && (++*text, !take_number(text, &last)))
            return false;
        if (last < first || (size_t)(last - first) + json_array_size(names) >= NAMES_MAX)
            return false;
        for (; first <= last; first++) {
            AUTO_FREE char *name = must(text_format("%s%0*ld", prefix, n_digits, first));
            (void)json_array_append_new(names, json_string_nocheck(name));
        }
    } while (**text == ',');
    return *(*text)++ == ']';
}

/* The names of the item at `*text`, or NULL. */
static json_t *take_item(const char **text) {
    AUTO_JSON json_t *names = json_pack("[s]", "");
    while (**text && !strchr(", \n", **text)) {
        const char *const literal = *text;
        const int length = (int)strcspn(literal, "[, \n");
        AUTO_JSON json_t *prefixes = MOVE(names);
        names = json_array();
        for (size_t i = 0; i < json_array_size(prefixes); i++) {
            AUTO_FREE char *prefix = must(text_format(
                "%s%.*s", json_string_value(json_array_get(prefixes, i)), length, literal));
            *text = literal + length;
            if (strlen(prefix) > NAME_BYTES_MAX || strchr(prefix, ']'))
                return NULL;
            if (**text != '[')
                (void)json_array_append_new(names, json_string_nocheck(prefix));
            else if (!add_ranges(names, prefix, text))
                return NULL;
        }
    }
    return MOVE(names);
}

json_t *hostlist_expand(const char *text) {
    for (const char *next = text; *next; next++)
        if (!isascii(*next))
            return NULL;
    AUTO_JSON json_t *names = json_array();
    while (*(text += strspn(text, ", \n"))) {
        AUTO_JSON json_t *item = take_item(&text);
        if (!item || json_array_size(names) + json_array_size(item) > NAMES_MAX)
            return NULL;
        (void)json_array_extend(names, item);
    }
    return MOVE(names);
}

static struct numbered split_name(const char *name) {
    const int length = (int)strlen(name);
    int n_digits = 0;
    while (n_digits < MIN(length, DIGITS_MAX) &&
           isdigit((unsigned char)name[length - n_digits - 1]))
        n_digits++;
    return (struct numbered){length - n_digits, n_digits,
                             strtol(name + length - n_digits, NULL, 10)};
}

static const char *name_at(const json_t *names, size_t position) {
    return or_else(json_string_value(json_array_get(names, position)), "");
}

static bool share_prefix(const char *a, const char *b) {
    const struct numbered first = split_name(a);
    const struct numbered second = split_name(b);
    return first.n_digits > 0 && second.n_digits > 0 &&
           first.prefix_length == second.prefix_length &&
           strncmp(a, b, (size_t)first.prefix_length) == 0;
}

/* The position after the names that count up from the one at `begin`, padded as it is. */
static size_t end_of_range(const json_t *names, size_t begin) {
    const char *name = name_at(names, begin);
    const struct numbered first = split_name(name);
    for (size_t end = begin + 1;; end++) {
        AUTO_FREE char *next =
            must(text_format("%.*s%0*ld", first.prefix_length, name, first.n_digits,
                             first.number + (long)(end - begin)));
        if (!text_equal(next, name_at(names, end)) || !share_prefix(name, next))
            return end;
    }
}

const char *hostlist_compress(const json_t *names) {
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    for (size_t i = 0; i < json_array_size(names);) {
        const char *name = name_at(names, i);
        const int length = split_name(name).prefix_length;
        (void)fputs(i > 0 ? "," : "", stream);
        if (!share_prefix(name, name_at(names, i + 1))) {
            (void)fputs(name_at(names, i++), stream);
            continue;
        }
        (void)fprintf(stream, "%.*s", length, name);
        for (char separator = '['; share_prefix(name, name_at(names, i)); separator = ',') {
            const size_t end = end_of_range(names, i);
            (void)fprintf(stream, "%c%s", separator, name_at(names, i) + length);
            if (end > i + 1)
                (void)fprintf(stream, "-%s", name_at(names, end - 1) + length);
            i = end;
        }
        (void)fputc(']', stream);
    }
    (void)fclose(stream);
    return scratch_keep(text);
}
