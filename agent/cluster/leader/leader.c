#include "agent/cluster/leader/leader.h"

#include "agent/api/server.h"
#include "agent/cluster/leader/remove-node.h"
#include "agent/controller/recover.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <stdio.h>

#define TAKE_OVER_USEC (30 * USEC_PER_SEC)
#define COMPACT_EVERY_MAX_USEC (20 * USEC_PER_SEC)
#define COMPACT_EVERY_BYTES (64 * MIB)
#define COMPACT_CHECK_USEC USEC_PER_SEC

DEFINE_AUTO(struct leader *, leader_free);

/* A key without its "from/" or "to/". */
struct node_key {
    char node[CONFIG_NAME_LENGTH_MAX + 1];
    const char *rest;
};

static bool split(const char *key, struct node_key *ret) {
    const size_t length = strcspn(key, "/");
    (void)snprintf(ret->node, sizeof(ret->node), "%.*s", (int)length, key);
    ret->rest = key + length + (key[length] != '\0');
    return length > 0 && length < sizeof(ret->node) && key[length] == '/';
}

/* ---- What the nodes say ---- */

enum topic {
    TOPIC_NODES = 1 << 0,
    TOPIC_REPORTS = 1 << 1,
    TOPIC_CALLS = 1 << 2,
};

static int take_change(struct leader *leader, const struct etcd_pair *pair, unsigned topics) {
    struct node_key key = {0};
    if (!split(pair->key, &key))
        return 0;
    const char *call = text_after(key.rest, "call/");
    const char *report = text_after(key.rest, "run/");
    const bool is_usage = text_equal(key.rest, "usage");
    if (!(topics & (call ? TOPIC_CALLS : report || is_usage ? TOPIC_REPORTS : TOPIC_NODES)))
        return 0;
    if (call)
        return rpc_server_take(&leader->rpc, key.node, call, pair->value);
    struct remote *remote =
        pair->value ? remote_get(leader, key.node) : remote_find(leader, key.node);
    if (!remote)
        return pair->value ? -ENOMEM : 0;
    if (report)
        return pair->value ? orders_take_report(remote, report, pair->value, leader->server) : 0;
    return remote_take(remote, key.rest, pair);
}

static int take_changes(struct leader *leader, const struct etcd_pair *pairs, size_t n_pairs,
                        unsigned topics) {
    int r = 0;
    for (size_t i = 0; r == 0 && i < n_pairs; i++)
        r = take_change(leader, &pairs[i], topics);
    return r;
}

/* ---- Taking over ---- */

static int inherit_key(struct leader *leader, const char *name, const json_t *pair) {
    struct node_key key = {0};
    if (!split(name, &key))
        return 0;
    const char *value = json_string_value(json_array_get(pair, 0));
    const char *order = text_after(key.rest, "run/");
    const char *job = text_after(key.rest, "job/");
    if (text_after(key.rest, "reply/") || text_equal(key.rest, "outside")) {
        outbox_delete(leader->outbox, session_key(leader->session, "to/%s", name));
        return 0;
    }
    struct remote *remote = remote_get(leader, key.node);
    if (!remote)
        return -ENOMEM;
    if (order)
        return orders_inherit(remote, order, value, json_integer_value(json_array_get(pair, 1)));
    if (job)
        return orders_inherit_launch(remote, strtoll(job, NULL, 10));
    if (text_equal(key.rest, "lost"))
        remote->lost_revision = json_integer_value(json_array_get(pair, 2));
    return 0;
}

static int inherit(struct leader *leader) {
    AUTO_JSON json_t *inherited = MOVE(leader->inherited);
    const char *name;
    const json_t *pair;
    int r = 0;
    json_object_foreach (inherited, name, pair)
        if (r == 0)
            r = inherit_key(leader, name, pair);
    return r;
}

static struct host *host_named(void *userdata, const char *name) {
    const struct remote *remote = remote_get(userdata, name);
    return remote ? remote->host : NULL;
}

static int commit(void *userdata, struct store_batch *batch, store_done_fn *done,
                  void *done_userdata) {
    const struct leader *leader = userdata;
    return log_writer_commit(leader->log, batch, done, done_userdata);
}

static const char *require_format(void *userdata, int format) {
    return remotes_require_format(userdata, format);
}

/* Returns how many of the stored attempts had no order. */
static int recover(struct leader *leader, const struct etcd_pair *pairs, size_t n_pairs) {
    /* Stored jobs have named these nodes, and we know nothing of them from before this moment. */
    LIST_FOREACH (struct remote, remote, &leader->remotes, link)
        remote->heard_at = remote->absent_since = now_monotonic();
    int r = take_changes(leader, pairs, n_pairs, TOPIC_NODES);
    if (r == 0)
        r = inherit(leader);
    if (r == 0)
        r = take_changes(leader, pairs, n_pairs, TOPIC_REPORTS);
    LIST_FOREACH (struct remote, remote, &leader->remotes, link)
        if (r == 0)
            r = orders_recover(remote);
    return r < 0 ? r : recover_finish(leader->controller, 0);
}

static int on_pause_over(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct leader *leader = userdata;
    controller_set_paused(leader->controller, false, NULL);
    return 0;
}

/* An etcd that was emptied or restored lacks the orders of tasks that may still run. Only when
 * every old fence has passed is it safe to start any again. */
static void pause_if_orders_were_lost(struct leader *leader, bool has_missed_attempts) {
    const usec_t since =
        has_missed_attempts ? leader->since : replica_log_replaced_at(leader->replica);
    const usec_t until = since + leader->context->config->cluster.lost_after;
    const usec_t now = now_monotonic();
    if (since == 0 || until <= now)
        return;
    log_message(LOG_WARNING,
                "etcd has lost track of tasks that may still run. Starting none for %s, by when "
                "their nodes have frozen or killed them.",
                format_duration(until - now).text);
    controller_set_paused(leader->controller, true,
                          "Nothing starts for now, since etcd has lost track of tasks; the "
                          "leader's journal says for how long.");
    timer_arm(leader->pause_timer, until);
}

static int take_over(struct leader *leader, const struct etcd_pair *pairs, size_t n_pairs) {
    static const struct method *const methods[] = {&method_remove_node, NULL};
    const struct context *context = leader->context;
    const int n_missed = recover(leader, pairs, n_pairs);
    const int r = n_missed < 0 ? n_missed : server_new(context->event, NULL, &leader->server);
    if (r != 0)
        return r;
    server_serve(leader->server, (struct server_options){.context = context,
                                                         .agent_methods = methods,
                                                         .controller = leader->controller,
                                                         .store = replica_store(leader->replica)});
    leader->rpc = (struct rpc_server){.session = leader->session,
                                      .outbox = leader->outbox,
                                      .server = leader->server,
                                      .term = leader->term};
    timer_arm(leader->take_over_timer, USEC_NEVER);
    pause_if_orders_were_lost(leader, n_missed > 0);
    LIST_FOREACH (struct remote, remote, &leader->remotes, link) {
        orders_replay(remote);
        remote_review(remote);
    }
    return take_changes(leader, pairs, n_pairs, TOPIC_CALLS);
}

static void step_down(const struct leader *leader, int error) {
    session_end(leader->session, "it cannot lead: %s",
                error == -EBADMSG ? "its database is damaged" : strerror(-error));
}

static void on_reports(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                       bool is_first) {
    struct leader *leader = userdata;
    for (size_t i = 0; i < n_pairs; i++) {
        leader->seen_revision = MAX(leader->seen_revision, pairs[i].modified);
        leader->seen_bytes += pairs[i].value ? (int64_t)strlen(pairs[i].value) : 0;
    }
    const int r =
        is_first ? take_over(leader, pairs, n_pairs)
                 : take_changes(leader, pairs, n_pairs, TOPIC_NODES | TOPIC_REPORTS | TOPIC_CALLS);
    if (r < 0)
        step_down(leader, r);
}

/* Only a leader writes these keys, so one reading is enough. */
static void on_orders(void *userdata, const struct etcd_pair *pairs, size_t n_pairs,
                      UNUSED int64_t revision) {
    struct leader *leader = userdata;
    const size_t prefix_length = strlen(session_key(leader->session, "to/").text);
    leader->inherited = json_object();
    int r = leader->inherited ? 0 : -ENOMEM;
    for (const struct etcd_pair *pair = pairs; r == 0 && pair < pairs + n_pairs; pair++)
        if (json_object_set_new_nocheck(leader->inherited, pair->key + prefix_length,
                                        json_pack("[oII]", json_string_nocheck(pair->value),
                                                  (json_int_t)pair->created,
                                                  (json_int_t)pair->modified)) < 0)
            r = -ENOMEM;
    etcd_watch_free(MOVE(leader->orders_reader));
    if (r == 0)
        r = mirror_new(leader->session, session_key(leader->session, "from/"), on_reports, leader,
                       &leader->reports);
    if (r < 0)
        session_end_errno(leader->session, r);
}

static void on_jobs_loaded(void *userdata, int result) {
    static const struct etcd_watch_events events = {.snapshot = on_orders};
    struct leader *leader = userdata;
    struct session *session = leader->session;
    if (result < 0) {
        step_down(leader, result);
        return;
    }
    const int r = etcd_watch_new(session->etcd, session_key(session, "to/").text, NULL, &events,
                                 leader, &leader->orders_reader);
    if (r < 0)
        session_end_errno(session, r);
}

static void on_caught_up(void *userdata, const struct store_result *result) {
    static const struct controller_options options = {
        .users_by_name = true,
        .names_nodes = true,
        .has_remote_callers = true,
        .has_archives = true,
        .wall_clock_deadlines = true,
        .fences_attempts = true,
        .limits_weight = true,
        .host_named = host_named,
        .commit = commit,
        .require_format = require_format,
    };
    struct leader *leader = userdata;
    struct session *session = leader->session;
    if (result->failure) {
        session_end(session, "it cannot write its database: %s", result->failure);
        return;
    }
    int r = log_writer_new(session, leader->outbox, leader->replica, leader->term, &leader->log);
    if (r == 0)
        r = controller_new(leader->context, replica_store(leader->replica), &options, leader,
                           &leader->controller);
    if (r == 0)
        r = recover_jobs(leader->controller, on_jobs_loaded);
    if (r < 0)
        step_down(leader, r);
}

/* ---- Leading ---- */

/* etcd keeps every old version of every key until it is told not to. Staying one period behind
 * spares the watches that lag a little. */
static int on_compact_check(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct leader *leader = userdata;
    const usec_t now = now_monotonic();
    const usec_t period =
        MIN(leader->context->config->cluster.lost_after / 3, COMPACT_EVERY_MAX_USEC);
    const int64_t traffic_bytes = leader->seen_bytes + outbox_written_bytes(leader->outbox);
    timer_arm(leader->compact_timer, now + COMPACT_CHECK_USEC);
    if (now < leader->compacted_at + period &&
        traffic_bytes < leader->compacted_traffic_bytes + COMPACT_EVERY_BYTES)
        return 0;
    if (leader->revision_to_compact > leader->compacted_revision)
        (void)etcd_compact(leader->session->etcd, leader->revision_to_compact,
                           (struct etcd_call){.timeout = COMPACT_EVERY_MAX_USEC});
    leader->compacted_at = now;
    leader->compacted_traffic_bytes = traffic_bytes;
    leader->compacted_revision = leader->revision_to_compact;
    leader->revision_to_compact = MAX(leader->seen_revision, outbox_revision(leader->outbox));
    return 0;
}

static int on_take_over_late(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct leader *leader = userdata;
    session_end(leader->session, "it was elected, but has not caught up in %s",
                format_duration(TAKE_OVER_USEC).text);
    return 0;
}

json_t *leader_describe(const struct context *context) {
    return json_pack("{ss si sI}", "node", context->node_name, "format", CLUSTER_FORMAT,
                     "policy_digest", (json_int_t)context->config->cluster.policy_digest);
}

void leader_reconfigure(struct leader *leader) {
    outbox_put_leased(leader->outbox, session_key(leader->session, "leader"),
                      leader_describe(leader->context));
    LIST_FOREACH (struct remote, remote, &leader->remotes, link)
        remote_review_soon(remote);
}

int leader_new(struct session *session, struct replica *replica, int64_t term,
               struct leader **ret_leader) {
    AUTO(leader_free) struct leader *leader = malloc(sizeof(*leader));
    if (!leader)
        return -ENOMEM;
    *leader = (struct leader){.context = session->context,
                              .session = session,
                              .replica = replica,
                              .term = term,
                              .since = now_monotonic()};
    list_init(&leader->remotes);
    list_init(&leader->earlier_remotes);
    int r = outbox_new(session, session_key(session, "leader").text, term, &leader->outbox);
    if (r >= 0)
        r = timer_new(session->context->event, on_compact_check, leader, &leader->compact_timer);
    if (r >= 0)
        r = timer_new(session->context->event, on_take_over_late, leader, &leader->take_over_timer);
    if (r >= 0)
        r = timer_new(session->context->event, on_pause_over, leader, &leader->pause_timer);
    if (r < 0)
        return r;
    timer_arm(leader->compact_timer, 0);
    timer_arm(leader->take_over_timer, leader->since + TAKE_OVER_USEC);
    replica_wait(replica, term, 0, on_caught_up, leader);
    *ret_leader = MOVE(leader);
    return 0;
}

void leader_free(struct leader *leader) {
    if (!leader)
        return;
    replica_wait(leader->replica, 0, 0, NULL, NULL);
    rpc_server_close(&leader->rpc);
    if (leader->server)
        server_stop(leader->server);
    controller_free(leader->controller);
    if (leader->server)
        server_free(leader->server);
    LIST_FOREACH (struct remote, remote, &leader->remotes, link)
        remote_free(remote);

    mirror_free(leader->reports);
    if (leader->orders_reader)
        etcd_watch_free(leader->orders_reader);
    json_decref(leader->inherited);
    log_writer_free(leader->log);
    outbox_free(leader->outbox);
    sd_event_source_disable_unref(leader->compact_timer);
    sd_event_source_disable_unref(leader->take_over_timer);
    sd_event_source_disable_unref(leader->pause_timer);
    free(leader);
}
