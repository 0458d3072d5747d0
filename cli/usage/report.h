/* What `usage` has fetched, and how it is printed. An account is as in model/usage.h, and is the
 * JSON object that --json prints for it. */
#pragma once

#include "cli/client/history-query.h"

#define SECONDS_PER_HOUR 3600.0

struct usage_report {
    const json_t *answer; /* of GetUsage, with the outside use among its accounts */
    double since;         /* the period that capacity is counted for, which has no future */
    double until;
    bool has_filter;
};

enum usage_grouping {
    USAGE_IN_TOTAL = 0,
    USAGE_BY_QUEUE = 1 << 0,
    USAGE_BY_USER = 1 << 1,
};

/* `parameters` are GetUsage's. The errors are those of client_call_quietly(). */
int usage_fetch(struct client *client, const json_t *parameters, json_t **ret_answer);
/* Borrows the answer. A period without a start begins with the record. */
struct usage_report usage_report_of(const json_t *answer, struct period period);

/* A sorted array. */
json_t *usage_report_group(const struct usage_report *report, enum usage_grouping grouping);
/* One account for the queue and those below it, or for all if it is NULL. */
json_t *usage_report_sum(const struct usage_report *report, const char *queue);

void usage_write_csv(FILE *stream, const json_t *accounts);
void usage_report_print(const struct usage_report *report, enum usage_grouping grouping);
