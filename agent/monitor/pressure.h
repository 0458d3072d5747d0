/* Whether the node is short of memory: its processes keep stalling for memory, and less than the
 * reserve is available. Either alone is normal: a task may thrash inside its own limit, and a full
 * machine may run well. The watch sleeps on a kernel trigger, and samples only once that fires. */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"

#include <systemd/sd-event.h>

struct pressure_watch;

/* Called for each change, starting from "not short". */
typedef void pressure_changed_t(void *userdata, bool short_of_memory);

/* A kernel that gives us no trigger is no failure: the watch then has advice, and stays silent. */
int pressure_watch_new(sd_event *event, int64_t reserved_bytes, pressure_changed_t *changed,
                       void *userdata, struct pressure_watch **ret_watch);
void pressure_watch_free(struct pressure_watch *watch);
DEFINE_AUTO(struct pressure_watch *, pressure_watch_free);
void pressure_watch_set_reserve(struct pressure_watch *watch, int64_t reserved_bytes);

/* MemAvailable, or INT64_MAX if the kernel does not say. */
int64_t pressure_available_bytes(void);

/* For the "memory-pressure" ability. One of the two is NULL. */
const char *pressure_watch_mechanism(const struct pressure_watch *watch);
const char *pressure_watch_advice(const struct pressure_watch *watch);

/* The decision is kept apart from the readings, so that it can be tested. All zeroes means not
 * short of memory. */
struct pressure_verdict {
    bool short_of_memory;
    unsigned contrary_samples; /* in a row */
};

struct pressure_sample {
    usec_t elapsed; /* since the previous one */
    usec_t stalled; /* of that */
    bool below_reserve;
};

/* Returns whether more samples are needed, as opposed to waiting for the trigger. */
bool pressure_verdict_update(struct pressure_verdict *verdict,
                             const struct pressure_sample *sample);
