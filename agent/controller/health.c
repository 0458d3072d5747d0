#include "agent/controller/health.h"

#include "agent/controller/dispatch.h"
#include "agent/controller/health-command.h"
#include "agent/controller/save.h"
#include "agent/timer.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

/* Its value is "no", or the moment since the epoch at which the drain stops tasks. */
static const char drain_setting[] = "drain";

/* `health-command` runs this many `monitor-interval`s apart. */
enum {
    CHECK_EVERY_INTERVALS = 10
};

struct health {
    struct health_command *command;
    enum node_state state;
    char cause[512];
    bool is_draining;
    usec_t drain_until_realtime;
    sd_event_source *drain_timer;
};

static int on_drain_timeout(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct controller *controller = userdata;
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id) {
        if (!attempt->run)
            continue;
        const usec_t kill_at =
            usec_add(now_monotonic(), sched_queue_grace(controller->sched, attempt->queue));
        free(attempt->message);
        attempt->message = strdup("Its node was drained.");
        sched_run_stopping(controller->sched, attempt->run, kill_at);
        attempt_order_stop(controller, attempt, END_NODE_LOST, kill_at);
    }
    return 0;
}

static void on_verdict(void *userdata) {
    health_review(userdata);
    dispatch_soon(userdata);
}

int health_new(struct controller *controller) {
    controller->health = calloc(1, sizeof(struct health));
    if (!controller->health)
        return -ENOMEM;
    const int r = timer_new(controller->event, on_drain_timeout, controller,
                            &controller->health->drain_timer);
    return r < 0 ? r
                 : health_command_new(controller->event, on_verdict, controller,
                                      &controller->health->command);
}

void health_free(struct health *health) {
    if (!health)
        return;
    health_command_free(health->command);
    sd_event_source_disable_unref(health->drain_timer);
    free(health);
}

static void set_drain(struct health *health, bool is_draining, usec_t timeout) {
    health->is_draining = is_draining;
    health->drain_until_realtime = usec_add(now_realtime(), timeout);
    timer_arm(health->drain_timer, usec_add(now_monotonic(), timeout));
}

void health_load(struct controller *controller, struct store_reader *reader) {
    AUTO(store_cursor_end) struct store_cursor cursor = store_select_setting(reader, drain_setting);
    struct setting_row row;
    int64_t until;
    if (store_next(&cursor, &row) && row.value && !parse_integer(row.value, 0, USEC_NEVER, &until))
        set_drain(controller->health, true,
                  until == USEC_NEVER ? USEC_NEVER : MAX(until - now_realtime(), 0));
}

int health_put(const struct controller *controller, struct store_batch *batch) {
    char value[32] = "no";
    if (controller->health->is_draining)
        (void)snprintf(value, sizeof(value), "%" PRId64, controller->health->drain_until_realtime);
    return store_batch_put(batch, TABLE_SETTINGS, &(struct setting_row){drain_setting, value});
}

void health_reconfigure(struct controller *controller) {
    const struct node_config *node = &controller->config->node;
    const int r = health_command_set(controller->health->command, node->health_command,
                                     mul_div(node->monitor_interval, CHECK_EVERY_INTERVALS, 1));
    if (r < 0)
        log_errno(r, "Cannot change the health-command");
    health_review(controller);
}

static enum node_state assess(const struct controller *controller, char *ret_cause, size_t size) {
    if (controller->health->is_draining) {
        (void)snprintf(ret_cause, size, "an admin drained it");
        return controller->attempts.count > 0 ? NODE_DECOMMISSIONING : NODE_DECOMMISSIONED;
    }
    if (save_failure(controller)) {
        (void)snprintf(ret_cause, size, "its database cannot be written: %s",
                       save_failure(controller));
        return NODE_UNHEALTHY;
    }
    const char *failure = node_fault(controller->node);
    if (!failure)
        failure = health_command_failure(controller->health->command);
    (void)snprintf(ret_cause, size, "%s", failure ? failure : "");
    return failure ? NODE_UNHEALTHY : NODE_ACTIVE;
}

void health_review(struct controller *controller) {
    struct health *health = controller->health;
    const enum node_state state = assess(controller, health->cause, sizeof(health->cause));
    if (state == health->state)
        return;
    health->state = state;
    const struct log_fields fields = {.node = controller->node_name,
                                      .reason = node_state_names[state]};
    log_event(EVENT_NODE_STATE, &fields, "Node %s is %s%s%s.", fields.node, fields.reason,
              health->cause[0] ? ": " : "", health->cause);
    sched_node_set_state(controller->sched, controller->sched_node, state);
    dispatch_soon(controller);
}

void health_set_pressure(struct controller *controller, bool short_of_memory) {
    const struct log_fields fields = {.node = controller->node_name};
    log_event(EVENT_MEMORY_PRESSURE, &fields, "Node %s is %s.", fields.node,
              short_of_memory
                  ? "short of memory: evicting borrowed tasks until that passes"
                  : "no longer short of memory: borrowed tasks can start again in a minute");
    sched_node_set_pressure(controller->sched, controller->sched_node, short_of_memory,
                            now_monotonic());
    dispatch_soon(controller);
}

bool health_awaits_verdict(const struct controller *controller) {
    return health_command_awaits_verdict(controller->health->command);
}

const char *health_cause(const struct controller *controller) {
    return controller->health->cause[0] ? controller->health->cause : NULL;
}

void health_drain(struct controller *controller, usec_t timeout) {
    set_drain(controller->health, true, timeout);
    save_health(controller);
    health_review(controller);
}

void health_undrain(struct controller *controller) {
    set_drain(controller->health, false, USEC_NEVER);
    save_health(controller);
    health_review(controller);
}
