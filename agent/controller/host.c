#include "agent/controller/host.h"

#include "agent/controller/dispatch.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"
#include "sched/outside.h"

#include <assert.h>
#include <stdio.h>

static struct list *place_by_name(struct list *hosts, const char *name) {
    LIST_FOREACH (struct host, host, hosts, link)
        if (strverscmp(host->name, name) > 0)
            return &host->link;
    return hosts;
}

static int set_capacity(struct host *host, const struct node_status *status) {
    struct sched_node_spec spec = {.name = host->name, .capacity = status->capacity};
    memcpy(spec.is_devices, status->is_devices, sizeof(spec.is_devices));
    dispatch_soon(host->controller);
    return sched_node_put(host->controller->sched, &spec, &host->scheduled);
}

static void set_unsettled(struct host *host, bool is_unsettled) {
    if (!is_unsettled)
        list_remove(&host->unsettled_link);
    else if (list_is_empty(&host->unsettled_link))
        list_append(&host->controller->unsettled_hosts, &host->unsettled_link);
}

int host_new(struct controller *controller, const char *name, const struct host_ops *ops,
             void *userdata, struct host **ret_host) {
    const size_t name_size = strlen(name) + 1;
    struct host *host = malloc(sizeof(*host) + name_size);
    if (!host)
        return -ENOMEM;
    *host = (struct host){.controller = controller, .ops = ops, .userdata = userdata};
    memcpy(host->name, name, name_size);
    list_append(place_by_name(&controller->hosts, name), &host->link);
    list_append(&controller->unsettled_hosts, &host->unsettled_link);
    hash_insert(&controller->hosts_by_name, &host->by_name, hash_string(name));
    int r = drain_init(host);
    if (r >= 0)
        r = set_capacity(host, &host->status);
    if (r < 0) {
        host_free(host);
        return r;
    }
    if (controller->has_recovered)
        drain_load(host);
    *ret_host = host;
    return 0;
}

void host_free(struct host *host) {
    assert(host->n_attempts == 0);
    list_remove(&host->link);
    list_remove(&host->unsettled_link);
    hash_remove(&host->controller->hosts_by_name, &host->by_name);
    drain_cleanup(&host->drain);
    node_status_cleanup(&host->status);
    free(host);
}

int host_remove(struct host *host) {
    struct controller *controller = host->controller;
    int r = host->n_attempts > 0 || save_has_hosts(controller) ? -EBUSY : 0;
    if (r == 0)
        r = drain_keep_settings(host);
    if (r == 0)
        r = sched_node_remove(controller->sched, host->scheduled);
    if (r < 0)
        return r;
    host_free(host);
    dispatch_soon(controller);
    return 0;
}

struct host *host_find(const struct controller *controller, const char *name) {
    HASH_FOREACH_MATCH (struct host, host, &controller->hosts_by_name, by_name, hash_string(name))
        if (text_equal(host->name, name))
            return host;
    return NULL;
}

struct host *host_of(const struct controller *controller, const struct sched_node *node) {
    struct sched_node_report report;
    sched_report_node(node, &report);
    return host_find(controller, report.name);
}

struct host_cause host_cause(const struct host *host) {
    struct host_cause cause = host->condition_cause;
    if (host->drain.is_on)
        (void)snprintf(cause.text, sizeof(cause.text), "%s%s%.200s",
                       drain_describe(&host->drain).text,
                       host->condition == NODE_ACTIVE ? "" : ", and ", host->condition_cause.text);
    else if (save_failure(host->controller))
        (void)snprintf(cause.text, sizeof(cause.text), "its database cannot be written: %s",
                       save_failure(host->controller));
    return cause;
}

static enum node_state assess(const struct host *host) {
    if (host->drain.is_on)
        return host->n_attempts > 0 ? NODE_DECOMMISSIONING : NODE_DECOMMISSIONED;
    return save_failure(host->controller) ? NODE_UNHEALTHY : host->condition;
}

static void tell_core(struct host *host) {
    struct controller *controller = host->controller;
    const bool is_away = host->is_expected_back && !host->drain.is_on;
    const enum node_state state = is_away ? NODE_ACTIVE : host->state;
    if (state == host->scheduled_state && is_away == host->is_scheduled_away)
        return;
    host->scheduled_state = state;
    host->is_scheduled_away = is_away;
    sched_node_set_state(controller->sched, host->scheduled, state);
    sched_node_set_away(controller->sched, host->scheduled, is_away);
    dispatch_soon(controller);
}

void host_review(struct host *host) {
    drain_review(host);
    const enum node_state state = assess(host);
    if (state != host->state) {
        host->state = state;
        const struct host_cause cause = host_cause(host);
        const struct log_fields fields = {.node = host->name, .reason = node_state_names[state]};
        log_event(EVENT_NODE_STATE, &fields, "Node %s is %s%s%s.", fields.node, fields.reason,
                  cause.text[0] ? ": " : "", cause.text);
    }
    tell_core(host);
    set_unsettled(host, host->drain.is_on || drain_has_window(&host->drain));
}

void hosts_review(struct controller *controller) {
    LIST_FOREACH (struct host, host, &controller->hosts, link)
        host_review(host);
}

void hosts_review_unsettled(struct controller *controller) {
    LIST_FOREACH (struct host, host, &controller->unsettled_hosts, unsettled_link)
        host_review(host);
}

void host_set_condition(struct host *host, enum node_state condition, const char *cause) {
    outside_history_count_host(host, now_monotonic());
    host->condition = condition;
    (void)snprintf(host->condition_cause.text, sizeof(host->condition_cause.text), "%s",
                   cause ? cause : "");
    host_review(host);
}

void host_set_expected_back(struct host *host, bool is_expected_back) {
    host->is_expected_back = is_expected_back;
}

static void set_pressure(struct host *host, bool short_of_memory) {
    const struct log_fields fields = {.node = host->name};
    log_event(EVENT_MEMORY_PRESSURE, &fields, "Node %s is %s.", fields.node,
              short_of_memory
                  ? "short of memory: evicting borrowed tasks until that passes"
                  : "no longer short of memory: borrowed tasks can start again in a minute");
    sched_node_set_pressure(host->controller->sched, host->scheduled, short_of_memory,
                            now_monotonic());
    dispatch_soon(host->controller);
}

static void set_leftover(struct host *host, const char *queue, int64_t memory_bytes) {
    const int r =
        sched_node_set_leftover(host->controller->sched, host->scheduled, queue, memory_bytes);
    if (r < 0)
        log_errno(r, "Cannot book the files that tasks of queue %s left in memory", queue);
    dispatch_soon(host->controller);
}

static void set_leftovers(struct host *host, json_t *before, json_t *after) {
    const char *queue;
    const json_t *bytes;
    json_object_foreach (before, queue, bytes)
        if (!json_member(after, queue))
            set_leftover(host, queue, 0);
    json_object_foreach (after, queue, bytes)
        if (!json_equal(json_member(before, queue), bytes))
            set_leftover(host, queue, MAX(json_integer_value(bytes), 0));
}

static int set_outside(struct host *host, const json_t *object) {
    struct outside_use use = {0};
    int r = outside_use_from_json(object, &use);
    if (r == 0)
        r = sched_node_set_outside(host->controller->sched, host->scheduled, &use);
    outside_use_cleanup(&use);
    dispatch_soon(host->controller);
    return r < 0 ? log_errno(r, "Cannot book the outside use of node %s", host->name) : 0;
}

int host_take_status(struct host *host, const struct node_status *status) {
    outside_history_count_host(host, now_monotonic());
    struct node_status before = host->status;
    const bool has_same_capacity =
        memcmp(&status->capacity, &before.capacity, sizeof(before.capacity)) == 0 &&
        memcmp(status->is_devices, before.is_devices, sizeof(before.is_devices)) == 0;
    const int r = has_same_capacity ? 0 : set_capacity(host, status);
    if (status->short_of_memory != before.short_of_memory)
        set_pressure(host, status->short_of_memory);
    if (status->swap_bytes != before.swap_bytes) {
        sched_node_set_swap(host->controller->sched, host->scheduled, status->swap_bytes);
        dispatch_soon(host->controller);
    }
    set_leftovers(host, before.leftovers, status->leftovers);
    const bool keeps_outside = status->outside == before.outside ||
                               json_equal(status->outside, before.outside) ||
                               set_outside(host, status->outside) < 0;
    host->status = *status;
    json_incref(status->leftovers);
    host->status.outside = json_incref(keeps_outside ? before.outside : status->outside);
    node_status_cleanup(&before);
    if (r < 0) {
        host->status.capacity = before.capacity;
        memcpy(host->status.is_devices, before.is_devices, sizeof(before.is_devices));
    }
    return r;
}

bool host_take_report(struct host *host, const struct report *report) {
    struct attempt *attempt = attempt_by_id(host->controller, report->id);
    if (!attempt)
        return false;
    attempt_take_report(host->controller, attempt, report);
    return true;
}

void host_give_up_attempt(struct host *host, struct attempt_id id, enum end_reason reason,
                          const char *message, usec_t last_seen_realtime) {
    struct attempt *attempt = attempt_by_id(host->controller, id);
    if (!attempt)
        return;
    attempt->may_still_run = !attempt->order.is_fenced;
    attempt_give_up(host->controller, attempt, reason, message, last_seen_realtime);
}

void hosts_load_drains(struct controller *controller) {
    LIST_FOREACH (struct host, host, &controller->hosts, link) {
        drain_load(host);
        set_unsettled(host, true);
    }
}

int hosts_put(const struct controller *controller, struct store_batch *batch) {
    int r = 0;
    LIST_FOREACH (struct host, host, &controller->hosts, link)
        if (r == 0)
            r = drain_put(host, batch);
    return r;
}

struct hosts_total hosts_sum(const struct controller *controller) {
    struct hosts_total total = {0};
    LIST_FOREACH (struct host, host, &controller->hosts, link) {
        struct sched_node_report node;
        sched_report_node(host->scheduled, &node);
        total.counts[host->state]++;
        for (int i = 0; i < RESOURCE_MAX; i++) {
            total.capacity.amount[i] += node.capacity.amount[i];
            total.active_capacity.amount[i] +=
                host->state == NODE_ACTIVE ? node.capacity.amount[i] : 0;
            total.used.amount[i] += node.used.amount[i];
        }
    }
    return total;
}
