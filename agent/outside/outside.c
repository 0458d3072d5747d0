#include "agent/outside/outside.h"

#include "agent/outside/oom-order.h"
#include "agent/outside/protection.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "systemd/journal.h"

#include <systemd/sd-daemon.h>
#include <unistd.h>

struct outside {
    sd_event *event;
    const struct config *config;
    struct outside_options options;
    bool can_enforce;
    struct properties *properties; /* NULL unless it can */
    sd_event_source *timer;
    struct outside_reading reading;

    /* The parts that act. They exist only while `has_parts`. */
    bool has_parts;
    struct oom_order *oom_order;
    struct protection *protection;
};

/* ---- The parts that act ---- */

/* Each accepts NULL, and undoes what it did. */
static void free_parts(struct outside *outside) {
    oom_order_free(MOVE(outside->oom_order));
    protection_free(MOVE(outside->protection));
    outside->has_parts = false;
}

static int make_parts(struct outside *outside) {
    const struct outside_options *options = &outside->options;
    int r = oom_order_new(outside->event, options->booked_memory, options->userdata,
                          &outside->oom_order);
    if (r >= 0)
        r = protection_new(outside->event, outside->properties, options->booked_memory,
                           options->userdata, &outside->protection);
    outside->has_parts = r >= 0;
    return r;
}

/* After each reading. A change of the configuration brings one. */
static void update_parts(struct outside *outside) {
    oom_order_update(outside->oom_order, &outside->reading, outside->config);
    protection_update(outside->protection, &outside->reading);
}

void outside_note_bookings(struct outside *outside) {
    if (outside->protection)
        protection_review_soon(outside->protection);
}

bool outside_is_enforced(const struct outside *outside) {
    return outside->can_enforce && outside->config->node.counts_outside_use &&
           !outside->config->policy.observe_only;
}

static void act_on_reading(struct outside *outside) {
    if (!outside_is_enforced(outside))
        return;
    const int r = outside->has_parts ? 0 : make_parts(outside);
    if (r < 0) {
        (void)log_errno(r, "Cannot hold outside use to the queues' shares");
        free_parts(outside);
        return;
    }
    update_parts(outside);
}

/* ---- Readings ---- */

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    act_on_reading(userdata);
    return 0;
}

void outside_read_soon(struct outside *outside) {
    timer_arm(outside->timer, 0);
}

const struct outside_reading *outside_get_reading(const struct outside *outside) {
    return &outside->reading;
}

void outside_set_config(struct outside *outside, const struct config *config) {
    outside->config = config;
    if (!outside_is_enforced(outside))
        free_parts(outside);
    outside_read_soon(outside);
}

int outside_new(sd_event *event, const struct config *config, const struct outside_options *options,
                struct outside **ret_outside) {
    AUTO(outside_free) struct outside *outside = malloc(sizeof(*outside));
    if (!outside)
        return -ENOMEM;
    *outside = (struct outside){
        .event = event,
        .config = config,
        .options = *options,
        .can_enforce = !options->is_private && sd_booted() > 0 &&
                       access("/sys/fs/cgroup/cgroup.controllers", F_OK) == 0,
    };
    int r = timer_new(event, on_timer, outside, &outside->timer);
    if (r >= 0 && outside->can_enforce)
        r = properties_new(event, &outside->properties);
    if (r < 0)
        return r;
    outside_read_soon(outside);
    *ret_outside = MOVE(outside);
    return 0;
}

void outside_free(struct outside *outside) {
    if (!outside)
        return;
    free_parts(outside);
    properties_free(outside->properties);
    sd_event_source_disable_unref(outside->timer);
    free(outside);
}
