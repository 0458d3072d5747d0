#include "cli/format/values.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/format/output.h"

#include <ctype.h>

enum {
    FIELD_COLUMN = 16,
};

static const char *keep(struct formatted formatted) {
    return scratch_format("%s", formatted.text);
}

bool member_equals(const json_t *object, const char *key, const char *text) {
    const char *value = json_member_text(object, key);
    return value && text_equal(value, text);
}

const char *show_json(const json_t *value) {
    if (json_is_string(value))
        return scratch_keep(json_to_bytes(value));
    if (json_is_integer(value))
        return scratch_format("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return json_is_real(value) ? keep(format_milli(json_to_milli(value))) : "";
}

const char *show_member(const json_t *object, const char *key) {
    return show_json(json_object_get(object, key));
}

const char *member_text(const json_t *object, const char *key) {
    return json_member(object, key) ? show_member(object, key) : NULL;
}

const char *member_size(const json_t *object, const char *key) {
    return json_member(object, key) ? show_size(member_number(object, key)) : NULL;
}

const char *member_seconds(const json_t *object, const char *key) {
    return json_member(object, key) ? show_seconds(member_number(object, key)) : NULL;
}

const char *member_moment(const json_t *object, const char *key) {
    const time_t moment = (time_t)member_integer(object, key);
    struct tm local;
    struct formatted out;
    if (!json_member(object, key) || !localtime_r(&moment, &local) ||
        strftime(out.text, sizeof(out.text), "%F %T", &local) == 0)
        return NULL;
    return keep(out);
}

static int64_t saturated(double value) {
    return value >= 0x1p63 ? INT64_MAX : (int64_t)MAX(value + 0.5, 0);
}

const char *show_size(double bytes) {
    return keep(format_size(saturated(bytes)));
}

const char *show_seconds(double seconds) {
    return keep(format_duration(saturated(seconds * USEC_PER_SEC)));
}

const char *show_percent(double percent) {
    return scratch_format("%s%%", format_milli(saturated(percent * 10) * (MILLI / 10)).text);
}

const char *show_count(int64_t count, const char *noun) {
    return scratch_format("%" PRIi64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *show_amount(const json_t *resources, const char *name) {
    const int resource = resource_find(&RESOURCE_NAMES_BUILTIN, name);
    return keep(format_amount(resource, json_to_amount(resource, json_member(resources, name))));
}

const char *list_with(const char *list, const char *item) {
    return list && item ? scratch_format("%s, %s", list, item) : or_else(list, item);
}

const char *show_resources(const json_t *resources) {
    const char *list = NULL;
    const char *name;
    const json_t *amount;
    json_object_foreach ((json_t *)resources, name, amount) {
        const char *cpus = json_to_milli(amount) == MILLI ? "CPU" : "CPUs";
        if (json_to_milli(amount) != 0)
            list = list_with(list, scratch_format("%s %s", show_amount(resources, name),
                                                  text_equal(name, "cpus") ? cpus : name));
    }
    return list;
}

const char *show_task_counts(const json_t *task_counts) {
    const char *list = NULL;
    for (int state = 0; state < JOB_STATE_COUNT; state++) {
        const int64_t count = member_integer(task_counts, job_state_names[state]);
        if (count > 0)
            list = list_with(list, scratch_format("%" PRIi64 " %s", count, job_state_names[state]));
    }
    return or_else(list, "none");
}

int64_t task_counts_ended(const json_t *task_counts, int64_t *ret_total) {
    int64_t ended = 0;
    *ret_total = 0;
    for (int state = 0; state < JOB_STATE_COUNT; state++) {
        const int64_t count = member_integer(task_counts, job_state_names[state]);
        *ret_total += count;
        ended += job_state_is_final(state) ? count : 0;
    }
    return ended;
}

const char *show_outcome(const json_t *attempt) {
    const char *reason = member_text(attempt, "reason");
    if (!reason)
        return "running";
    if (json_member(attempt, "signal"))
        return scratch_format("%s (%s)", reason,
                              format_signal((int)member_integer(attempt, "signal")).text);
    if (text_equal(reason, "exited") && json_member(attempt, "exit_code"))
        return scratch_format("exited with %s", show_member(attempt, "exit_code"));
    return reason;
}

const char *show_task_id(const json_t *object) {
    return scratch_format("%s.%s", show_member(object, "job"), show_member(object, "task"));
}

const char *show_title(const char *name) {
    char *title = scratch_keep(text_escape(name));
    for (char *letter = title; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return title;
}

static void write_quoted(FILE *stream, const char *word) {
    if (*word && !strpbrk(word, " \t\n'\"\\$`&|;<>()[]{}*?!#~")) {
        (void)fputs(word, stream);
        return;
    }
    (void)fputc('\'', stream);
    for (; *word; word++)
        (void)(*word == '\'' ? fputs("'\\''", stream) : fputc(*word, stream));
    (void)fputc('\'', stream);
}

const char *show_command(const json_t *words) {
    if (!words)
        return NULL;
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    for (size_t i = 0; i < json_array_size(words); i++) {
        (void)fputs(i > 0 ? " " : "", stream);
        write_quoted(stream, show_json(json_array_get(words, i)));
    }
    (void)fclose(stream);
    return scratch_keep(text);
}

const char *state_color(const char *state) {
    static const char *const colors[JOB_STATE_COUNT] = {
        [JOB_RUNNING] = "green",
        [JOB_HELD] = "brown",
        [JOB_SUSPENDED] = "brown",
        [JOB_FAILED] = "red",
    };
    const int found = WORD_FIND(job_state_names, state);
    return found < 0 ? NULL : colors[found];
}

double elapsed_seconds(const json_t *job_or_attempt) {
    const json_t *ended = json_member(job_or_attempt, "ended");
    const double end = ended ? json_number_value(ended) : (double)now_realtime() / USEC_PER_SEC;
    return MAX(end - member_number(job_or_attempt, "started"), 0);
}

double worked_seconds(const json_t *attempt) {
    return MAX(elapsed_seconds(attempt) - member_number(attempt, "suspended_seconds"), 0);
}

bool was_reclaimed(const json_t *attempt) {
    return member_equals(attempt, "reason", "reclaimed") ||
           member_equals(attempt, "reason", "node-pressure");
}

void print_field(const char *label, const char *value) {
    if (!value)
        return;
    printf("%-*s ", FIELD_COLUMN - 1, scratch_keep(text_escape(label)));
    print_wrapped(value, FIELD_COLUMN, prose_width());
}

void print_notes(const json_t *notes) {
    for (size_t i = 0; i < json_array_size(notes); i++)
        print_note("%s", show_json(json_array_get(notes, i)));
}
