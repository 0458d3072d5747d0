/* The parameters that Submit and Update share. */
#pragma once

#include "agent/api/access.h"
#include "agent/api/limits.h"

#define PARAMETERS_OF_REQUEST                                                                      \
    {"name", PARAMETER_TEXT, 1, LIMIT_NAME_BYTES, false},                                          \
        {"queue", PARAMETER_TEXT, 1, LIMIT_NAME_BYTES, false},                                     \
        {"resources", PARAMETER_OBJECT, 0, 0, false},                                              \
        {"time_limit", PARAMETER_SECONDS, 0, SECONDS_MAX, false},                                  \
        {"priority", PARAMETER_INTEGER, INT32_MIN, INT32_MAX, false},                              \
        {"retries", PARAMETER_INTEGER, 0, LIMIT_RETRIES, false},                                   \
        {"no_preempt", PARAMETER_FLAG, 0, 0, false}, {                                             \
        "on_reclaim", PARAMETER_TEXT, 1, LIMIT_NAME_BYTES, false                                   \
    }

/* Above any machine, and far from overflow. */
#define AMOUNT_MAX (INT64_C(1) << 50)

/* Overwrites what the call gives. Fails the call and returns false if that makes no sense. */
bool request_read(struct call *call, bool is_attached, struct sched_job_spec *spec);
/* The notes for the user. NULL without memory. */
json_t *request_notes(const struct sched_admission *admission);
void call_fail_admission(struct call *call, const struct sched_admission *admission);
