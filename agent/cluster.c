/* Many machines: the controller runs on whichever agent is elected, and etcd stands between it and
 * every node, its own too. session.h has the keys, and docs/architecture.md the reasons.
 *
 *     rpc client ==> rpc server -> controller -> orders ==> member -> node
 *                                      `-> log writer ==> replica -> store
 */
#include "agent/agent.h"
#include "agent/api/archive.h"
#include "agent/api/request.h"
#include "agent/api/server.h"
#include "agent/cluster-handover.h"
#include "agent/cluster/leader/election.h"
#include "agent/cluster/log/catch-up.h"
#include "agent/cluster/member/member.h"
#include "agent/cluster/rpc/forward.h"
#include "base/array.h"
#include "base/text.h"
#include "systemd/notify.h"

#include <stdio.h>

struct cluster {
    const struct context *context;
    struct session session;
    struct election election;
    struct replica *replica; /* NULL for a node that may not lead */
    struct member member;
    struct mirror *inbox;
    struct attached_jobs attached_jobs;
    struct forwarder forwarder;
    struct pending_handover pending;
    struct list catch_ups;
    bool config_differs;
};

struct warning {
    char text[2 * CONFIG_NAME_LENGTH_MAX + 160];
};

static struct warning describe_difference(const struct cluster *cluster) {
    struct warning warning;
    (void)snprintf(warning.text, sizeof(warning.text),
                   "The configuration of node %s differs from that of the leader, %s, whose queues "
                   "and users are in force. Give all nodes the same, apart from [node].",
                   cluster->context->node_name, cluster->election.leader_name);
    return warning;
}

static void compare_config(struct cluster *cluster) {
    const struct election *election = &cluster->election;
    if (election->term == 0)
        return;
    const bool differs = !election->leader &&
                         election->leader_digest != cluster->context->config->cluster.policy_digest;
    const struct log_fields fields = {.node = cluster->context->node_name};
    if (differs && !cluster->config_differs)
        log_event(EVENT_CONFIG_DIFFERS, &fields, "%s", describe_difference(cluster).text);
    cluster->config_differs = differs;
}

/* The leader's controller has more to say. */
static void tell_status(const struct cluster *cluster) {
    char status[CONFIG_NAME_LENGTH_MAX + 96] = "out of touch with etcd";
    if (cluster->session.is_up && cluster->election.term == 0)
        (void)snprintf(status, sizeof(status), "waiting for a leader");
    else if (cluster->session.is_up)
        (void)snprintf(status, sizeof(status), "in the cluster that %s leads%s",
                       cluster->election.leader_name,
                       cluster->config_differs ? ", whose configuration differs" : "");
    if (!cluster->election.leader || !cluster->election.leader->server)
        notify_status(status);
}

static void on_leader_changed(void *userdata) {
    struct cluster *cluster = userdata;
    rpc_client_set_term(cluster->forwarder.rpc_client, cluster->election.term,
                        cluster->election.leader_format);
    compare_config(cluster);
    tell_status(cluster);
}

static void on_inbox(void *userdata, const struct etcd_pair *pairs, size_t n_pairs, bool is_first) {
    struct cluster *cluster = userdata;
    member_receive(&cluster->member, pairs, n_pairs, is_first);
    for (size_t i = 0; i < n_pairs; i++) {
        const char *reply = text_after(pairs[i].key, "reply/");
        if (reply && pairs[i].value)
            rpc_client_take_reply(cluster->forwarder.rpc_client, reply, pairs[i].value);
    }
}

static char *describe(void *userdata) {
    const struct cluster *cluster = userdata;
    return member_describe(&cluster->member);
}

static void on_began(void *userdata) {
    struct cluster *cluster = userdata;
    struct session *session = &cluster->session;
    const struct log_fields fields = {.node = cluster->context->node_name};
    log_event(EVENT_JOINED, &fields, "Node %s is in cluster %s.", fields.node,
              cluster->context->config->cluster.name);
    if (cluster->replica)
        replica_start(cluster->replica);
    rpc_client_set_term(cluster->forwarder.rpc_client, 0, 0);
    /* Until the cluster has this node's jobs, calls wait as if there were no leader. */
    if (cluster->pending.options.source) {
        pending_handover_start(&cluster->pending);
        return;
    }
    const int r = mirror_new(session, session_key(session, "to/%s/", fields.node), on_inbox,
                             cluster, &cluster->inbox);
    if (r < 0)
        session_end_errno(session, r);
    election_start(&cluster->election);
}

static void on_ended(void *userdata) {
    struct cluster *cluster = userdata;
    pending_handover_stop(&cluster->pending);
    member_leave(&cluster->member);
    mirror_free(MOVE(cluster->inbox));
    election_stop(&cluster->election);
    if (cluster->replica)
        replica_stop(cluster->replica);
    on_leader_changed(cluster);
}

static void on_renewed(void *userdata) {
    struct cluster *cluster = userdata;
    member_renew(&cluster->member);
}

static struct controller *get_controller(const struct agent *agent) {
    const struct cluster *cluster = agent->mode_state;
    return cluster->election.leader ? cluster->election.leader->controller : NULL;
}

static void refusal_changed(struct agent *agent) {
    struct cluster *cluster = agent->mode_state;
    member_review_refusal(&cluster->member);
}

static int check_config(struct agent *agent, const struct config *config,
                        struct config_report *report) {
    const struct cluster *cluster = agent->mode_state;
    return member_check_config(&cluster->member, config, report);
}

static void reconfigured(struct agent *agent, struct config_report *report) {
    struct cluster *cluster = agent->mode_state;
    member_reconfigure(&cluster->member);
    if (cluster->election.leader)
        leader_reconfigure(cluster->election.leader);
    compare_config(cluster);
    tell_status(cluster);
    if (cluster->config_differs)
        (void)strings_append(&report->warnings, describe_difference(cluster).text);
}

static void on_caught_up(void *userdata, const char *failure) {
    struct call *call = userdata;
    if (failure)
        call_fail(call, ERROR_FAILED, "This node's copy of the jobs may be out of date: %s.",
                  failure);
    else
        call->next_step(call);
}

static void find_store(struct agent *agent, struct call *call, call_step_fn *next_step) {
    struct cluster *cluster = agent->mode_state;
    const struct handover_options *handover = &cluster->pending.options;
    if (!cluster->replica) {
        call_fail(call, ERROR_REFUSED,
                  "This node has `may-lead = no`, so it keeps no copy of the jobs. Use one that "
                  "may lead.");
        return;
    }
    if (handover->source && (!handover->is_restore || call->method != &method_restore)) {
        call_fail(call, ERROR_REFUSED,
                  "This node is still giving jobs to its cluster. Try again later.");
        return;
    }
    call->store = replica_store(cluster->replica);
    call->next_step = next_step;
    const int r = catch_up_start(&cluster->session, cluster->replica, &cluster->catch_ups,
                                 on_caught_up, call);
    if (r < 0)
        call_fail_errno(call, r);
}

static void note_omissions(const struct agent *agent, json_t *notes) {
    const struct cluster *cluster = agent->mode_state;
    if (replica_has_gaps(cluster->replica))
        notes_add(notes,
                  "This node's copy has every unfinished job, but lacks some of the history. "
                  "A node that has been in the cluster longer may have it all.");
    if (cluster->forwarder.archive)
        notes_add(notes,
                  "The jobs that ended here before this node joined are not the cluster's. They "
                  "are in %s/" STORE_FILE ", which no longer changes, so copy that once.",
                  cluster->context->state_directory);
}

static void forward(void *userdata, struct call *call) {
    struct cluster *cluster = userdata;
    if (call_check_not_renumbered(cluster->pending.agent, call))
        forward_call(&cluster->forwarder, call);
}

static void stop_mode(struct agent *agent) {
    struct cluster *cluster = agent->mode_state;
    catch_ups_stop(&cluster->catch_ups);
    pending_handover_clear(&cluster->pending);
    attached_jobs_clear(&cluster->attached_jobs);
    rpc_client_free(cluster->forwarder.rpc_client);
    election_clear(&cluster->election);
    mirror_free(cluster->inbox);
    replica_free(cluster->replica);
    session_close(&cluster->session);
    member_clear(&cluster->member);
    store_free(cluster->forwarder.archive);
    free(cluster);
}

static int make_parts(struct cluster *cluster) {
    cluster->election = (struct election){.session = &cluster->session,
                                          .replica = cluster->replica,
                                          .changed = on_leader_changed,
                                          .userdata = cluster};
    int r = election_init(&cluster->election);
    if (r == 0)
        r = rpc_client_new(&cluster->session, &cluster->forwarder.rpc_client);
    cluster->attached_jobs = (struct attached_jobs){.context = cluster->context,
                                                    .rpc_client = cluster->forwarder.rpc_client,
                                                    .changed = assignments_review_job,
                                                    .userdata = &cluster->member};
    cluster->forwarder.attached_jobs = &cluster->attached_jobs;
    cluster->forwarder.copy = cluster->replica ? replica_store(cluster->replica) : NULL;
    list_init(&cluster->forwarder.queries);
    list_init(&cluster->forwarder.waiting_queries);
    return r < 0 ? log_errno(r, "Cannot start") : 0;
}

int cluster_start(struct agent *agent, struct server *server) {
    static const struct agent_mode mode = {get_controller,  check_config, reconfigured,
                                           refusal_changed, stop_mode,    find_store,
                                           note_omissions};
    static const struct session_events events = {describe, on_began, on_ended, on_renewed};
    struct cluster *cluster = calloc(1, sizeof(*cluster));
    if (!cluster)
        return log_errno(-ENOMEM, "Cannot start");
    cluster->context = &agent->context;
    list_init(&cluster->catch_ups);
    agent->mode = &mode;
    agent->mode_state = cluster;

    job_id_t last_own_job;
    bool has_unfinished;
    int r =
        archive_open(cluster->context, &cluster->forwarder.archive, &last_own_job, &has_unfinished);
    if (r == 0)
        r = session_init(&cluster->session, cluster->context, &events, cluster);
    if (r == 0 && agent->context.config->cluster.may_lead)
        r = replica_new(&cluster->session, &cluster->replica);
    if (r == 0)
        r = make_parts(cluster);
    /* The cluster must not pass the ids of jobs that it has yet to take. */
    if (r == 0)
        r = member_init(&cluster->member, &cluster->session, &cluster->attached_jobs,
                        has_unfinished ? 0 : last_own_job);
    if (r == 0)
        r = pending_handover_init(&cluster->pending, agent, &cluster->member, cluster->replica,
                                  has_unfinished ? cluster->forwarder.archive : NULL);
    agent->node = cluster->member.node;
    if (r == 0)
        server_serve(server, (struct server_options){.context = cluster->context,
                                                     .agent_methods = agent_methods,
                                                     .forward = forward,
                                                     .userdata = cluster});
    return r;
}
