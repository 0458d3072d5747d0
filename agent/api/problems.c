#include "agent/api/problems.h"

#include "agent/api/peer.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

/* Long enough for a check that runs every five minutes to see it twice. */
#define MISS_REMEMBERED_USEC (15 * 60 * USEC_PER_SEC)

/* Drops the whole list if there is no memory, since a part of it could read as good health. */
PRINTF_LIKE(4)
static void add_problem(json_t **problems, const char *name, const struct host *host,
                        const char *format, ...) {
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    json_t *problem =
        json_pack("{ss so so}", "name", name, "node", json_from_bytes(host ? host->name : NULL),
                  "message", json_from_bytes(message));
    if (json_array_append_new(*problems, problem) < 0)
        json_decref(MOVE(*problems));
}

static bool is_own_host(const struct call *call, const struct host *host) {
    return text_equal(host->name, call->context->node_name);
}

bool host_has_refused_config(const struct call *call, const struct host *host) {
    return is_own_host(call, host) ? call->context->config_refusal[0] != '\0'
                                   : host->config_refused;
}

const char *show_config_refusal(const struct call *call) {
    const char *refusal = call->context->config_refusal;
    if (!refusal[0])
        return NULL;
    return call->peer->is_operator ? refusal : "root is told the cause";
}

static void add_config_problems(json_t **problems, const struct call *call,
                                const struct host *host) {
    if (host_has_refused_config(call, host))
        add_problem(problems, "config-refused", host,
                    "Node %s has refused its configuration (%s), and serves with the last good "
                    "one. Correct it and reload.",
                    host->name,
                    is_own_host(call, host) ? show_config_refusal(call)
                                            : "`capsched doctor` on that node gives the cause");
    if (host->config_differs && (host->state == NODE_ACTIVE || host->state == NODE_UNHEALTHY))
        add_problem(problems, "config-differs", host,
                    "The queues or users of node %s differ from the leader's, so a change of "
                    "leader would change the policy.",
                    host->name);
}

static void add_host_problems(json_t **problems, const struct host *host) {
    struct sched_node_report node;
    sched_report_node(host->scheduled, &node);
    const bool is_down = host->state == NODE_UNHEALTHY || host->state == NODE_LOST;
    if (is_down && !host->is_expected_back && !save_failure(host->controller))
        add_problem(problems, host->state == NODE_LOST ? "node-lost" : "node-unhealthy", host,
                    "Node %s is %s: %s.", host->name, node_state_names[host->state],
                    host_cause(host).text);
    if (node.short_of_memory)
        add_problem(problems, "memory-pressure", host,
                    "Node %s is short of memory, and borrowed tasks are evicted.", host->name);
    if (sched_count_stuck(host->scheduled) > 0)
        add_problem(problems, "task-stuck", host,
                    "Tasks that were killed on node %s have not gone, and hold their room: see "
                    "`journalctl CAPSCHED_EVENT=task-stuck`.",
                    host->name);
}

static int stop_at_missed(const struct sched_claim_report *claim, UNUSED void *userdata) {
    return claim->missed ? -ETIME : 0;
}

static void add_deadline_problems(json_t **problems, const struct controller *controller) {
    struct sched_queue_report queue;
    for (size_t i = 0; sched_report_queue(controller_sched(controller), i, &queue); i++) {
        const struct queue_statistics *statistics =
            queue.is_leaf ? statistics_find_queue(controller_statistics(controller), queue.path)
                          : NULL;
        if (!statistics || statistics->n_missed_deadlines == 0)
            continue;
        const bool still_waits =
            sched_report_claims(controller_sched(controller), i, stop_at_missed, NULL) < 0;
        if (still_waits || now_monotonic() - statistics->last_miss < MISS_REMEMBERED_USEC)
            add_problem(problems, "deadline-missed", NULL,
                        "Queue %s %s%s: see `journalctl CAPSCHED_EVENT=deadline-missed`.",
                        queue.path,
                        still_waits ? "still waits for its share, past the deadline"
                                    : "has recently got its share later than the deadline",
                        statistics->is_last_miss_for_outside ? ", because of outside use" : "");
    }
}

json_t *problems_json(const struct call *call) {
    const struct controller *controller = call->controller;
    json_t *problems = json_array();
    if (save_failure(controller))
        add_problem(&problems, "store-failing", NULL,
                    "The database cannot be written, so no job is taken or started: %s.",
                    save_failure(controller));
    if (call->context->join_obstacle)
        add_problem(&problems, "not-joined", NULL, "%s", call->context->join_obstacle);
    LIST_FOREACH (const struct host, host, controller_hosts(controller), link) {
        add_config_problems(&problems, call, host);
        add_host_problems(&problems, host);
    }
    if (!call->context->config->policy.observe_only)
        add_deadline_problems(&problems, controller);
    return problems;
}
