#include "agent/outside/protection.h"

#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "sched/memory-share.h"
#include "systemd/journal.h"

/* It rises soon and falls late, so that a stream of short tasks costs systemd few calls. */
#define RISE_AFTER_USEC USEC_PER_SEC
#define FALL_AFTER_USEC (10 * USEC_PER_SEC)
/* The MemoryLow= of capsched.service, which is in the same slice. */
#define AGENT_BYTES (64 * MIB)

struct protection {
    struct properties *properties;
    booked_memory_t *booked;
    void *userdata;
    sd_event_source *timer;
    bool is_review_due;
    int64_t machine_bytes; /* 0 until the first reading */
    int64_t outside_bytes;
    int64_t booked_bytes; /* the most in the recent past */
    usec_t fall_at;
};

static void protect(struct protection *protection, int64_t bytes) {
    const struct unit_value values[] = {{"capsched.slice", (uint64_t)(bytes + AGENT_BYTES)},
                                        {"capsched-tasks.service", (uint64_t)bytes}};
    const int r = properties_want(protection->properties, "MemoryLow", values,
                                  bytes > 0 ? ARRAY_SIZE(values) : 0);
    if (r < 0)
        (void)log_errno(r, "Cannot protect the memory of guaranteed tasks");
}

static void apply(struct protection *protection) {
    protect(protection, memory_to_protect(protection->booked_bytes, protection->machine_bytes,
                                          protection->outside_bytes));
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct protection *protection = userdata;
    const usec_t now = now_monotonic();
    const int64_t booked_bytes = protection->booked(protection->userdata, NULL);
    protection->is_review_due = false;
    if (booked_bytes >= protection->booked_bytes || now >= protection->fall_at) {
        protection->booked_bytes = booked_bytes;
        protection->fall_at = USEC_NEVER;
    } else if (protection->fall_at == USEC_NEVER) {
        protection->fall_at = now + FALL_AFTER_USEC;
    }
    timer_arm(protection->timer, protection->fall_at);
    apply(protection);
    return 0;
}

void protection_review_soon(struct protection *protection) {
    if (protection->is_review_due)
        return;
    protection->is_review_due = true;
    timer_arm(protection->timer, now_monotonic() + RISE_AFTER_USEC);
}

void protection_update(struct protection *protection, const struct outside_reading *reading) {
    protection->machine_bytes = reading->machine_memory_bytes;
    protection->outside_bytes = 0;
    for (size_t i = 0; i < reading->n_holders; i++)
        protection->outside_bytes += reading->holders[i].holder.memory_bytes;
    apply(protection);
}

int protection_new(sd_event *event, struct properties *properties, booked_memory_t *booked,
                   void *userdata, struct protection **ret_protection) {
    AUTO_FREE struct protection *protection = malloc(sizeof *protection);
    if (!protection)
        return -ENOMEM;
    *protection = (struct protection){
        .properties = properties, .booked = booked, .userdata = userdata, .fall_at = USEC_NEVER};
    const int r = timer_new(event, on_timer, protection, &protection->timer);
    if (r < 0)
        return r;
    protection_review_soon(protection);
    *ret_protection = MOVE(protection);
    return 0;
}

void protection_free(struct protection *protection) {
    if (!protection)
        return;
    protect(protection, 0);
    sd_event_source_disable_unref(protection->timer);
    free(protection);
}
