/* Sums the attempts of a period, by queue and user. */
#pragma once

#include "agent/store/reader.h"
#include "base/json.h"

/* What a running attempt has used so far, which its row does not have. */
struct running_use {
    struct attempt_id id;
    usec_t cpu_time; /* either is negative if it is not known */
    int64_t peak_memory_bytes;
};

struct usage_filter {
    usec_t since; /* the period has this moment, and not `until` */
    usec_t until;
    usec_t now;
    const char *user; /* each of these may be NULL */
    const char *queue;
    const char *state;
    const char *name_pattern;
    struct running_use *running; /* it is sorted in place */
    size_t n_running;
};

/* Appends an account (model/usage.h) for each queue and user. `ret_first_started` is when the first
 * attempt of any that are stored began, or ROW_NULL. A failure to read stays on the reader. */
int store_sum_usage(struct store_reader *reader, const struct usage_filter *filter,
                    json_t *accounts, usec_t *ret_first_started);
