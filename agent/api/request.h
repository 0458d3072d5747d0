/* The parameters that Submit, Update and Retry share. */
#pragma once

#include "agent/api/access.h"
#include "agent/controller/admit.h"
#include "model/limits.h"

#define PARAMETERS_OF_REQUEST                                                                      \
    {"name", PARAMETER_TEXT, 1, LIMIT_NAME_BYTES, false},                                          \
        {"queue", PARAMETER_TEXT, 1, LIMIT_NAME_BYTES, false},                                     \
        {"resources", PARAMETER_OBJECT, 0, 0, false},                                              \
        {"time_limit", PARAMETER_SECONDS, 0, SECONDS_MAX, false},                                  \
        {"priority", PARAMETER_INTEGER, INT32_MIN, INT32_MAX, false},                              \
        {"retries", PARAMETER_INTEGER, 0, LIMIT_RETRIES, false},                                   \
        {"retry_memory", PARAMETER_INTEGER, 0, AMOUNT_MAX, false},                                 \
        {"no_preempt", PARAMETER_FLAG, 0, 0, false}, {                                             \
        "on_reclaim", PARAMETER_TEXT, 1, LIMIT_NAME_BYTES, false                                   \
    }

/* Above any machine, and far from overflow. */
#define AMOUNT_MAX (INT64_C(1) << 50)

/* Overwrites what the call gives. Fails the call and returns false if that makes no sense. */
bool request_read(struct call *call, struct job_request *request);
void call_fail_admission(struct call *call, const struct admission *admission);

/* A new array of notes for the user, or NULL without memory. The others pass over a failure. */
json_t *admission_notes(const struct admission *admission);
void notes_add(json_t *notes, const char *format, ...) PRINTF_LIKE(2);
/* On what was admitted and will have no effect. */
void notes_add_for_request(json_t *notes, const struct call *call,
                           const struct sched_job_spec *spec);
