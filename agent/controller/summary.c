#include "agent/controller/summary.h"

#include "agent/timer.h"
#include "base/clock.h"
#include "systemd/notify.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#define REVIEW_DELAY_USEC (USEC_PER_SEC / 2)

struct summary summary_make(const struct controller *controller) {
    struct sched_queue_report queue;
    struct sched_queue_report total = {0};
    for (size_t i = 0; sched_report_queue(controller->sched, i, &queue); i++) {
        if (strchr(queue.path, '.'))
            continue; /* its parent has counted it */
        total.n_running_tasks += queue.n_running_tasks;
        total.n_waiting_tasks += queue.n_waiting_tasks;
        total.n_claims += queue.n_claims;
        total.borrowed.amount[RESOURCE_CPUS] += queue.borrowed.amount[RESOURCE_CPUS];
    }
    struct sched_node_report node;
    sched_report_node(controller->sched_node, &node);

    struct summary summary;
    const bool is_active = node.state == NODE_ACTIVE;
    (void)snprintf(summary.text, sizeof(summary.text),
                   "%s%s%" PRIu64 " running, %" PRIu64 " waiting, %" PRIu64
                   " claiming; %s of %s CPUs (%s borrowed), %s of %s memory",
                   is_active ? "" : node_state_names[node.state], is_active ? "" : ": ",
                   total.n_running_tasks, total.n_waiting_tasks, total.n_claims,
                   format_milli(node.used.amount[RESOURCE_CPUS]).text,
                   format_milli(node.capacity.amount[RESOURCE_CPUS]).text,
                   format_milli(total.borrowed.amount[RESOURCE_CPUS]).text,
                   format_size(node.used.amount[RESOURCE_MEMORY]).text,
                   format_size(node.capacity.amount[RESOURCE_MEMORY]).text);
    return summary;
}

static int on_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct controller *controller = userdata;
    notify_status(summary_make(controller).text);
    /* Once a burst is over, give back what it took. */
    if (controller->is_busy) {
        controller->is_busy = false;
        timer_arm(controller->summary_timer, now_monotonic() + REVIEW_DELAY_USEC);
    } else {
        store_release_memory(controller->store);
#ifdef __GLIBC__
        (void)malloc_trim(0);
#endif
    }
    return 0;
}

void summary_review(struct controller *controller) {
    controller->is_busy = true;
    if (!controller->summary_timer &&
        timer_new(controller->event, on_due, controller, &controller->summary_timer) < 0)
        return;
    if (!timer_is_armed(controller->summary_timer))
        timer_arm(controller->summary_timer, now_monotonic() + REVIEW_DELAY_USEC);
}
