/* One-shot timers and deferred calls that are made once and armed many times, so that arming cannot
 * run out of memory. */
#pragma once

#include "base/units.h"

#include <systemd/sd-event.h>

static inline int timer_new(sd_event *event, sd_event_time_handler_t handler, void *userdata,
                            sd_event_source **ret_timer) {
    /* sd-event would otherwise fire up to 250 ms late. */
    const int r = sd_event_add_time(event, ret_timer, CLOCK_MONOTONIC, 0, 1, handler, userdata);
    return r < 0 ? r : sd_event_source_set_enabled(*ret_timer, SD_EVENT_OFF);
}

/* `moment` is monotonic; USEC_NEVER disarms. */
static inline void timer_arm(sd_event_source *timer, usec_t moment) {
    if (moment != USEC_NEVER)
        (void)sd_event_source_set_time(timer, (uint64_t)moment);
    (void)sd_event_source_set_enabled(timer,
                                      moment == USEC_NEVER ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
}

static inline bool timer_is_armed(sd_event_source *timer) {
    return sd_event_source_get_enabled(timer, NULL) > 0;
}

static inline int deferred_new(sd_event *event, sd_event_handler_t handler, void *userdata,
                               sd_event_source **ret_deferred) {
    const int r = sd_event_add_defer(event, ret_deferred, handler, userdata);
    return r < 0 ? r : sd_event_source_set_enabled(*ret_deferred, SD_EVENT_OFF);
}

/* It runs ahead of everything else of its priority, so a handler that arms itself starves the loop:
 * use a timer for that. */
static inline void deferred_arm(sd_event_source *deferred) {
    (void)sd_event_source_set_enabled(deferred, SD_EVENT_ONESHOT);
}
