/* Adds the agent's accounts up in a grouping, and works out what cannot be added. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/usage/report.h"
#include "model/queue-path.h"
#include "model/usage.h"

static json_t *account_new(const json_t *queue, const json_t *user, const json_t *unit) {
    return json_pack("{sO? sO? si s{sf sf} sn si sf si si sO? s{sf sf} si sf s{sf sf sf} s{sn sn} "
                     "sn s{} s{}}",
                     "queue", queue, "user", user, "attempts", 0, "booked_seconds", "cpus", 0.0,
                     "memory", 0.0, "cpu_seconds", "reclaimed_attempts", 0, "lost_cpu_seconds", 0.0,
                     "deadlines_met", 0, "deadlines_missed", 0, "unit", unit, "outside_seconds",
                     "cpus", 0.0, "memory", 0.0, "suspensions", 0, "kept_cpu_seconds", 0.0,
                     "measured_seconds", "cpus", 0.0, "memory", 0.0, "gpu", 0.0, "idle_seconds",
                     "cpus", "memory", "parked_gpu_seconds", "failures", "waits");
}

/* What was booked or used outside, as a percentage of having had `amounts` throughout. */
static json_t *percentages(const struct usage_report *report, const json_t *account,
                           json_t *amounts) {
    const double seconds = report->until - report->since;
    if (!amounts || seconds <= 0)
        return json_null();
    json_t *by_resource = json_object();
    const char *name;
    const json_t *amount;
    json_object_foreach (amounts, name, amount) {
        const double had = member_number(json_member(account, "booked_seconds"), name) +
                           member_number(json_member(account, "outside_seconds"), name);
        if (json_number_value(amount) > 0 && !text_equal(name, "vmem"))
            (void)json_object_set_new(by_resource, name,
                                      json_real(100 * had / (json_number_value(amount) * seconds)));
    }
    return by_resource;
}

static void complete(const struct usage_report *report, json_t *account) {
    const char *queue = json_member_text(account, "queue");
    json_t *guarantee =
        queue ? json_member(json_member(report->answer, "guarantees"), queue) : NULL;
    const json_t *waits = json_member(account, "waits");
    const struct json_field fields[] = {
        {"median_wait", usage_wait_percentile(waits, 50)},
        {"p95_wait", usage_wait_percentile(waits, 95)},
        {"percent_of_capacity",
         percentages(report, account, json_member(report->answer, "capacity"))},
        {"percent_of_guarantee", percentages(report, account, guarantee)},
    };
    (void)json_set_fields(account, fields, ARRAY_SIZE(fields));
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_values(json_t *object) {
    AUTO_FREE const char **keys = must(calloc(json_object_size(object) + 1, sizeof(char *)));
    size_t n_keys = 0;
    const char *key;
    const json_t *value;
    json_object_foreach (object, key, value) {
        keys[n_keys++] = key;
    }
    qsort(keys, n_keys, sizeof(*keys), compare_keys);
    json_t *sorted = json_array();
    for (size_t i = 0; i < n_keys; i++)
        (void)json_array_append(sorted, json_object_get(object, keys[i]));
    return sorted;
}

json_t *usage_report_group(const struct usage_report *report, enum usage_grouping grouping) {
    if (grouping == USAGE_IN_TOTAL)
        return json_pack("[o]", usage_report_sum(report, NULL));
    AUTO_JSON json_t *by_key = json_object();
    size_t i;
    const json_t *part;
    json_array_foreach (json_member(report->answer, "usage"), i, part) {
        const json_t *queue = grouping & USAGE_BY_QUEUE ? json_member(part, "queue") : NULL;
        const json_t *user = grouping & USAGE_BY_USER ? json_member(part, "user") : NULL;
        const json_t *unit = grouping & USAGE_BY_USER ? json_member(part, "unit") : NULL;
        const char *key = scratch_format("%s %s %s", or_else(json_string_value(queue), ""),
                                         or_else(json_string_value(user), ""),
                                         or_else(json_string_value(unit), ""));
        if (!json_object_get(by_key, key))
            (void)json_object_set_new(by_key, key, account_new(queue, user, unit));
        (void)usage_add(json_object_get(by_key, key), part);
    }
    json_t *accounts = sorted_values(by_key);
    for (i = 0; i < json_array_size(accounts); i++)
        complete(report, json_array_get(accounts, i));
    return accounts;
}

json_t *usage_report_sum(const struct usage_report *report, const char *queue) {
    AUTO_JSON json_t *path = json_from_bytes(queue);
    json_t *account = account_new(path, NULL, NULL);
    size_t i;
    const json_t *part;
    json_array_foreach (json_member(report->answer, "usage"), i, part) {
        if (queue_path_is_within(or_else(json_member_text(part, "queue"), ""), queue))
            (void)usage_add(account, part);
    }
    complete(report, account);
    return account;
}
