#include "cli/submission/job-options.h"

#include "base/indices.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/options/moment.h"
#include "cli/submission/array.h"
#include "cli/submission/export.h"
#include "config/config.h"

#include <assert.h>
#include <inttypes.h>

/* Each setter puts `text` into object[key], or returns why not, as the parsers of base/units.h do.
 */
static const char *set(json_t *object, const char *key, json_t *value) {
    (void)json_object_set_new(object, key, value);
    return NULL;
}

static json_t *list_in(json_t *object, const char *key) {
    if (!json_member(object, key))
        (void)set(object, key, json_array());
    return json_member(object, key);
}

static const char *set_text(json_t *object, const char *key, const char *text) {
    return *text ? set(object, key, json_from_bytes(text)) : "is empty";
}

/* The agent checks the field's maximum, which may differ between releases. */
static const char *set_integer(json_t *object, const char *key, const char *text, int64_t minimum) {
    int64_t value;
    if (parse_integer(text, minimum, INT32_MAX, &value))
        return scratch_format("is no whole number from %lld to %d", (long long)minimum, INT32_MAX);
    return set(object, key, json_integer(value));
}

static bool is_bare_number(const char *text) {
    int64_t milli;
    return !parse_milli(text, &milli) && milli > 0;
}

static const char *set_size(json_t *object, const char *key, const char *text) {
    if (is_bare_number(text))
        return scratch_format("needs a unit, as in %sM or %sG", text, text);
    int64_t bytes;
    const char *why = parse_size(text, &bytes);
    if (why)
        return why;
    return bytes > 0 ? set(object, key, json_integer(bytes)) : "must be above zero, or left out";
}

static const char *set_duration(json_t *object, const char *key, const char *text) {
    if (is_bare_number(text))
        return scratch_format("needs a unit, as in %ss, %smin or %sh", text, text, text);
    usec_t usec;
    const char *why = parse_duration_with_unit(text, &usec);
    if (why)
        return why;
    return usec > 0 ? set(object, key, json_from_usec(usec)) : "must be above zero, or left out";
}

/* A fraction is rounded down, so that three thirds fit in one. */
static const char *parse_amount(const char *text, int64_t *ret_milli) {
    if (!strchr(text, '/'))
        return parse_milli(text, ret_milli);
    char *denominator_text = scratch_format("%s", text);
    const char *numerator_text = strsep(&denominator_text, "/");
    int64_t numerator;
    int64_t denominator;
    if (parse_integer(numerator_text, 1, INT32_MAX, &numerator) ||
        parse_integer(denominator_text, 1, MILLI, &denominator))
        return "is no fraction such as 1/3, of at least 1/1000";
    *ret_milli = numerator * MILLI / denominator;
    return NULL;
}

static const char *set_amount(json_t *object, const char *key, const char *text) {
    int64_t milli;
    const char *why = parse_amount(text, &milli);
    if (why)
        return why;
    if (milli == 0 && text_equal(key, "cpus"))
        return "must be at least 0.001";
    return set(object, key, json_from_milli(milli));
}

/* Without a `name`, the text is NAME=AMOUNT. */
static const char *set_resource(json_t *request, const char *key, const char *name,
                                const char *text) {
    if (!name) {
        char *amount = scratch_format("%s", text);
        char *typed_name = strsep(&amount, "=");
        if (!amount || !*typed_name)
            return "needs a name and an amount, as in licence=1";
        config_fold_name(typed_name);
        name = typed_name;
        text = amount;
    }
    if (!json_member(request, key))
        (void)set(request, key, json_object());
    AUTO_JSON json_t *encoded_name = json_from_bytes(name);
    const bool is_size = resource_is_bytes(resource_find(&RESOURCE_NAMES_BUILTIN, name));
    return (is_size ? set_size : set_amount)(json_member(request, key),
                                             json_string_value(encoded_name), text);
}

static const char *set_signal(json_t *object, const char *key, const char *text) {
    int number;
    const char *why = parse_signal(text, &number);
    return why ? why : set(object, key, json_integer(number));
}

static const char *set_choice(json_t *object, const struct job_field *field, const char *text) {
    return job_field_has_choice(field, text)
               ? set_text(object, field->key, text)
               : scratch_format("is none of %s", job_field_choices(field, "and").text);
}

static const char *set_moment(json_t *object, const char *key, const char *text) {
    double seconds;
    return moment_parse_ahead(text, &seconds)
               ? set(object, key, json_real(seconds))
               : "is no time such as 18:00, +2h or '2030-01-31 18:00'";
}

static const char *add_named_text(json_t *object, const char *key, const char *text) {
    if (*text == '=' || !strchr(text, '='))
        return "needs a name, an = and a text";
    (void)json_array_append_new(list_in(object, key), json_from_bytes(text));
    return NULL;
}

static const char *set_environment(json_t *object, const char *key, const char *text) {
    json_t *environment = NULL;
    const char *why = export_parse(text, &environment);
    return why ? why : set(object, key, environment);
}

static const char *add_tasks(json_t *list, int64_t job, const char *indices) {
    struct index_range range;
    if (index_range_parse(&indices, &range) < 0 || *indices)
        return "has no task such as 7.3, or range such as 7.1-5";
    if (range.count > LIMIT_PREREQUISITES)
        return scratch_format("names more than %d tasks", LIMIT_PREREQUISITES);
    for (uint32_t i = 0; i < range.count; i++)
        (void)json_array_append_new(
            list, json_sprintf("%" PRId64 ".%" PRIu32, job, range.first + i * range.step));
    return NULL;
}

/* A change of the job replaces both of its lists, of jobs and of tasks. */
static const char *add_prerequisites(json_t *object, const char *key, const char *text) {
    const struct job_field *of_tasks = job_field_find(scratch_format("%s_tasks", key), FOR_SUBMIT);
    json_t *jobs = list_in(object, key);
    if (of_tasks && !json_member(object, "command"))
        (void)list_in(object, of_tasks->key);
    char *rest = text_equal(text, "none") ? NULL : scratch_format("%s", text);
    const char *why = NULL;
    for (char *indices; !why && (indices = strsep(&rest, ","));) {
        int64_t id;
        if (parse_integer(strsep(&indices, "."), 1, INT64_MAX, &id))
            why = "is no job id such as 7, or list such as 7,8";
        else if (indices)
            why = of_tasks ? add_tasks(list_in(object, of_tasks->key), id, indices)
                           : "names a task, and this option takes only whole jobs";
        else
            (void)json_array_append_new(jobs, json_integer(id));
    }
    return why;
}

static const char *set_array(json_t *object, const char *key, const char *text) {
    json_t *array;
    const char *why = array_parse(text, &array);
    return why ? why : set(object, key, array);
}

static const char *set_field(json_t *request, const struct job_field *field, const char *text) {
    switch (field->type) {
    case FIELD_FLAG:
    case FIELD_NEGATION:
        return set(request, field->key, json_boolean(field->type == FIELD_FLAG));
    case FIELD_INTEGER:
        return set_integer(request, field->key, text, field->minimum);
    case FIELD_SIZE:
        return set_size(request, field->key, text);
    case FIELD_SIGNAL:
        return set_signal(request, field->key, text);
    case FIELD_DURATION:
        return set_duration(request, field->key, text);
    case FIELD_MOMENT:
        return set_moment(request, field->key, text);
    case FIELD_CHOICE:
        return set_choice(request, field, text);
    case FIELD_TEXTS:
        return add_named_text(request, field->key, text);
    case FIELD_ENVIRONMENT:
        return set_environment(request, field->key, text);
    case FIELD_JOB_IDS:
        return add_prerequisites(request, field->key, text);
    case FIELD_RESOURCE:
        return set_resource(request, field->key, field->resource, text);
    case FIELD_ARRAY:
        return set_array(request, field->key, text);
    default:
        assert(field->type == FIELD_TEXT);
        return set_text(request, field->key, text);
    }
}

/* It goes by the name, since a verb may word an option's help in its own way. */
static const struct job_field *field_of(const struct given_option *given) {
    JOB_FIELD_FOREACH (field)
        if (field->option.name && text_equal(field->option.name, given->option->name))
            return field;
    return NULL;
}

int job_options_apply(const struct invocation *invocation, json_t *request) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        const struct job_field *field = field_of(given);
        const char *why = field ? set_field(request, field, given->value) : NULL;
        if (why)
            return usage_error(invocation->verb, "--%s '%s' %s.", given->option->name, given->value,
                               why);
    }
    return 0;
}

/* Whoever types `--time +1h` wants an hour more, and would get an hour in all. */
int job_options_apply_change(const struct invocation *invocation, json_t *request) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        const struct job_field *field = field_of(given);
        const bool is_amount =
            field && (field->type == FIELD_DURATION || field->type == FIELD_SIZE ||
                      field->type == FIELD_RESOURCE);
        if (is_amount && strchr(given->value, '+'))
            return usage_error(invocation->verb,
                               "--%s '%s' cannot add to what the job has. Give the new total.",
                               given->option->name, given->value);
    }
    return job_options_apply(invocation, request);
}

void job_options_keep(json_t *request, enum field_use use) {
    JOB_FIELD_FOREACH (field)
        if (!job_field_find(field->key, use))
            (void)json_object_del(request, field->key);
}
