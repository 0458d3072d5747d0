#include "agent/api/methods.h"
#include "base/text.h"

#include <inttypes.h>

static bool measure_array(const json_t *array, json_type item_type, int64_t *ret_size) {
    *ret_size = 0;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (json_typeof(item) != item_type)
            return false;
        *ret_size += (int64_t)json_string_length(item) + 1;
    }
    return json_is_array(array);
}

/* Gives what the bounds apply to. Returns NULL, or what the value should have been. */
static const char *measure(enum field_type type, const json_t *value, int64_t *ret_size) {
    *ret_size = 0;
    switch (type) {
    case FIELD_FLAG:
    case FIELD_NEGATION:
        return json_is_boolean(value) ? NULL : "true or false";
    case FIELD_INTEGER:
    case FIELD_SIZE:
    case FIELD_SIGNAL:
        *ret_size = json_integer_value(value);
        return json_is_integer(value) ? NULL : "a whole number";
    case FIELD_DURATION:
    case FIELD_MOMENT:
        *ret_size = json_number_value(value) < 0 ? -1 : json_to_usec(value) / USEC_PER_SEC;
        return json_is_number(value) ? NULL : "a number of seconds";
    case FIELD_TEXT:
    case FIELD_CHOICE:
        *ret_size = (int64_t)json_string_length(value);
        return json_is_string(value) ? NULL : "a string";
    case FIELD_TEXTS:
    case FIELD_ENVIRONMENT:
        return measure_array(value, JSON_STRING, ret_size) ? NULL : "an array of strings";
    case FIELD_JOB_IDS:
        return measure_array(value, JSON_INTEGER, ret_size) ? NULL : "an array of whole numbers";
    case FIELD_RESOURCE:
    case FIELD_ARRAY:
    case FIELD_OBJECT:
        break;
    }
    return json_is_object(value) ? NULL : "an object";
}

static bool fail(struct call *call, const char *name, json_t *message) {
    call_fail_with(call, "org.varlink.service.InvalidParameter",
                   json_pack("{ss so}", "parameter", name, "message", message));
    return false;
}

static bool check_value(struct call *call, const struct parameter *parameter, const json_t *value) {
    const char *name = parameter->name;
    int64_t size;
    const char *expected = measure(parameter->type, value, &size);
    if (expected)
        return fail(call, name, json_sprintf("`%s` must be %s.", name, expected));
    if (size >= parameter->minimum && size <= parameter->maximum)
        return true;
    if (json_is_number(value))
        return fail(call, name,
                    json_sprintf("`%s` must be from %" PRId64 " to %" PRId64 ".", name,
                                 parameter->minimum, parameter->maximum));
    if (size < parameter->minimum)
        return fail(call, name, json_sprintf("`%s` must not be empty.", name));
    const char *unit = parameter->type == FIELD_JOB_IDS ? "entries" : "bytes";
    call_fail(call, ERROR_LIMIT_EXCEEDED,
              "`%s` has %" PRId64 " %s, above the limit of %" PRId64 ".", name, size, unit,
              parameter->maximum);
    return false;
}

/* It has no name if there is none. */
static struct parameter find_parameter(const struct parameter *table, enum field_use use,
                                       const char *name) {
    for (; table && table->name; table++)
        if (table->name[0] == name[0] && text_equal(table->name, name))
            return *table;
    const struct job_field *field = job_field_find(name, use);
    return field ? (struct parameter){field->key, field->type, field->minimum, field->maximum,
                                      field->is_required}
                 : (struct parameter){0};
}

static bool check_present(struct call *call, const json_t *object, const char *name) {
    return json_member(object, name) || fail(call, name, json_sprintf("`%s` is missing.", name));
}

static bool check_object(struct call *call, const json_t *object, const struct parameter *table,
                         enum field_use use) {
    const char *name;
    const json_t *value;
    json_object_foreach ((json_t *)object, name, value)
        if (!json_is_null(value) && !find_parameter(table, use, name).name)
            return fail(
                call, name,
                json_sprintf("This method of capsched %s has no `%s`.", CAPSCHED_VERSION, name));
    json_object_foreach ((json_t *)object, name, value) {
        const struct parameter parameter = find_parameter(table, use, name);
        if (!json_is_null(value) && !check_value(call, &parameter, value))
            return false;
    }
    for (; table && table->name; table++)
        if (table->is_required && !check_present(call, object, table->name))
            return false;
    JOB_FIELD_FOREACH (field)
        if (field->uses & use && field->is_required && !check_present(call, object, field->key))
            return false;
    return true;
}

bool parameters_check(struct call *call, const json_t *object, const struct parameter *table) {
    return check_object(call, object, table, 0);
}

bool parameters_check_for_method(struct call *call) {
    return check_object(call, call->parameters, call->method->parameters, call->method->job_fields);
}
