/* drain, and its opposite. */
#include "cli/verbs/drain.h"

#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/options/moment.h"
#include "cli/verbs/verbs.h"

#include <poll.h>

enum {
    DRAINS_LISTED = 5,
    POLL_INTERVAL_MSEC = 500,
};

bool node_is_drained(const json_t *node) {
    return member_equals(node, "state", "decommissioning") ||
           member_equals(node, "state", "decommissioned");
}

const char *show_planned_drain(const json_t *node) {
    const json_t *drain = json_member(node, "drain");
    if (!json_member(drain, "at") || node_is_drained(node))
        return NULL;
    const char *text = scratch_format("maintenance at %s", member_moment(drain, "at"));
    return json_member(drain, "reason")
               ? scratch_format("%s (%s)", text, member_text(drain, "reason"))
               : text;
}

static const char *describe_drain(const json_t *node) {
    if (show_planned_drain(node))
        return scratch_format("Node %s will be drained for %s.", show_member(node, "name"),
                              show_planned_drain(node));
    return node_is_drained(node)
               ? scratch_format("Node %s starts no task, because %s.", show_member(node, "name"),
                                show_member(node, "message"))
               : NULL;
}

void print_drains(const json_t *nodes) {
    int64_t count = 0;
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *sentence = describe_drain(json_array_get(nodes, i));
        if (sentence && ++count <= DRAINS_LISTED)
            print_line("%s", sentence);
    }
    if (count > DRAINS_LISTED)
        print_line("The same goes for %s.", show_count(count - DRAINS_LISTED, "more node"));
}

static void print_state(const json_t *node) {
    const char *booked = show_resources(json_member(node, "used"));
    print_line("Node %s is %s%s%s.", show_member(node, "name"), show_member(node, "state"),
               booked ? ", with tasks that hold " : "", or_else(booked, ""));
    if (member_equals(node, "state", "unhealthy"))
        print_line("%s", show_member(node, "message"));
    if (show_planned_drain(node))
        print_line("It will be drained for %s. Until then it starts what would end in time.",
                   show_planned_drain(node));
    else if (json_member(json_member(node, "drain"), "at"))
        print_line("It starts no task, because %s.", show_member(node, "message"));
    (void)fflush(stdout);
}

/* NULL after saying why. It lasts through a restart of the agent, and an outage of the cluster. */
static json_t *fetch_node(struct client *client, const json_t *name) {
    AUTO_JSON json_t *answer = NULL;
    int r;
    client->retry_period = USEC_NEVER;
    do {
        json_decref(MOVE(client->error));
        (void)poll(NULL, 0, POLL_INTERVAL_MSEC);
        r = client_call_quietly(client, "ListNodes", NULL, &answer);
    } while (r < 0 && client_met_outage(client));
    if (r < 0) {
        (void)client_report(client, r);
        return NULL;
    }
    size_t i;
    json_t *node;
    json_array_foreach (json_member(answer, "nodes"), i, node)
        if (json_equal(json_member(node, "name"), name))
            return json_incref(node);
    (void)print_failure("Node %s has been removed.", show_json(name));
    return NULL;
}

/* Returns the node once it is empty, or NULL after saying why it will not be. */
static json_t *wait_until_empty(struct client *client, json_t *first) {
    AUTO_JSON json_t *node = json_incref(first);
    while (node && !member_equals(node, "state", "decommissioned")) {
        if (!node_is_drained(node) && !json_member(node, "drain")) {
            (void)print_failure("The drain of node %s was called off.", show_member(node, "name"));
            return NULL;
        }
        json_decref(node);
        node = fetch_node(client, json_member(first, "name"));
    }
    return MOVE(node);
}

/* Takes over `parameters`. */
static int change_node(const struct invocation *invocation, const char *method, json_t *parameters,
                       bool waits) {
    AUTO_CLIENT struct client client = client_for(invocation);
    const bool is_json = option_given(invocation, "json");
    (void)json_object_set_new(parameters, "node", json_from_bytes(invocation->arguments[0]));
    AUTO_JSON json_t *answer = client_call(&client, method, must(parameters));
    json_t *first = json_member(answer, "node");
    if (!first)
        return EXIT_FAILURE;
    if (!is_json)
        print_state(first);
    print_notes(json_member(answer, "notes"));
    AUTO_JSON json_t *last = waits ? wait_until_empty(&client, first) : json_incref(first);
    if (!last)
        return EXIT_FAILURE;
    if (is_json)
        return print_json(last);
    if (last != first)
        print_line("Node %s is empty.", show_member(last, "name"));
    return EXIT_SUCCESS;
}

static int run_drain(const struct invocation *invocation) {
    const char *timeout_text = option_value(invocation, "timeout");
    const char *at_text = option_value(invocation, "at");
    const char *reason = option_value(invocation, "reason");
    usec_t timeout = 0;
    double at_seconds = 0;
    const char *why = timeout_text ? parse_duration_with_unit(timeout_text, &timeout) : NULL;
    if (why)
        return option_error(invocation, "timeout", why);
    if (at_text && !moment_parse_ahead(at_text, &at_seconds))
        return option_error(invocation, "at",
                            "expected a time such as 18:00, +2h or '2030-01-31 18:00'");
    if (at_text && timeout_text)
        return usage_error(invocation->verb, "Give --at or --timeout, not both.");
    return change_node(invocation, "Drain",
                       json_pack("{so* so* so*}", "timeout",
                                 timeout_text ? json_from_usec(timeout) : NULL, "at",
                                 at_text ? json_real(at_seconds) : NULL, "reason",
                                 reason ? json_from_bytes(reason) : NULL),
                       option_given(invocation, "wait"));
}

static int run_undrain(const struct invocation *invocation) {
    return change_node(invocation, "Undrain", json_object(), false);
}

static const struct verb_option drain_options[] = {
    {"at", 0, "TIME", "Have the node empty by then: 18:00, +2h or '2030-01-31 18:00'"},
    {"reason", 0, "TEXT", "Tell users why"},
    {"timeout", 't', "DURATION",
     "Warn and requeue the tasks that are still running after this long"},
    {"wait", 'w', NULL, "Return once the node is drained and empty"},
    {0},
};

const struct verb verb_drain = {
    .name = "drain",
    .arguments = "[NODE]",
    .max_arguments = 1,
    .reports = true,
    .summary = "Start no more tasks on a node, or plan its maintenance",
    .description =
        "The node is this one unless another is named. It is decommissioning while tasks "
        "run, then decommissioned. A drain outlasts a restart.\n"
        "With --at, tasks still start if their time limit ends in time. One whose job has no "
        "--time is taken to need 4 hours. Those that remain get their warning and grace ahead of "
        "TIME, and wait again.",
    .example = "sudo capsched drain --timeout 2h --wait\n"
               "sudo capsched drain --at '2030-01-31 08:00' --reason 'new disks'",
    .options = {drain_options},
    .run = run_drain,
};

const struct verb verb_undrain = {
    .name = "undrain",
    .arguments = "[NODE]",
    .max_arguments = 1,
    .reports = true,
    .summary = "Let a drained node start tasks again, or call off its maintenance",
    .example = "sudo capsched undrain",
    .run = run_undrain,
};
