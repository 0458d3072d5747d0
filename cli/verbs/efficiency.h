/* What attempts used, beside what they asked for. */
#pragma once

#include "base/json.h"

/* A sum or a maximum over the attempts that have the figure. */
struct figure {
    double value;
    bool is_known;
};

/* All zeroes is empty. */
struct efficiency {
    struct figure cpu_seconds;
    double booked_cpu_seconds; /* of the attempts whose CPU time is known */
    struct figure memory;
    struct figure peak_memory;
    double booked_at_peak;
    struct figure peak_without_cache;
    double booked_at_peak_without_cache;
    struct figure peak_vmem;
    struct figure read_bytes;
    struct figure written_bytes;
    struct figure cpu_wait_seconds;
    struct figure disk_wait_seconds;
    int64_t attempts;
};

void efficiency_add(struct efficiency *efficiency, const json_t *attempt);
void efficiency_print(const struct efficiency *efficiency);
