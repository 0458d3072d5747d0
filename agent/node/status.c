#include "agent/node/devices.h"
#include "agent/node/internal.h"
#include "agent/node/link.h"
#include "agent/runtime/health-command.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <stdio.h>

const struct node_status *node_get_status(const struct node *node) {
    return &node->status;
}

void status_set_capacity(struct node *node) {
    node->status.names = node->config->policy.resource_names;
    node->status.capacity = node->config->node.capacity;
    for (int i = 0; i < RESOURCE_MAX; i++)
        node->status.is_devices[i] = node->config->node.device_files[i] != NULL;
}

void status_review_health(struct node *node) {
    struct node_status *status = &node->status;
    const char *failure = node->prolog_fault.text[0] ? node->prolog_fault.text
                                                     : health_command_failure(node->health_command);
    const char *fault = node->fault.text[0] || !failure ? node->fault.text : failure;
    const bool is_checking = health_command_awaits_verdict(node->health_command);
    if (is_checking == status->is_checking && text_equal(fault, status->fault))
        return;
    status->is_checking = is_checking;
    (void)snprintf(status->fault, sizeof(status->fault), "%s", fault);
    node->events.status_changed(node->userdata);
}

void node_check_health(struct node *node) {
    health_command_configure(node->health_command, &node->config->node);
    status_review_health(node);
}

void status_set_leftover(struct node *node, const char *queue, int64_t memory_bytes) {
    json_t *before = node->status.leftovers;
    AUTO_JSON json_t *after = before ? json_copy(before) : json_object();
    if (!after || json_object_set_new(after, queue, json_integer(memory_bytes)) < 0) {
        log_errno(-ENOMEM, "Cannot book the files that tasks of queue %s left in memory", queue);
        return;
    }
    if (memory_bytes == 0)
        (void)json_object_del(after, queue);
    json_decref(before);
    node->status.leftovers = MOVE(after);
    node->events.status_changed(node->userdata);
}

static void on_verdict(void *userdata) {
    status_review_health(userdata);
}

static void on_pressure(void *userdata, bool short_of_memory) {
    struct node *node = userdata;
    node->status.short_of_memory = short_of_memory;
    outside_read_soon(node->outside);
    node->events.status_changed(node->userdata);
}

int status_init(struct node *node) {
    status_set_capacity(node);
    const int r = health_command_new(node->event, on_verdict, node, &node->health_command);
    return r < 0 ? r
                 : pressure_watch_new(node->event, node->config->node.reserved_memory_bytes,
                                      on_pressure, node, &node->pressure);
}

void status_take_outside(struct node *node) {
    json_decref(node->status.outside);
    node->status.outside = json_incref(outside_get_use(node->outside));
}

static struct tasks_place locate_tasks(const struct node *node) {
    struct tasks_place tasks = {.keeper_pid = link_keeper_pid(node->link)};
    cgroup_tree_directory(node->tree, CGROUP_COUNT_CPU, tasks.cpu_cgroup, sizeof(tasks.cpu_cgroup));
    cgroup_tree_directory(node->tree, CGROUP_COUNT_MEMORY, tasks.memory_cgroup,
                          sizeof(tasks.memory_cgroup));
    return tasks;
}

void status_follow_tree(struct node *node) {
    const struct tasks_place tasks = locate_tasks(node);
    outside_set_tasks(node->outside, &tasks);
}

static void on_outside_changed(void *userdata) {
    struct node *node = userdata;
    status_take_outside(node);
    node->events.status_changed(node->userdata);
}

static struct task_gpus get_task_gpus(void *userdata) {
    const struct node *node = userdata;
    return (struct task_gpus){link_keeper_pid(node->link), devices_gpus_in_use(node)};
}

static void on_gpus_known(void *userdata) {
    start_send_waiting(userdata);
}

void node_set_outside_orders(struct node *node, const struct outside_order *orders,
                             size_t n_orders) {
    outside_set_orders(node->outside, orders, n_orders);
}

static int64_t get_residue_bytes(void *userdata) {
    return page_out_residue_bytes(userdata);
}

int status_watch_outside(struct node *node) {
    const struct outside_options options = {
        .state_directory = node->state_directory,
        .is_private = node->is_private,
        .changed = on_outside_changed,
        .booked_memory = precedence_booked_memory,
        .get_residue_bytes = get_residue_bytes,
        .get_task_gpus = get_task_gpus,
        .gpus_known = on_gpus_known,
        .weighing = {shares_list_queues, shares_on_weights_changed},
        .userdata = node,
    };
    const struct tasks_place tasks = locate_tasks(node);
    const int r = outside_new(node->event, node->config, &options, &tasks, &node->outside);
    if (r >= 0)
        status_take_outside(node);
    return r;
}

void status_clear(struct node *node) {
    outside_free(MOVE(node->outside));
    health_command_free(node->health_command);
    pressure_watch_free(node->pressure);
    node_status_cleanup(&node->status);
}
