#include "cli/format/csv.h"

#include "base/text.h"
#include "cli/format/output.h"

/* A spreadsheet runs a field that begins like a formula, even in quotes, unless it has an
 * apostrophe before it. Some split at a semicolon too. */
static void put_text(FILE *stream, const json_t *value) {
    AUTO_FREE char *bytes = must(json_to_bytes(value));
    AUTO_FREE char *text = must(text_escape(bytes));
    const char first = text[strspn(text, " ")];
    const bool needs_quotes = strpbrk(text, "\",;");
    (void)fputs(needs_quotes ? "\"" : "", stream);
    (void)fputs(first && strchr("=+-@", first) ? "'" : "", stream);
    for (const char *letter = text; *letter; letter++) {
        if (*letter == '"')
            (void)fputc('"', stream);
        (void)fputc(*letter, stream);
    }
    (void)fputs(needs_quotes ? "\"" : "", stream);
}

static void put_value(FILE *stream, const json_t *value) {
    if (json_is_string(value))
        put_text(stream, value);
    else if (json_is_real(value))
        (void)fprintf(stream, "%.6f", json_real_value(value));
    else if (value)
        (void)json_dumpf(value, stream, JSON_ENCODE_ANY);
}

void csv_write_heading(FILE *stream, const char *const *keys) {
    for (; *keys; keys++)
        (void)fprintf(stream, "%s%c", *keys, keys[1] ? ',' : '\n');
}

void csv_write_row(FILE *stream, const char *const *keys, const json_t *object) {
    for (; *keys; keys++) {
        put_value(stream, json_member(object, *keys));
        (void)fputc(keys[1] ? ',' : '\n', stream);
    }
}
