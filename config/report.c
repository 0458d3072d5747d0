#include "config/reader.h"

#include "base/array.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    EXCERPT_LENGTH_MAX = 80
};

static bool comes_before(struct location a, struct location b) {
    return a.file != b.file ? a.file < b.file : a.line < b.line;
}

static char *compose(const struct reader *reader, struct location location, const char *cause) {
    const char *file = reader->files[location.file];
    AUTO_FREE char *line = location.line > 0 ? text_format("%s:%u: %s", file, location.line, cause)
                                             : text_format("%s: %s", file, cause);
    return line ? text_escape(line) : NULL;
}

__attribute__((format(printf, 4, 0))) static void
add_message(struct reader *reader, struct messages *messages, struct location location,
            const char *format, va_list arguments) {
    if (messages->count == CONFIG_MESSAGES_MAX) {
        messages->n_left_out++;
        return;
    }
    AUTO_FREE char *cause = reader->out_of_memory ? NULL : text_vformat(format, arguments);
    char *text = reader_allocated(reader, cause ? compose(reader, location, cause) : NULL);
    if (!text)
        return;

    size_t i = messages->count++;
    for (; i > 0 && comes_before(location, messages->items[i - 1].location); i--)
        messages->items[i] = messages->items[i - 1];
    messages->items[i] = (struct message){location, text};
}

void reader_error(struct reader *reader, struct location location, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_message(reader, &reader->errors, location, format, arguments);
    va_end(arguments);
}

void reader_warning(struct reader *reader, struct location location, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_message(reader, &reader->warnings, location, format, arguments);
    va_end(arguments);
}

static void move_messages(struct reader *reader, struct messages *messages, const char *noun,
                          char ***lines) {
    for (size_t i = 0; i < messages->count; i++) {
        /* A line of [defaults] can be at fault in the same way for many queues. */
        const char *text = messages->items[i].text;
        if (!strings_contain(*lines, text) && strings_append(lines, text) < 0)
            reader->out_of_memory = true;
        free(messages->items[i].text);
    }
    messages->count = 0;
    if (messages->n_left_out == 0)
        return;

    char cause[64];
    (void)snprintf(cause, sizeof(cause), "and %zu more %s", messages->n_left_out, noun);
    messages->n_left_out = 0;
    AUTO_FREE char *line = compose(reader, (struct location){0}, cause);
    if (!line || strings_append(lines, line) < 0)
        reader->out_of_memory = true;
}

void reader_report(struct reader *reader, struct config_report *ret_report) {
    move_messages(reader, &reader->errors, "errors", &ret_report->errors);
    move_messages(reader, &reader->warnings, "warnings", &ret_report->warnings);
}

void config_report_clear(struct config_report *report) {
    strings_free(report->errors);
    strings_free(report->warnings);
    *report = (struct config_report){0};
}

struct phrase suggest(const char *nearest, const char *otherwise) {
    struct phrase out;
    if (nearest)
        (void)snprintf(out.text, sizeof(out.text), "; did you mean '%s'?", nearest);
    else
        (void)snprintf(out.text, sizeof(out.text), "; %s", otherwise);
    return out;
}

struct phrase excerpt(const char *text) {
    struct phrase out;
    (void)snprintf(out.text, sizeof(out.text), "%.*s%s", EXCERPT_LENGTH_MAX, text,
                   strlen(text) > EXCERPT_LENGTH_MAX ? "..." : "");
    return out;
}
