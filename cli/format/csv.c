#include "cli/format/csv.h"

#include "base/text.h"
#include "cli/format/output.h"

/* A spreadsheet runs a field that begins like a formula, even in quotes, unless it has an
 * apostrophe before it. Some split at a semicolon too. */
static void put_text(const json_t *value) {
    AUTO_FREE char *bytes = must(json_to_bytes(value));
    AUTO_FREE char *text = must(text_escape(bytes));
    const char first = text[strspn(text, " ")];
    const bool needs_quotes = strpbrk(text, "\",;");
    (void)fputs(needs_quotes ? "\"" : "", stdout);
    (void)fputs(first && strchr("=+-@", first) ? "'" : "", stdout);
    for (const char *letter = text; *letter; letter++) {
        if (*letter == '"')
            putchar('"');
        putchar(*letter);
    }
    (void)fputs(needs_quotes ? "\"" : "", stdout);
}

static void put_value(const json_t *value) {
    if (json_is_string(value))
        put_text(value);
    else if (json_is_real(value))
        printf("%.6f", json_real_value(value));
    else if (value)
        (void)json_dumpf(value, stdout, JSON_ENCODE_ANY);
}

void csv_print_heading(const char *const *keys) {
    for (; *keys; keys++)
        printf("%s%c", *keys, keys[1] ? ',' : '\n');
}

void csv_print_row(const char *const *keys, const json_t *object) {
    for (; *keys; keys++) {
        put_value(json_member(object, *keys));
        putchar(keys[1] ? ',' : '\n');
    }
}
