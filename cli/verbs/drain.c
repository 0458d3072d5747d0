/* drain, and its opposite. */
#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

static int change_node(const struct invocation *invocation, const char *method, json_t *timeout) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer =
        client_call(&client, method,
                    json_pack("{s:o, s:o*}", "node", json_from_bytes(invocation->arguments[0]),
                              "timeout", timeout));
    const json_t *node = json_member(answer, "node");
    if (!node)
        return EXIT_FAILURE;
    if (option_given(invocation, "json"))
        return print_json(node);
    const char *booked = show_resources(json_member(node, "used"));
    print_line("Node %s is %s%s%s.", show_member(node, "name"), show_member(node, "state"),
               booked ? ", with tasks that hold " : "", or_else(booked, ""));
    if (member_equals(node, "state", "unhealthy"))
        print_line("%s", show_member(node, "message"));
    return EXIT_SUCCESS;
}

static int run_drain(const struct invocation *invocation) {
    const char *text = option_value(invocation, "timeout");
    usec_t timeout = 0;
    const char *why = text ? parse_duration_with_unit(text, &timeout) : NULL;
    if (why)
        return option_error(invocation, "timeout", why);
    return change_node(invocation, "Drain", text ? json_from_usec(timeout) : NULL);
}

static int run_undrain(const struct invocation *invocation) {
    return change_node(invocation, "Undrain", NULL);
}

static const struct verb_option drain_options[] = {
    {"timeout", 't', "DURATION",
     "Warn and requeue the tasks that are still running after this long"},
    {0},
};

const struct verb verb_drain = {
    .name = "drain",
    .arguments = "[NODE]",
    .max_arguments = 1,
    .reports = true,
    .summary = "Start no more tasks on a node",
    .description =
        "The node is this one unless another is named. It is decommissioning while tasks "
        "run, then decommissioned. A drain outlasts a restart.",
    .example = "sudo capsched drain --timeout 2h",
    .options = {drain_options},
    .run = run_drain,
};

const struct verb verb_undrain = {
    .name = "undrain",
    .arguments = "[NODE]",
    .max_arguments = 1,
    .reports = true,
    .summary = "Let a drained node start tasks again",
    .example = "sudo capsched undrain",
    .run = run_undrain,
};
