#include "cli/simulate/members.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "config/config.h"

static bool refuse(const struct members *members, const char *key, const char *cause) {
    AUTO_FREE char *text = must(
        json_dumps(json_member(members->object, key), JSON_ENCODE_ANY | JSON_REAL_PRECISION(15)));
    return workload_fail(members->workload, "%.64s: %.80s %s", key, text, cause);
}

struct quantity {
    const char *(*parse)(const char *text, int64_t *ret);
    int64_t from_number;
    int64_t maximum;
};

static bool member_quantity(const struct members *members, const char *key,
                            struct quantity quantity, int64_t *ret) {
    const json_t *value = json_member(members->object, key);
    if (!value)
        return true;
    int64_t result = quantity.from_number;
    const char *cause = json_is_string(value)   ? quantity.parse(json_string_value(value), &result)
                        : json_is_number(value) ? NULL
                                                : "is not a number";
    if (!cause && (result < 0 || result > quantity.maximum))
        cause = result < 0 ? "must not be negative" : "is too large";
    if (cause)
        return refuse(members, key, cause);
    *ret = result;
    return true;
}

bool member_duration(const struct members *members, const char *key, usec_t *ret) {
    const usec_t number = json_to_usec(json_member(members->object, key));
    return member_quantity(members, key,
                           (struct quantity){parse_duration, number, WORKLOAD_USEC_MAX}, ret);
}

bool member_amount(const struct members *members, const char *key, int resource, int64_t *ret) {
    const int64_t number = json_to_amount(resource, json_member(members->object, key));
    return member_quantity(members, key,
                           resource_is_bytes(resource)
                               ? (struct quantity){parse_size, number, WORKLOAD_BYTES_MAX}
                               : (struct quantity){parse_milli, number, WORKLOAD_MILLI_MAX},
                           ret);
}

bool member_integer(const struct members *members, const char *key, int64_t minimum,
                    int64_t maximum, int64_t *ret) {
    const json_t *value = json_member(members->object, key);
    if (!value)
        return true;
    const char *text = json_is_number(value) ? scratch_format("%.17g", json_number_value(value))
                                             : json_string_value(value);
    const char *cause = parse_integer(text ? text : "", minimum, maximum, ret);
    return !cause || refuse(members, key, cause);
}

bool member_boolean(const struct members *members, const char *key, bool *ret) {
    const json_t *value = json_member(members->object, key);
    if (json_is_boolean(value)) {
        *ret = json_is_true(value);
        return true;
    }
    const char *text = json_to_name(value);
    return !value || (text && !parse_boolean(text, ret)) ||
           refuse(members, key, "is neither true nor false");
}

bool member_resources(const struct members *members, const char *key, struct resources *ret) {
    json_t *object = json_member(members->object, key);
    if (object && !json_is_object(object))
        return refuse(members, key, "is not an object such as {\"gpu\": 1}");
    const struct members amounts = {members->workload, object};
    for (void *next = json_object_iter(object); next; next = json_object_iter_next(object, next)) {
        const char *typed = json_object_iter_key(next);
        char *name = scratch_format("%s", typed);
        config_fold_name(name);
        const int resource = resource_intern(&members->workload->resource_names, name);
        if (resource < 0)
            return workload_fail(members->workload,
                                 "%s: there can be %d resources, with names of up to %d characters",
                                 key, RESOURCE_MAX - RESOURCE_FIRST_NAMED, RESOURCE_NAME_SIZE - 1);
        if (!member_amount(&amounts, typed, resource, &ret->amount[resource]))
            return false;
    }
    return true;
}

const char *json_to_name(const json_t *value) {
    if (json_is_number(value))
        return scratch_format("%.16g", json_number_value(value));
    return json_string_length(value) > 0 ? json_string_value(value) : NULL;
}

bool member_name(const struct members *members, const char *key, const char **ret) {
    const json_t *value = json_member(members->object, key);
    if (!value)
        return true;
    *ret = json_to_name(value);
    return *ret || refuse(members, key, "is not a name");
}

bool member_job_options(const struct members *members, struct workload_job *job) {
    const char *queue = NULL;
    const char *on_reclaim = on_reclaim_names[ON_RECLAIM_AUTO];
    int64_t priority = 0;
    if (!member_name(members, "queue", &queue) ||
        !member_name(members, "on_reclaim", &on_reclaim) ||
        !member_integer(members, "priority", INT32_MIN, INT32_MAX, &priority) ||
        !member_boolean(members, "saves_work", &job->saves_work) ||
        !member_boolean(members, "no_preempt", &job->no_preempt) ||
        !member_boolean(members, "exclusive", &job->exclusive))
        return false;
    const int manner = WORD_FIND(on_reclaim_names, on_reclaim);
    if (manner < 0)
        return refuse(members, "on_reclaim", "is not auto, requeue, cancel or suspend");
    job->queue = queue ? must(strdup(queue)) : NULL;
    job->on_reclaim = manner;
    job->priority = (int32_t)priority;
    return true;
}
