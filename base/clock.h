#pragma once

#include "base/units.h"

#include <time.h>

static inline usec_t clock_read(clockid_t clock) {
    struct timespec now;
    (void)clock_gettime(clock, &now);
    return now.tv_sec * USEC_PER_SEC + now.tv_nsec / 1000;
}

/* Deadlines use this clock, so that setting the time moves none. */
static inline usec_t now_monotonic(void) {
    return clock_read(CLOCK_MONOTONIC);
}

/* The same, but it goes on while the machine sleeps. */
static inline usec_t now_boottime(void) {
    return clock_read(CLOCK_BOOTTIME);
}

/* Since the epoch; for records that people read. */
static inline usec_t now_realtime(void) {
    return clock_read(CLOCK_REALTIME);
}
