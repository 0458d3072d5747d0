#include "cli/hadoop/properties.h"

#include "base/text.h"
#include "cli/format/output.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

enum {
    SUBSTITUTIONS_MAX = 20, /* as in Hadoop */
    VALUE_BYTES_MAX = 1024 * 1024,
};

char *trimmed(const char *text) {
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    return scratch_keep(strndup(text, length));
}

char *next_item(char **list) {
    for (const char *item; (item = strsep(list, ","));) {
        char *text = trimmed(item);
        if (*text)
            return text;
    }
    return NULL;
}

static struct property *find(const struct properties *properties, const char *name) {
    HASH_FOREACH_MATCH (struct property, property, &properties->by_name, link, hash_string(name))
        if (text_equal(property->name, name))
            return property;
    return NULL;
}

static void override(struct property *loser, const struct property *winner, const char *how) {
    loser->is_used = true;
    if (!text_equal(loser->value, winner->value))
        property_drop(loser, "%s:%lu %s", winner->file, winner->line, how);
}

void properties_put(struct properties *properties, const struct property *property) {
    struct property *copy = must(malloc(sizeof(*copy)));
    *copy = *property;
    *(properties->last ? &properties->last->next : &properties->first) = copy;
    properties->last = copy;

    struct property *earlier = find(properties, copy->name);
    if (earlier && earlier->is_final) {
        override(copy, earlier, "made it final");
        return;
    }
    if (earlier) {
        override(earlier, copy, "sets it again");
        hash_remove(&properties->by_name, &earlier->link);
    }
    hash_insert(&properties->by_name, &copy->link, hash_string(copy->name));
}

void properties_clear(struct properties *properties) {
    while (properties->first) {
        struct property *property = properties->first;
        properties->first = property->next;
        free(property);
    }
    hash_clear(&properties->by_name);
}

/* Another property, or env.NAME with an optional :-default or -default. */
static const char *look_up(const struct properties *properties, char *variable) {
    if (!text_after(variable, "env.")) {
        struct property *property = find(properties, variable);
        if (property)
            property->is_used = true;
        return property ? property->value : NULL;
    }
    char *fallback = strchr(variable, '-');
    const bool empty_is_unset = fallback && fallback[-1] == ':';
    if (fallback)
        fallback[empty_is_unset ? -1 : 0] = '\0';
    const char *value = getenv(text_after(variable, "env."));
    const bool is_set = value && (*value || !empty_is_unset);
    return is_set || !fallback ? value : fallback + 1;
}

/* Innermost first. */
static const char *find_variable(const char *text, size_t *ret_length) {
    for (const char *start = text; (start = strstr(start, "${")); start += 2) {
        *ret_length = strcspn(start + 2, "}$ ");
        if (*ret_length > 0 && start[2 + *ret_length] == '}')
            return start;
    }
    return NULL;
}

static bool expand(struct properties *properties, struct property *property) {
    const char *value = property->value;
    size_t length;
    const char *start;
    for (int round = 0; (start = find_variable(value, &length)); round++) {
        const char *replacement = look_up(properties, scratch_keep(strndup(start + 2, length)));
        if (!replacement) {
            property_refuse(
                properties, property,
                "%.*s is not set; name the file that sets it too, or write its value in",
                (int)length + 3, start);
            return false;
        }
        if (round == SUBSTITUTIONS_MAX || strlen(value) > VALUE_BYTES_MAX) {
            property_refuse(properties, property,
                            "its variables are not resolved after %d substitutions; look for one "
                            "that refers to itself",
                            round);
            return false;
        }
        value = scratch_format("%.*s%s%s", (int)(start - value), value, replacement,
                               start + length + 3);
    }
    property->value = value;
    return true;
}

struct property *property_take(struct properties *properties, const char *format, ...) {
    const size_t mark = scratch_mark();
    va_list arguments;
    va_start(arguments, format);
    struct property *property = find(properties, scratch_vformat(format, arguments));
    va_end(arguments);
    scratch_release(mark);
    if (!property)
        return NULL;
    property->is_used = true;
    return expand(properties, property) ? property : NULL;
}

static void add_verdict(struct property *property, const char *verdict, const char *reason) {
    if (property->reason && strstr(property->reason, reason))
        return;
    property->reason =
        property->reason ? scratch_format("%s; %s", property->reason, reason) : reason;
    property->verdict = verdict;
}

void property_drop(struct property *property, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_verdict(property, "dropped", scratch_vformat(format, arguments));
    va_end(arguments);
}

void property_change(struct property *property, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_verdict(property, "changed", scratch_vformat(format, arguments));
    va_end(arguments);
}

void property_refuse(struct properties *properties, const struct property *property,
                     const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)print_failure("%s:%lu: %s = '%.80s': %s", property->file, property->line, property->name,
                        trimmed(property->value), scratch_vformat(format, arguments));
    va_end(arguments);
    properties->has_errors = true;
}

bool java_number(const char *text, const char *suffixes, double *ret) {
    text = trimmed(text);
    char *end;
    *ret = strtod(text, &end);
    return end != text && isfinite(*ret) &&
           (*end == '\0' || (end[1] == '\0' && strchr(suffixes, *end)));
}

bool property_number(struct properties *properties, const struct property *property, double maximum,
                     double *ret) {
    if (!property)
        return false;
    if (!java_number(property->value, "fFdD%", ret) || *ret > maximum) {
        property_refuse(properties, property,
                        "this is not a number up to %.0f, with a point before any fraction",
                        maximum);
        return false;
    }
    return *ret >= 0;
}

bool property_boolean(struct properties *properties, const struct property *property, bool *ret) {
    if (!property)
        return false;
    const char *value = trimmed(property->value);
    *ret = strcasecmp(value, "true") == 0;
    if (*ret || strcasecmp(value, "false") == 0)
        return true;
    property_refuse(properties, property, "this is neither true nor false");
    return false;
}
