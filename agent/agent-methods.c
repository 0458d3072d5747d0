#include "agent/api/access.h"
#include "agent/api/problems.h"
#include "agent/cluster/leader/remove-node.h"
#include "agent/reload.h"

static struct agent *agent_of(const struct call *call) {
    return CONTAINER_OF(call->context, struct agent, context);
}

static void get_abilities(struct call *call) {
    static const char *const enforcers[] = {
        [ENFORCED_NOT] = "nothing", [ENFORCED_BY_AGENT] = "agent", [ENFORCED_BY_KERNEL] = "kernel"};
    struct node *node = agent_of(call)->node;
    AUTO_JSON json_t *abilities = json_array();
    struct node_ability ability;
    for (size_t i = 0; abilities && node_get_ability(node, i, &ability); i++)
        if (json_array_append_new(abilities,
                                  json_pack("{ss ss so so}", "name", ability.name, "enforced_by",
                                            enforcers[ability.enforcement], "mechanism",
                                            json_from_bytes(ability.mechanism), "advice",
                                            json_from_bytes(ability.advice))) < 0)
            json_decref(MOVE(abilities));
    call_reply(call, json_pack("{ss so ss so so}", "version", CAPSCHED_VERSION, "node",
                               json_from_bytes(call->context->node_name), "cgroups",
                               node_cgroup_layout(node), "abilities", MOVE(abilities),
                               "config_refusal", json_from_bytes(show_config_refusal(call))));
}

static const struct method method_get_abilities = {
    .name = "GetAbilities", .run = get_abilities, .is_local = true};

struct reload_call {
    struct reload_request request;
    struct call *call;
};

static void on_reloaded(struct reload_request *request, int result,
                        const struct config_report *report) {
    struct call *call = CONTAINER_OF(request, struct reload_call, request)->call;
    if (result == 0)
        call_reply(call, json_pack("{so}", "warnings", json_from_strings(report->warnings)));
    else if (result == -EINVAL)
        call_fail_with(call, ERROR_BAD_CONFIGURATION,
                       json_pack("{ss so}", "message",
                                 "The configuration has errors, so the old one stays in force.",
                                 "errors", json_from_strings(report->errors)));
    else
        call_fail_errno(call, result);
}

static void start_reload(struct call *call) {
    if (!call_check_operator(call, "reload the configuration"))
        return;
    struct reload_call *pending = malloc(sizeof(*pending));
    if (!pending) {
        call_fail_errno(call, -ENOMEM);
        return;
    }
    *pending = (struct reload_call){.request.done = on_reloaded, .call = call};
    call->userdata = pending;
    call->free_userdata = free;
    reload(agent_of(call), &pending->request);
}

static const struct method method_reload = {
    .name = "Reload", .run = start_reload, .is_local = true};

const struct method *const agent_methods[] = {
    &method_get_abilities, &method_reload,      &method_enter, &method_backup,
    &method_restore,       &method_remove_node, NULL};
