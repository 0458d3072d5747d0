/* The members of a workload's JSON objects. Each function leaves its result alone if the member is
 * missing or null, and returns false after a workload_fail() if it is bad. A quantity may also be
 * a string, written as in the configuration. */
#pragma once

#include "base/json.h"
#include "cli/simulate/workload.h"

struct members {
    struct workload *workload;
    const json_t *object;
};

bool member_duration(const struct members *members, const char *key, usec_t *ret);
bool member_amount(const struct members *members, const char *key, int resource, int64_t *ret);
bool member_integer(const struct members *members, const char *key, int64_t minimum,
                    int64_t maximum, int64_t *ret);
bool member_boolean(const struct members *members, const char *key, bool *ret);
/* An object of amounts by name. */
bool member_resources(const struct members *members, const char *key, struct resources *ret);
/* The result is borrowed, or a scratch string. */
bool member_name(const struct members *members, const char *key, const char **ret);
/* The members that a job has in both JSON formats: queue, priority and the manner of reclaim. */
bool member_job_options(const struct members *members, struct workload_job *job);

/* A string that is not empty, or a number as a scratch string; else NULL. */
const char *json_to_name(const json_t *value);
