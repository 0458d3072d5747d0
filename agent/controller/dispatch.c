#include "agent/controller/dispatch.h"

#include "agent/controller/host.h"
#include "agent/controller/launch-loader.h"
#include "agent/controller/recent-use.h"
#include "agent/controller/reclaim.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "sched/outside.h"

/* A pass that has more to do than this lets requests and exits in before it goes on. */
#define PASS_BUDGET_USEC (5 * USEC_PER_MSEC)
#define PASS_PAUSE_USEC (USEC_PER_MSEC / 2)
#define STALE_AFTER_USEC USEC_PER_SEC
#define OUT_OF_MEMORY_PAUSE_USEC USEC_PER_SEC

struct dispatcher {
    sd_event_source *soon;
    sd_event_source *wakeup;
    sd_event_source *offer_again;
    usec_t last_pass; /* monotonic */
    bool is_passing;  /* a pass is under way, or has paused and will go on */
};

static void set_initialized(struct controller *controller, struct job *job, bool is_initialized) {
    job->is_initialized = is_initialized;
    if (is_initialized)
        launch_loader_load(controller, job);
    else
        launch_loader_review(controller, job);
}

static void send_outside_orders(const struct controller *controller,
                                const struct sched_node *node) {
    struct host *host = host_of(controller, node);
    const struct outside_order *orders;
    const size_t n_orders = sched_node_outside_orders(node, &orders);
    host->ops->set_outside_orders(host, orders, n_orders);
}

static void execute(struct controller *controller, const struct sched_action *action) {
    switch (action->kind) {
    case SCHED_START:
        set_initialized(controller, action->job_userdata, false); /* it has left the window */
        attempt_begin(controller, action);
        break;
    case SCHED_INITIALIZE:
    case SCHED_UNLOAD:
        set_initialized(controller, action->job_userdata, action->kind == SCHED_INITIALIZE);
        break;
    case SCHED_RECLAIM_OUTSIDE:
        send_outside_orders(controller, action->node);
        break;
    case SCHED_RESERVE:
        break; /* the core keeps the reservation itself */
    case SCHED_CLAIM:
    case SCHED_UNCLAIM:
    case SCHED_MISS:
        reclaim_note_claim(controller, action);
        break;
    case SCHED_WARN:
    case SCHED_KILL:
    case SCHED_PARDON:
    case SCHED_SUSPEND:
    case SCHED_PAGE_OUT:
    case SCHED_RESUME:
    case SCHED_OBSERVE:
    case SCHED_PROMOTE:
    case SCHED_DEMOTE:
        reclaim_act_on_run(controller, action);
        break;
    }
}

static void run_pass(struct controller *controller) {
    struct dispatcher *dispatcher = controller->dispatcher;
    const usec_t began = now_monotonic();
    struct sched_action action;
    int r;
    dispatcher->is_passing = controller->has_recovered && !controller->is_paused;
    if (!dispatcher->is_passing)
        return;
    dispatcher->last_pass = began;
    while ((r = sched_next_action(controller->sched, began, &action)) > 0) {
        execute(controller, &action);
        const usec_t now = now_monotonic();
        if (now - began > PASS_BUDGET_USEC) {
            timer_arm(dispatcher->wakeup, now + PASS_PAUSE_USEC);
            return;
        }
    }
    dispatcher->is_passing = false;
    if (r < 0)
        log_errno(r, "Cannot schedule for now");
    timer_arm(dispatcher->wakeup,
              r < 0 ? began + OUT_OF_MEMORY_PAUSE_USEC : sched_wakeup(controller->sched));
    launch_loader_sweep(controller);
    hosts_review_unsettled(controller);
    recent_use_review(controller);
    summary_review(controller);
}

static int on_soon(UNUSED sd_event_source *source, void *userdata) {
    run_pass(userdata);
    return 0;
}

static int on_wakeup(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    run_pass(userdata);
    return 0;
}

static int on_offer_again(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct controller *controller = userdata;
    HASH_FOREACH (struct job, job, &controller->jobs, by_id)
        job_offer(controller, job);
    return 0;
}

int dispatcher_new(struct controller *controller) {
    struct dispatcher *dispatcher = calloc(1, sizeof(*dispatcher));
    if (!dispatcher)
        return -ENOMEM;
    controller->dispatcher = dispatcher;
    int r = deferred_new(controller->event, on_soon, controller, &dispatcher->soon);
    if (r >= 0)
        r = timer_new(controller->event, on_offer_again, controller, &dispatcher->offer_again);
    if (r >= 0)
        r = timer_new(controller->event, on_wakeup, controller, &dispatcher->wakeup);
    /* Ahead of the node's work on other ends, so that the keeper has a task to start meanwhile. */
    if (r >= 0)
        r = sd_event_source_set_priority(dispatcher->soon, SD_EVENT_PRIORITY_NORMAL - 1);
    /* Deadlines go ahead of any number of requests. */
    if (r >= 0)
        r = sd_event_source_set_priority(dispatcher->wakeup, SD_EVENT_PRIORITY_IMPORTANT);
    return MIN(r, 0);
}

void dispatcher_free(struct dispatcher *dispatcher) {
    if (!dispatcher)
        return;
    sd_event_source_disable_unref(dispatcher->soon);
    sd_event_source_disable_unref(dispatcher->wakeup);
    sd_event_source_disable_unref(dispatcher->offer_again);
    free(dispatcher);
}

/* With no change pending, this is no different from a timer that goes off early. */
void controller_catch_up(struct controller *controller) {
    const struct dispatcher *dispatcher = controller->dispatcher;
    if (!dispatcher->is_passing && !timer_is_armed(dispatcher->soon) &&
        now_monotonic() - dispatcher->last_pass > STALE_AFTER_USEC)
        run_pass(controller);
}

void dispatch_soon(struct controller *controller) {
    if (!controller->dispatcher->is_passing)
        deferred_arm(controller->dispatcher->soon);
}

void dispatch_offer_later(struct controller *controller, struct job *job) {
    job_withdraw(controller, job);
    if (!timer_is_armed(controller->dispatcher->offer_again))
        timer_arm(controller->dispatcher->offer_again, now_monotonic() + OUT_OF_MEMORY_PAUSE_USEC);
}
