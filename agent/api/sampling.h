/* Reads running attempts' figures for a call. That costs system calls on the loop, so it is done in
 * slices, between which deadlines are kept and other calls are served. */
#pragma once

#include "agent/api/call.h"
#include "agent/store/usage.h"

struct sampling {
    struct call *call;
    struct running_use *uses;
    size_t count;
    size_t capacity;
    size_t n_read;
    sd_event_source *timer;
    call_step_fn *next_step;
};

/* Both go on once the attempts' figures are fresh, unless they fail the call. Its `userdata` is
 * then the sampling. `jobs` is an array of objects with an `id`. */
void call_sample_jobs(struct call *call, const json_t *jobs, call_step_fn *next_step);
void call_sample_all(struct call *call, call_step_fn *next_step);
