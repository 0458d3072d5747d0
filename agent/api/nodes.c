/* The methods about nodes, and the health of the scheduler. */
#include "agent/api/access.h"
#include "agent/api/outside-holders.h"
#include "agent/api/problems.h"
#include "agent/api/request.h"
#include "agent/controller/attempt.h"
#include "agent/controller/host.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/limits.h"
#include "sched/report.h"

enum {
    NODE_HOLDERS_LISTED = 10
};

static struct resources sum_without_queue(const struct holder_totals *holders) {
    struct resources sum = {0};
    for (size_t i = 0; i < holders->count; i++)
        for (int r = 0; !holders->all[i].queue && r < RESOURCE_MAX; r++)
            sum.amount[r] += holders->all[i].used.amount[r];
    return sum;
}

static json_t *drain_json(const struct drain *drain) {
    if (!drain->is_on && !drain_has_window(drain))
        return json_null();
    return json_pack("{so so}", "at",
                     drain_has_window(drain) ? json_from_usec(drain->window_realtime) : json_null(),
                     "reason", json_from_bytes(drain->reason[0] ? drain->reason : NULL));
}

static json_t *node_json(const struct call *call, const struct host *host) {
    const struct controller *controller = call->controller;
    const struct resource_names *names = controller_resource_names(controller);
    AUTO(holder_totals) struct holder_totals holders = {0};
    if (holder_totals_gather(controller, host, NULL, &holders) < 0)
        return NULL;
    const struct resources without_queue = sum_without_queue(&holders);
    const struct host_cause cause = host_cause(host);
    struct sched_node_report node;
    sched_report_node(host->scheduled, &node);
    const struct json_field fields[] = {
        {"name", json_from_bytes(host->name)},
        {"state", json_string(node_state_names[host->state])},
        {"message", json_from_bytes(cause.text[0] ? cause.text : NULL)},
        {"drain", drain_json(&host->drain)},
        {"leader", json_boolean(text_equal(host->name, call->context->node_name))},
        {"short_of_memory", json_boolean(node.short_of_memory)},
        {"config_differs", json_boolean(host->config_differs)},
        {"config_refused", json_boolean(host_has_refused_config(call, host))},
        {"capacity", json_from_resources(names, &node.capacity)},
        {"used", json_from_resources(names, &node.used)},
        {"outside", json_from_resources(names, &node.outside)},
        {"outside_booked", json_from_resources(names, &node.outside_booked)},
        {"outside_without_queue", json_from_resources(names, &without_queue)},
        {"outside_holders", holder_totals_json(&holders, names, NODE_HOLDERS_LISTED)},
    };
    return JSON_FROM_FIELDS(fields);
}

static json_t *gpu_task_json(const struct attempt *attempt, int gpu) {
    const struct order *order = &attempt->order;
    AUTO_JSON json_t *devices = json_array();
    for (int device = 0; device < DEVICES_MAX; device++)
        if (order->booking.devices.mask[gpu] >> device & 1 &&
            json_array_append_new(devices, json_integer(device)) < 0)
            return NULL;
    const struct json_field fields[] = {
        {"node", json_from_bytes(attempt->host->name)},
        {"job", json_integer(order->id.job)},
        {"task", attempt->job->indices.is_array ? json_integer(order->id.task) : json_null()},
        {"name", json_from_bytes(attempt->job->name)},
        {"user", json_from_bytes(attempt->job->owner->name)},
        {"queue", json_from_bytes(attempt->queue)},
        {"state", json_string(job_state_names[attempt->task->state])},
        {"amount", json_from_milli(order->booking.resources.amount[gpu])},
        {"devices", MOVE(devices)},
        {"borrowed", json_boolean(order->booking.borrowed)},
        {"started", json_from_usec(attempt->started_realtime)},
        {"time_limit",
         order->time_limit == USEC_NEVER ? json_null() : json_from_usec(order->time_limit)},
        {"suspended_seconds", json_from_usec(suspension_time(&order->suspension, now_monotonic()))},
    };
    return JSON_FROM_FIELDS(fields);
}

static json_t *gpu_tasks_json(const struct controller *controller) {
    const int gpu = resource_find(controller_resource_names(controller), "gpu");
    AUTO_JSON json_t *tasks = json_array();
    HASH_FOREACH (const struct attempt, attempt, controller_attempts(controller), by_id)
        if (gpu >= 0 && attempt->phase == ATTEMPT_RUNNING &&
            attempt->order.booking.resources.amount[gpu] > 0 &&
            json_array_append_new(tasks, gpu_task_json(attempt, gpu)) < 0)
            return NULL;
    return MOVE(tasks);
}

static void list_nodes(struct call *call) {
    AUTO_JSON json_t *nodes = json_array();
    LIST_FOREACH (const struct host, host, controller_hosts(call->controller), link)
        if (json_array_append_new(nodes, node_json(call, host)) < 0)
            json_decref(MOVE(nodes));
    call_reply(call, json_pack("{so so}", "nodes", MOVE(nodes), "gpu_tasks",
                               call_flag(call, "with_gpu_tasks") ? gpu_tasks_json(call->controller)
                                                                 : json_null()));
}

const struct method method_list_nodes = {
    .name = "ListNodes",
    .run = list_nodes,
    .changes_nothing = true,
    .parameters = PARAMETERS({"with_gpu_tasks", FIELD_FLAG, 0, 0, false}),
    .dispensable = DISPENSABLE("with_gpu_tasks"),
};

static json_t *moment_json(usec_t monotonic) {
    return monotonic == USEC_NEVER ? json_null()
                                   : json_from_usec(now_realtime() - (now_monotonic() - monotonic));
}

static json_t *latest_json(const struct controller *controller,
                           const struct sched_operation_health *operation) {
    if (operation->total == 0)
        return json_null();
    return json_pack(
        "{so so so sI sI}", "time", moment_json(operation->last_moment), "node",
        json_from_bytes(operation->last_node), "queue", json_from_bytes(operation->last_queue),
        "job", (json_int_t)operation->last_job, "task",
        (json_int_t)job_index_of_task(controller, operation->last_job, operation->last_task));
}

static void get_health(struct call *call) {
    struct sched_health health;
    sched_report_health(controller_sched(call->controller), &health);
    AUTO_JSON json_t *operations = json_array();
    for (int i = 0; operations && i < OPERATION_COUNT; i++) {
        const struct sched_operation_health *operation = &health.operations[i];
        const struct json_field fields[] = {
            {"name", json_string(sched_operation_names[i])},
            {"last_run_count", json_integer((json_int_t)operation->last_run_count)},
            {"last_run_resources", json_from_resources(controller_resource_names(call->controller),
                                                       &operation->last_run_resources)},
            {"total", json_integer((json_int_t)operation->total)},
            {"last", latest_json(call->controller, operation)},
        };
        if (json_array_append_new(operations, JSON_FROM_FIELDS(fields)) < 0)
            json_decref(MOVE(operations));
    }
    json_t *problems = problems_json(call);
    const char *verdict = json_array_size(problems) == 0 ? "healthy" : "unhealthy";
    call_reply(call,
               json_pack("{ss so so so so}", "verdict", verdict, "problems", problems, "started",
                         json_from_usec(controller_statistics(call->controller)->started_realtime),
                         "last_run", moment_json(health.last_run), "operations", MOVE(operations)));
}

const struct method method_get_health = {
    .name = "GetHealth", .run = get_health, .changes_nothing = true};

/* The one that the call names, or else the caller's. NULL if the call has been dealt with. */
static struct host *find_host(struct call *call) {
    const char *own = call->peer->node ? call->peer->node : call->context->node_name;
    const char *name = json_member_text(call->parameters, "node");
    struct host *host = host_find(call->controller, name ? name : own);
    if (!host)
        call_fail(call, ERROR_REFUSED, "There is no node \"%s\": this one is %s%s.",
                  name ? name : own, own,
                  controller_options(call->controller)->names_nodes
                      ? ", and `capsched nodes` lists the others"
                      : "");
    return host;
}

/* The result so far is an array of notes. */
static void reply_node(struct call *call) {
    const struct host *host = find_host(call);
    if (!host)
        return;
    call->result =
        json_pack("{so so*}", "node", node_json(call, host), "notes", MOVE(call->result));
    call_reply_result(call);
}

/* A call may be sent again, or come from a node whose clock is a little behind. */
#define WINDOW_PAST_MAX_USEC (60 * USEC_PER_SEC)

static bool is_one_line(const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text < ' ' || *text == '\x7f')
            return false;
    return true;
}

/* False if the call has been answered. */
static bool check_drain(struct call *call, const struct drain_request *request) {
    const bool plans = request->window_realtime != USEC_NEVER;
    struct admission admission = {0};
    const char *fault = NULL;
    if (plans && request->timeout != USEC_NEVER)
        fault = "A drain has a time or a timeout, not both.";
    else if (request->window_realtime < now_realtime() - WINDOW_PAST_MAX_USEC)
        fault = "That time has passed. To empty the node now, use --timeout 0.";
    else if (request->reason && !is_one_line(request->reason))
        fault = "The reason must be one line, with no control characters.";
    if (fault) {
        call_fail(call, ERROR_INVALID_REQUEST, "%s", fault);
        return false;
    }
    if (plans)
        (void)admit_later_feature(call->controller, "A maintenance window", &admission);
    return call_check_admission(call, 0, &admission);
}

static void drain(struct call *call) {
    const json_t *timeout = call_parameter(call, "timeout");
    const json_t *at = call_parameter(call, "at");
    const struct drain_request request = {
        .timeout = timeout ? json_to_usec(timeout) : USEC_NEVER,
        .window_realtime = at ? json_to_usec(at) : USEC_NEVER,
        .reason = json_member_text(call->parameters, "reason"),
        .by = caller_identity(call).user,
    };
    struct host *host = call_check_operator(call, "drain a node") ? find_host(call) : NULL;
    if (!host || !check_drain(call, &request))
        return;
    call->result = json_array();
    if (!at && !host->drain.is_on && drain_has_window_ahead(&host->drain))
        notes_add(call->result,
                  "Without --at, node %s is drained from now on, ahead of its %s. To have it work "
                  "until then, undrain it and give --at again.",
                  host->name, drain_describe_window(&host->drain).text);
    host_drain(host, &request);
    call_after_save(call, reply_node);
}

static void undrain(struct call *call) {
    struct host *host = call_check_operator(call, "undrain a node") ? find_host(call) : NULL;
    if (!host)
        return;
    call->result = json_array();
    if (drain_has_window_ahead(&host->drain))
        notes_add(call->result, "The %s is called off.", drain_describe_window(&host->drain).text);
    host_undrain(host, caller_identity(call).user);
    call_after_save(call, reply_node);
}

const struct method method_drain = {
    .name = "Drain",
    .run = drain,
    .needs_names = true,
    .parameters = PARAMETERS({"node", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false},
                             {"timeout", FIELD_DURATION, 0, SECONDS_MAX, false},
                             {"at", FIELD_MOMENT, 0, 2 * SECONDS_MAX, false},
                             {"reason", FIELD_TEXT, 0, DRAIN_REASON_BYTES_MAX, false}),
    .dispensable = DISPENSABLE("reason"),
};
const struct method method_undrain = {
    .name = "Undrain",
    .run = undrain,
    .needs_names = true,
    .parameters = PARAMETERS({"node", FIELD_TEXT, 1, LIMIT_NAME_BYTES, false}),
};
