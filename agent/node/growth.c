/* Elastic memory: finds what a task needs, reports when that nears its booking, and gives the
 * kernel each booking that the controller grants. The controller stops a task that can get no
 * more. A fixed limit that an update has raised takes the same way to the kernel. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"

/* A task that ends sooner costs nothing here. */
#define FIRST_CHECK_USEC (100 * USEC_PER_MSEC)
#define SHORTEST_PAUSE_USEC (20 * USEC_PER_MSEC)
#define FASTEST_BYTES_PER_SEC (4 * GIB)
/* A report is repeated, since room may have come free. */
#define ASK_AGAIN_USEC (250 * USEC_PER_MSEC)
#define ASK_AGAIN_WITHIN_BOOKING_USEC (10 * USEC_PER_SEC)

void growth_note_need(struct execution *execution, int64_t needed_bytes) {
    struct growth *growth = &execution->growth;
    const int64_t booked_bytes = execution->ledger->memory_bytes;
    const usec_t now = now_monotonic();
    const usec_t pause =
        needed_bytes > booked_bytes ? ASK_AGAIN_USEC : ASK_AGAIN_WITHIN_BOOKING_USEC;
    growth->needed_bytes = memory_is_tight(needed_bytes, booked_bytes) ? needed_bytes : 0;
    if (growth->needed_bytes == 0 ||
        (growth->asked_with_bytes == booked_bytes && now < growth->asked + pause))
        return;
    growth->asked = now;
    growth->asked_with_bytes = booked_bytes;
    CRASH_POINT("node-growth-needed");
    execution_send_report(execution);
}

void growth_take_booking(struct execution *execution, const struct resources *booking) {
    struct ledger *ledger = execution->ledger;
    if (booking->amount[RESOURCE_MEMORY] <= ledger->memory_bytes)
        return;
    CRASH_POINT("node-growth-granted");
    ledger->vmem_bytes = booking->amount[RESOURCE_VMEM];
    ledger->memory_bytes = booking->amount[RESOURCE_MEMORY];
    CRASH_POINT("node-growth-recorded");
    execution->precedence = (struct precedence){0}; /* its protection follows */
    outside_note_bookings(execution->node->outside);
    execution_wake(execution);
}

static int on_event(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *userdata) {
    struct execution *execution = userdata;
    execution->growth.is_waiting_for_event = false;
    execution_advance(execution);
    return 0;
}

/* False if there will be no event, and the task has to be polled. */
static bool wait_for_event(struct execution *execution, int fd) {
    sd_event_source **source = &execution->growth.source;
    if (fd < 0 || (!*source && sd_event_add_io(execution->node->event, source, fd, EPOLLPRI,
                                               on_event, execution) < 0))
        return false;
    return sd_event_source_set_enabled(*source, SD_EVENT_ONESHOT) >= 0;
}

/* What a task takes beyond its booking may be another's, so it is seen before it gets there. */
static usec_t safe_pause(const struct ledger *ledger, int64_t needed_bytes) {
    const int64_t unused_bytes = MAX(ledger->memory_bytes - needed_bytes, 0);
    return MAX(mul_div(unused_bytes, USEC_PER_SEC, FASTEST_BYTES_PER_SEC), SHORTEST_PAUSE_USEC);
}

/* Page cache raises events all the time, so they too are heeded only after a pause. */
static void check(struct execution *execution, usec_t now) {
    struct growth *growth = &execution->growth;
    const int fd = cgroup_task_growth_fd(execution->cgroup);
    const int64_t needed_bytes = cgroup_task_needed_memory(execution->cgroup);
    const usec_t pause = safe_pause(execution->ledger, needed_bytes);
    growth->next_check = now + MIN(pause, execution->node->config->node.monitor_interval);
    growth->is_waiting_for_event =
        needed_bytes <= execution->ledger->memory_bytes && wait_for_event(execution, fd);
    growth_note_need(execution, needed_bytes);
}

static usec_t follow_fixed_limit(struct execution *execution, usec_t now) {
    const int64_t bytes = execution->ledger->memory_bytes;
    if (execution->growth.limit_bytes == bytes || bytes <= 0 || bytes == UNLIMITED)
        return USEC_NEVER;
    if (cgroup_task_raise_limit(execution->cgroup, bytes) < 0)
        return now + ASK_AGAIN_USEC;
    execution->growth.limit_bytes = bytes;
    return USEC_NEVER;
}

usec_t growth_follow(struct execution *execution, usec_t now) {
    const struct ledger *ledger = execution->ledger;
    struct growth *growth = &execution->growth;
    if (!ledger->is_elastic)
        return follow_fixed_limit(execution, now);
    if (ledger->frozen || !node_kernel_limits_memory(execution->node))
        return USEC_NEVER;
    const usec_t first_check = ledger->started + MIN(safe_pause(ledger, 0), FIRST_CHECK_USEC);
    if (now < first_check)
        return first_check;
    if (growth->limit_bytes != ledger->memory_bytes) {
        if (cgroup_task_grow(execution->cgroup, ledger->memory_bytes) < 0)
            return now + ASK_AGAIN_USEC;
        CRASH_POINT("node-growth-applied");
        growth->limit_bytes = ledger->memory_bytes;
        growth->is_waiting_for_event = false;
    }
    if (!growth->is_waiting_for_event && now >= growth->next_check)
        check(execution, now);
    return growth->is_waiting_for_event ? USEC_NEVER : growth->next_check;
}

void growth_clear(struct growth *growth) {
    sd_event_source_disable_unref(growth->source);
    *growth = (struct growth){0};
}
