/* One machine: the controller and the node in one process, a function call apart. */
#include "agent/agent.h"
#include "agent/api/server.h"
#include "agent/controller/attempt.h"
#include "agent/controller/census.h"
#include "agent/controller/host.h"
#include "agent/controller/recover.h"
#include "agent/runtime/timer.h"
#include "agent/standalone-files.h"
#include "base/array.h"
#include "base/clock.h"
#include "systemd/journal.h"

#include <inttypes.h>

#define JOIN_CHECK_USEC USEC_PER_SEC

struct standalone {
    struct agent *agent;
    struct store *store;
    struct controller *controller;
    struct host *host;
    sd_event_source *join_timer;
    job_id_t last_stored_job_id; /* these three are for recovery */
    int recovery_error;
    bool has_tasks_of_cluster;
};

static struct node *node_of(const struct host *host) {
    const struct standalone *standalone = host->userdata;
    return standalone->agent->node;
}

static int apply(struct host *host, const struct order *order) {
    return node_apply(node_of(host), order);
}

static void forget(struct host *host, struct attempt_id id) {
    node_forget(node_of(host), id);
}

static usec_t get_usage(struct host *host, struct attempt_id id, struct attempt_usage *ret_usage) {
    node_get_usage(node_of(host), id, ret_usage);
    return now_monotonic();
}

static usec_t last_seen(struct host *host, struct attempt_id id) {
    return node_last_seen(node_of(host), id);
}

static void set_outside_orders(struct host *host, const struct outside_order *orders,
                               size_t n_orders) {
    node_set_outside_orders(node_of(host), orders, n_orders);
}

static const struct host_ops host_ops = {apply, forget, get_usage, last_seen, set_outside_orders};

static void on_found(void *userdata, const struct order *order, const struct report *report) {
    struct standalone *standalone = userdata;
    struct controller *controller = standalone->controller;
    if (node_fence(standalone->agent->node) != 0) {
        standalone->has_tasks_of_cluster = true;
        return;
    }
    const int r = recover_found(controller, standalone->host, order, report);
    if (r < 0 && r != -EBADMSG)
        standalone->recovery_error = r;
    /* The database was replaced, or restored from a backup. */
    if (r == -EBADMSG || order->id.job > standalone->last_stored_job_id) {
        log_message(LOG_WARNING,
                    "Job %" PRId64 " has a task on this machine (PID %d) that the database does "
                    "not know. Leaving it to run, outside the queues' books.",
                    order->id.job, report->pid);
        controller_reserve_job_ids(controller, order->id.job);
    }
}

static void on_report(void *userdata, const struct report *report) {
    const struct standalone *standalone = userdata;
    /* The last agent saved its outcome, or the database never knew it. */
    if (!host_take_report(standalone->host, report) && report->has_ended)
        node_forget(standalone->agent->node, report->id);
}

static int take_status(const struct standalone *standalone) {
    const int r = host_take_status(standalone->host, node_get_status(standalone->agent->node));
    return r < 0 ? log_errno(r, "Cannot set the node's capacity") : 0;
}

static void on_status_changed(void *userdata) {
    const struct standalone *standalone = userdata;
    const struct node_status *status = node_get_status(standalone->agent->node);
    (void)take_status(standalone);
    host_set_condition(standalone->host, status->fault[0] ? NODE_UNHEALTHY : NODE_ACTIVE,
                       status->fault);
    /* Calling the node unhealthy until the first verdict would void the open claims. */
    controller_set_paused(standalone->controller, status->is_checking, NULL);
}

static const struct node_events node_events = {
    .found = on_found, .report = on_report, .status_changed = on_status_changed};

/* From the configured capacity, not the core's: a drained node keeps its settings. */
static int divide_node(const struct agent *agent) {
    const struct policy *policy = &agent->context.config->policy;
    const struct resources *capacity = &agent->context.config->node.capacity;
    AUTO_FREE struct queue_bounds *bounds = calloc(policy->n_queues, sizeof(*bounds));
    AUTO_FREE struct queue_share *shares = calloc(policy->n_queues, sizeof(*shares));
    if (!bounds || !shares)
        return -ENOMEM;
    policy_divide(policy, capacity, bounds);
    for (size_t i = 0; i < policy->n_queues; i++) {
        const int64_t ceiling = bounds[i].ceiling.amount[RESOURCE_CPUS];
        shares[i] = (struct queue_share){
            .path = policy->queues[i].path,
            .guaranteed_cpus_milli = bounds[i].guarantee.amount[RESOURCE_CPUS],
            .guaranteed_memory_bytes = bounds[i].guarantee.amount[RESOURCE_MEMORY],
            .ceiling_cpus_milli = ceiling < capacity->amount[RESOURCE_CPUS] ? ceiling : UNLIMITED,
        };
    }
    return node_set_shares(agent->node, shares, policy->n_queues);
}

static int set_shares(const struct agent *agent) {
    const int r = divide_node(agent);
    return r < 0 ? log_errno(r, "Cannot give the queues their shares in the kernel") : 0;
}

static struct controller *get_controller(const struct agent *agent) {
    const struct standalone *standalone = agent->mode_state;
    return standalone->controller;
}

static int check_config(struct agent *agent, const struct config *config,
                        struct config_report *report) {
    return controller_check_devices(get_controller(agent), config, report);
}

static void reconfigured(struct agent *agent, struct config_report *report) {
    struct standalone *standalone = agent->mode_state;
    if (set_shares(agent) < 0)
        (void)strings_append(
            &report->warnings,
            "The kernel's shares could not be set; the agent's log has the cause.");
    node_check_health(agent->node);
    on_status_changed(standalone);
}

static void stop_mode(struct agent *agent) {
    struct standalone *standalone = agent->mode_state;
    sd_event_source_disable_unref(standalone->join_timer);
    controller_free(MOVE(standalone->controller));
    node_free(MOVE(agent->node));
    store_free(standalone->store);
    free(standalone);
}

/* Whatever name is on record: the machine may have been renamed. */
static struct host *host_named(void *userdata, UNUSED const char *name) {
    const struct standalone *standalone = userdata;
    return standalone->host;
}

static int make_controller(struct standalone *standalone) {
    static const struct controller_options options = {
        .announces_starts = true, .detects_restore = true, .host_named = host_named};
    struct agent *agent = standalone->agent;
    int r = store_open(agent->context.event, agent->context.state_directory, STORE_FILE,
                       &standalone->store);
    if (r == 0)
        r = controller_new(&agent->context, standalone->store, &options, standalone,
                           &standalone->controller);
    if (r != 0)
        return r;
    r = host_new(standalone->controller, agent->context.node_name, &host_ops, standalone,
                 &standalone->host);
    return r < 0 ? log_errno(r, "Cannot start") : recover_jobs(standalone->controller, NULL);
}

static int adopt_attempts(struct standalone *standalone) {
    struct controller *controller = standalone->controller;
    standalone->last_stored_job_id = controller_last_job_id(controller);
    int r = node_recover(standalone->agent->node);
    if (r == 0)
        r = standalone->recovery_error;
    if (r < 0)
        return log_errno(r, "Cannot take over the running tasks");
    if (standalone->has_tasks_of_cluster) {
        log_message(
            LOG_ERR,
            "This node still has tasks of its cluster. Put [cluster] back and drain the node "
            "first. To give them up instead, stop capsched-tasks.service and remove %s/attempts.",
            standalone->agent->context.state_directory);
        return -EBUSY;
    }
    if (node_fence(standalone->agent->node) != 0)
        node_set_fence(standalone->agent->node, 0);
    r = recover_finish(controller, node_incarnation(standalone->agent->node));
    return MIN(r, 0);
}

/* NULL if there is none. It must find whatever the handover would, since each try costs the cluster
 * its leader. */
static const char *find_join_obstacle(const struct agent *agent) {
    struct controller *controller = get_controller(agent);
    if (agent->before.join_time == JOIN_WHEN_EMPTY)
        return census_count_jobs(controller) > 0 ? agent->before.join_obstacle : NULL;
    if (controller_attempts(controller)->count > 0)
        return agent->before.join_obstacle;
    if (node_has_attempts(agent->node))
        return JOIN_OBSTACLE_OPENING
            "a task runs here that its database does not know. The journal "
            "has its PID.";
    if (census_count_attached_jobs(controller) > 0)
        return JOIN_OBSTACLE_OPENING
            "a `capsched run` waits here, and cannot get a new id. Cancel it, or run "
            "`capsched undrain` so that it starts.";
    return NULL;
}

static int on_join_check(sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct agent *agent = userdata;
    struct controller *controller = get_controller(agent);
    const char *obstacle = find_join_obstacle(agent);
    if (obstacle) {
        agent->context.join_obstacle = obstacle;
        timer_arm(source, now_monotonic() + JOIN_CHECK_USEC);
        return 0;
    }
    controller_set_paused(controller, true, NULL);
    agent_start_afresh(agent);
    return 0;
}

static int join_later(struct standalone *standalone) {
    struct agent *agent = standalone->agent;
    log_message(LOG_WARNING, "%s", agent->context.join_obstacle);
    const int r = timer_new(agent->context.event, on_join_check, agent, &standalone->join_timer);
    if (r < 0)
        return log_errno(r, "Cannot start");
    timer_arm(standalone->join_timer, now_monotonic() + JOIN_CHECK_USEC);
    return 0;
}

int standalone_start(struct agent *agent, struct server *server) {
    static const struct agent_mode mode = {.controller = get_controller,
                                           .check_config = check_config,
                                           .reconfigured = reconfigured,
                                           .stop = stop_mode};
    struct standalone *standalone = calloc(1, sizeof(*standalone));
    if (!standalone)
        return log_errno(-ENOMEM, "Cannot start");
    standalone->agent = agent;
    agent->mode = &mode;
    agent->mode_state = standalone;

    int r = standalone_prepare_files(agent);
    if (r == 0)
        r = make_controller(standalone);
    if (r == 0)
        r = node_new(agent->context.event, agent->context.state_directory, agent->context.config,
                     &node_events, standalone, &agent->node);
    if (r == 0)
        r = take_status(standalone);
    if (r == 0)
        r = set_shares(agent);
    if (r == 0)
        r = adopt_attempts(standalone);
    if (r == 0 && agent->context.join_obstacle)
        r = join_later(standalone);
    if (r != 0)
        return r;
    node_check_health(agent->node);
    on_status_changed(standalone);
    server_serve(server, (struct server_options){.context = &agent->context,
                                                 .agent_methods = agent_methods,
                                                 .controller = standalone->controller,
                                                 .store = standalone->store});
    return 0;
}
