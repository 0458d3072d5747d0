/* What a queue had over a stretch of time, and the steps in which that is kept. */
#pragma once

#include "base/units.h"

enum curve {
    CURVE_GUARANTEED,
    CURVE_USED,
    CURVE_BORROWED,
    CURVE_OUTSIDE,
    CURVE_WAITING,
    CURVE_COUNT,
};

/* In the units of base/resources.h. */
enum sampled_resource {
    SAMPLED_CPUS,
    SAMPLED_MEMORY,
    SAMPLED_GPUS,
    SAMPLED_COUNT,
};

enum sampled_event {
    SAMPLED_RECLAIM,
    SAMPLED_SUSPENSION,
    SAMPLED_MISSED_DEADLINE,
    SAMPLED_EVENT_COUNT,
};

/* Either it lies within one step of the clock, or nothing changed and nothing happened in it. So
 * it can be divided exactly wherever a step ends. */
struct sample {
    usec_t started;
    usec_t ended;
    double seconds[CURVE_COUNT][SAMPLED_COUNT]; /* each amount times how long */
    int64_t n_events[SAMPLED_EVENT_COUNT];
};

/* All time is sampled in each of these steps, and the short ones are dropped first. */
struct sample_step {
    usec_t length; /* a multiple of the one before */
    usec_t kept;   /* USEC_NEVER for as long as any history is */
};

enum {
    SAMPLE_STEP_COUNT = 5
};

extern const struct sample_step sample_steps[SAMPLE_STEP_COUNT];
