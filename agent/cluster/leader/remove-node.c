#include "agent/cluster/leader/remove-node.h"

#include "agent/api/access.h"
#include "agent/cluster/leader/leader.h"
#include "agent/controller/census.h"
#include "model/limits.h"

#include <inttypes.h>

/* False if the call has been answered. */
static bool check_unused(struct call *call, const struct remote *remote) {
    const struct host *host = remote->host;
    const job_id_t attached = census_find_attached_job(call->controller, host->name);
    if (remote->is_present)
        call_fail(call, ERROR_REFUSED,
                  "The agent of node %s is running, and would join again. Drain the node, and stop "
                  "its agent first.",
                  host->name);
    else if (host->n_attempts > 0)
        call_fail(call, ERROR_REFUSED,
                  "Node %s still has tasks. Start its agent and let them end. If it will not "
                  "return, run `capsched drain %s --timeout 0 --wait`.",
                  host->name, host->name);
    else if (attached != 0)
        call_fail(call, ERROR_REFUSED,
                  "Job %" PRId64 " is a `capsched run` that waits for node %s. Cancel it first.",
                  attached, host->name);
    else if (!remote->is_stopped && !remote->is_lost && remote->profile_revision != 0)
        call_fail(call, ERROR_REFUSED,
                  "Node %s is only out of touch, and may come back. Try again once it is lost, "
                  "which takes lost-after.",
                  host->name);
    else
        return true;
    return false;
}

/* They stay if the node has come back, even for a moment that we have yet to hear of. */
static void delete_keys(const struct remote *remote) {
    const struct session *session = remote->leader->session;
    const char *name = remote->host->name;
    /* '0' is the character after '/'. */
    outbox_add(remote->leader->outbox,
               (struct outbox_change){.key = session_key(session, "from/%s/", name).text,
                                      .range_end = session_key(session, "from/%s0", name).text,
                                      .unless = remote_key(remote, "from", "present", "").text,
                                      .unchanged = remote_key(remote, "from", "node", "").text,
                                      .revision = remote->profile_revision});
}

static void remove_node(struct call *call) {
    if (!call_check_operator(call, "remove a node"))
        return;
    if (!controller_options(call->controller)->names_nodes) {
        call_fail(call, ERROR_REFUSED,
                  "This machine is in no cluster, so it has no node to remove.");
        return;
    }
    const struct host *host =
        host_find(call->controller, json_member_text(call->parameters, "node"));
    const struct remote *remote = host ? host->userdata : NULL;
    if (remote && !check_unused(call, remote))
        return;
    if (remote && remote->profile_revision != 0) {
        const struct log_fields fields = {.node = host->name,
                                          .reason = node_state_names[host->state]};
        log_event(EVENT_NODE_STATE, &fields, "%s is removing node %s.", caller_identity(call).user,
                  host->name);
        delete_keys(remote);
    }
    call_reply(call, json_pack("{sb}", "is_listed", remote != NULL));
}

const struct method method_remove_node = {
    .name = "RemoveNode",
    .run = remove_node,
    .needs_names = true,
    .parameters = PARAMETERS({"node", FIELD_TEXT, 1, LIMIT_NAME_BYTES, true}),
};
