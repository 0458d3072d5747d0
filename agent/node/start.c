/* From an order to the keeper. A cgroup is made only when its request is sent, and only a few
 * are under way at once, so that a burst of starts neither stalls the event loop nor depends on a
 * keeper being there. */
#include "agent/keeper/launch.h"
#include "agent/node/devices.h"
#include "agent/node/internal.h"
#include "agent/node/link.h"
#include "agent/runtime/discard.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/crash.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

enum {
    SENT_MAX = 16
};

void start_request_free(struct start_request *request) {
    if (!request)
        return;
    assert(!request->is_sent || request->execution->node->n_sent > 0);
    if (request->is_sent && --request->execution->node->n_sent == 0)
        node_use_idle_time(request->execution->node);
    list_remove(&request->link);
    for (size_t i = 0; i < KEEPER_STREAM_FDS; i++)
        discard_fd(request->uid, &request->stream_fds[i]);
    free(request->launch);
    free(request);
}

DEFINE_AUTO(struct start_request *, start_request_free);

static int encode_launch(const struct node *node, const struct order *order,
                         struct start_request *request) {
    const struct order_start *start = order->start;
    const struct job_launch *launch = start->launch;
    AUTO(strings_free) char **ours = NULL;
    const int r = environment_of_node(node, order, &ours);
    if (r < 0)
        return r;
    AUTO_FREE char **environment = environment_merge(launch->environment, ours);
    if (!environment)
        return -ENOMEM;
    struct ulimits ulimits = launch->ulimits;
    ulimits_raise(&ulimits, node->config->node.least_ulimits);
    const struct ulimits_text ulimits_text = ulimits_format(&ulimits);
    const struct copy_name copy_name = note_copy_name(order);
    const struct launch description = {
        .uid = start->credentials.uid,
        .gid = start->credentials.gid,
        .groups = start->credentials.groups,
        .n_groups = start->credentials.n_groups,
        .umask = launch->umask,
        .append = start->append,
        .terminal = launch->terminal,
        .oom_score = precedence_score(node, order->booking.borrowed),
        .directory = launch->directory,
        .output_path = start->output_path,
        .error_path = start->error_path,
        .text = launch->script,
        .command = launch->command,
        .environment = environment,
        .ulimits = ulimits_text.text,
        .copy_name = copy_name.text,
        .mount_points = launch->mount_points,
    };
    return launch_encode(&description, &request->launch, &request->launch_bytes);
}

static int copy_streams(const int *fds, struct start_request *request) {
    for (size_t i = 0; i < KEEPER_STREAM_FDS; i++)
        if (fds[i] >= 0 && (request->stream_fds[i] = fcntl(fds[i], F_DUPFD_CLOEXEC, 0)) < 0)
            return -errno;
    return 0;
}

static int request_new(const struct node *node, const struct order *order,
                       struct start_request **ret_request) {
    const struct order_start *start = order->start;
    AUTO(start_request_free) struct start_request *request = malloc(sizeof *request);
    if (!request)
        return -ENOMEM;
    *request =
        (struct start_request){.uid = start->credentials.uid,
                               .has_streams = start->stream_fds != NULL,
                               .unchecked_gpus = devices_gpus_of(node, &order->booking.devices)};
    for (size_t i = 0; i < KEEPER_STREAM_FDS; i++)
        request->stream_fds[i] = -1;
    list_init(&request->link);
    int r = request->has_streams ? copy_streams(start->stream_fds, request) : 0;
    if (r == 0)
        r = encode_launch(node, order, request);
    if (r != 0)
        return r;
    *ret_request = MOVE(request);
    return 0;
}

/* The mark is known only once the cgroup is made, so it is added to the encoded launch. */
static int add_mark(struct start_request *request, const char *mark) {
    if (!mark || request->is_marked)
        return 0;
    const int r = launch_add_variable(&request->launch, &request->launch_bytes, mark);
    request->is_marked = r == 0;
    return r;
}

static int64_t max_processes(const struct config *config, int64_t cpus_milli) {
    if (!config->max_task_processes_is_per_cpu)
        return config->max_task_processes;
    return mul_div(config->max_task_processes, MAX(cpus_milli, MILLI), MILLI);
}

int start_make_cgroup(struct node *node, const struct order *order,
                      struct cgroup_task **ret_cgroup) {
    const struct attempt_booking *booking = &order->booking;
    const int64_t cpus_milli = booking->resources.amount[RESOURCE_CPUS];
    struct cgroup_limits limits = {.cpus_milli = cpus_milli,
                                   .memory_bytes = booking->resources.amount[RESOURCE_MEMORY],
                                   .is_elastic = order->is_elastic,
                                   .max_processes = max_processes(node->config, cpus_milli)};
    int r = devices_find_denied(node, &booking->devices, &limits.denied);
    if (r < 0)
        return r;
    const struct attempt_name name = attempt_name(order->id);
    leftover_cgroups_drop(node->leftover_cgroups, name.text);
    r = cgroup_task_create(node->tree, booking->queue, name.text, &limits, ret_cgroup);
    free(limits.denied.ranges);
    return r;
}

static int give_cgroup(struct execution *execution) {
    struct node *node = execution->node;
    const struct order order = execution_order(execution);
    struct cgroup_task *cgroup = NULL;
    const int r = start_make_cgroup(node, &order, &cgroup);
    if (r < 0)
        return r;
    execution_attach_cgroup(execution, cgroup);
    execution->growth.limit_bytes = execution->ledger->memory_bytes;
    CRASH_POINT("node-start-cgroup");
    return 0;
}

static int open_entry(const struct cgroup_entry *entry, struct keeper_message *message) {
    if (entry->directory &&
        (message->cgroup_fd = open(entry->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return -errno;
    for (size_t i = 0; i < entry->n_files; i++)
        if ((message->join_fds[message->n_join_fds++] =
                 open(entry->files[i], O_WRONLY | O_CLOEXEC)) < 0)
            return -errno;
    return 0;
}

static int send_request(struct start_request *request) {
    const struct execution *execution = request->execution;
    const struct cgroup_entry *entry = cgroup_task_entry(execution->cgroup);
    struct keeper_message message = KEEPER_MESSAGE(KEEPER_START);
    int r = add_mark(request, entry->mark);
    if (r == 0)
        r = open_entry(entry, &message);
    if (r == 0 && request->has_streams)
        r = keeper_wrap_streams(request->stream_fds, &message.streams_fd);
    if (r == 0) {
        message.slot = execution->slot;
        message.serial = record_serial(execution->record);
        message.payload = request->launch;
        message.payload_bytes = request->launch_bytes;
        r = link_send(execution->node->link, &message);
    }
    keeper_message_close(&message);
    return r;
}

static bool is_shortage(int error) {
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM || error == -ENOBUFS ||
           error == -ETOOMANYREFS;
}

static void withdraw(struct execution *execution) {
    (void)record_claim(execution->record, record_serial(execution->record), CLAIMANT_WITHDRAWN);
    execution_wake(execution);
}

static void refuse(struct execution *execution, int error, const char *action) {
    struct record *record = execution->record;
    if (is_shortage(error))
        fault_note_shortage(execution->node, error);
    else if (record_claim(record, record_serial(record), CLAIMANT_REFUSED))
        (void)snprintf(record->failure, sizeof record->failure, "Cannot %s: %s", action,
                       strerror(-error));
    withdraw(execution);
}

/* False if the keeper cannot take it now. */
static bool offer(struct start_request *request) {
    struct execution *execution = request->execution;
    if (record_claimant(execution->record) != CLAIMANT_NONE) {
        execution_wake(execution);
        return true;
    }
    int r = execution->cgroup ? 0 : give_cgroup(execution);
    if (r < 0 && fault_test_tree(execution->node, ledger_queue(execution->ledger))) {
        withdraw(execution);
        return true;
    }
    if (r < 0) {
        refuse(execution, r, "make the task's cgroup");
        return true;
    }
    r = send_request(request);
    if (r < 0 && r != -EAGAIN)
        refuse(execution, r, "pass the task to the keeper");
    CRASH_POINT("node-start-sent");
    return r != -EAGAIN;
}

/* Nothing announces that an outside process has begun to use a GPU, so the driver is asked before
 * each start. False until it has answered. */
static bool check_gpus(struct node *node, struct start_request *request) {
    if (request->unchecked_gpus && !outside_knows_gpus(node->outside, request->made))
        return false;
    if (request->unchecked_gpus & outside_busy_gpus(node->outside))
        withdraw(request->execution);
    request->unchecked_gpus = 0;
    return true;
}

void start_send_waiting(struct node *node) {
    LIST_FOREACH (struct start_request, request, &node->unsent, link) {
        if (!check_gpus(node, request))
            continue;
        if (node->n_sent >= SENT_MAX || node->tree_is_stale || !link_is_up(node->link) ||
            !offer(request))
            return;
        list_remove(&request->link);
        list_append(&node->sent, &request->link);
        request->is_sent = true;
        node->n_sent++;
    }
}

void start_queue_request(const struct execution *execution) {
    execution->request->made = now_monotonic();
    list_append(&execution->node->unsent, &execution->request->link);
    start_send_waiting(execution->node);
}

void start_resend(struct node *node) {
    LIST_FOREACH (struct start_request, request, &node->sent, link)
        request->is_sent = false;
    node->n_sent = 0;
    list_splice(&node->sent, &node->unsent);
    list_splice(&node->unsent, &node->sent);
    start_send_waiting(node);
}

static int record_execution(struct node *node, const struct order *order,
                            struct execution **ret_execution) {
    uint32_t slot;
    int r = slots_take(node, &slot);
    if (r != 0)
        return r;
    struct ledger *ledger = ledger_of(records_get(node->records, slot));
    r = ledger_write(ledger, order, &node->config->policy.resource_names,
                     node->config->node.device_files);
    if (r == 0)
        r = execution_new(node, slot, ret_execution);
    if (r != 0) {
        slots_give_back(node, slot);
        return r;
    }
    ledger->oom_score = precedence_score(node, order->booking.borrowed);
    note_remember_target(*ret_execution, order);
    struct record *record = (*ret_execution)->record;
    if (order->is_fenced)
        (void)snprintf(record->fenced_name, sizeof record->fenced_name, "%.43s",
                       attempt_name(order->id).text);
    ledger->phase = PHASE_LIVE;
    outside_note_bookings(node->outside);
    swap_review_later(node);
    CRASH_POINT("node-start-recorded");
    return 0;
}

/* The controller booked the task by our last report, and a login or a service may have taken the
 * memory since. */
static bool has_lost_its_memory(const struct node *node, const struct order *order) {
    int64_t booked_bytes = outside_unreported_booking(node->outside);
    if (booked_bytes == 0)
        return false;
    booked_bytes += leftover_cgroups_memory_bytes(node->leftover_cgroups);
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        booked_bytes += ledger_booked_memory(execution->ledger);
    return booked_bytes + order->booking.resources.amount[RESOURCE_MEMORY] >
           node->config->node.capacity.amount[RESOURCE_MEMORY];
}

int start_attempt(struct node *node, const struct order *order) {
    /* One that never ran does not count, so its number may come again. */
    const struct execution *earlier = execution_find(node, order->id);
    if (earlier && (!earlier->reported || record_claimant(earlier->record) != CLAIMANT_WITHDRAWN))
        return 0;
    node_forget(node, order->id);

    AUTO(start_request_free) struct start_request *request = NULL;
    struct execution *execution = NULL;
    struct order granted = *order;
    /* The task then goes back to wait, as it does when memory is short. */
    if (has_lost_its_memory(node, order) || !devices_choose_free(node, &granted.booking))
        return -ENOMEM;
    int r = request_new(node, &granted, &request);
    if (r == 0)
        r = record_execution(node, &granted, &execution);
    if (r != 0)
        return r;
    request->execution = execution;
    execution->request = MOVE(request);
    if (!hooks_begin(execution))
        start_queue_request(execution);
    return 0;
}
