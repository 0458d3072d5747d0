#include "agent/controller/host.h"
#include "agent/controller/private.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "systemd/notify.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#define REVIEW_DELAY_USEC (USEC_PER_SEC / 2)

static struct formatted describe_hosts(const struct controller *controller,
                                       const struct hosts_total *hosts) {
    struct formatted prefix = {""};
    const struct host *first = LIST_FIRST(&controller->hosts, struct host, link);
    if (controller->options->names_nodes)
        (void)snprintf(prefix.text, sizeof(prefix.text),
                       "leading %zu nodes (%zu active): ", controller->hosts_by_name.count,
                       hosts->counts[NODE_ACTIVE]);
    else if (first && first->state != NODE_ACTIVE)
        (void)snprintf(prefix.text, sizeof(prefix.text), "%s: ", node_state_names[first->state]);
    return prefix;
}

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
    const struct hosts_total hosts = hosts_sum(controller);

    struct summary summary;
    (void)snprintf(summary.text, sizeof(summary.text),
                   "%s%" PRIu64 " running, %" PRIu64 " waiting, %" PRIu64
                   " claiming; %s of %s CPUs (%s borrowed), %s of %s memory",
                   describe_hosts(controller, &hosts).text, total.n_running_tasks,
                   total.n_waiting_tasks, total.n_claims,
                   format_milli(hosts.used.amount[RESOURCE_CPUS]).text,
                   format_milli(hosts.capacity.amount[RESOURCE_CPUS]).text,
                   format_milli(total.borrowed.amount[RESOURCE_CPUS]).text,
                   format_size(hosts.used.amount[RESOURCE_MEMORY]).text,
                   format_size(hosts.capacity.amount[RESOURCE_MEMORY]).text);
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
