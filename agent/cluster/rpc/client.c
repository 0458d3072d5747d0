#include "agent/cluster/rpc/client.h"

#include "agent/api/call.h"
#include "agent/cluster/rpc/dispensable.h"
#include "agent/cluster/session/outbox.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

/* These are longer than our election, and than etcd's own. */
#define LEADER_PATIENCE_USEC (10 * USEC_PER_SEC)
#define ETCD_PATIENCE_USEC (5 * USEC_PER_SEC)
#define CHECK_EVERY_USEC (250 * USEC_PER_MSEC)

enum {
    LEADERS_TRIED_MAX = 3
};

struct rpc_client {
    struct session *session;
    int64_t term;
    int64_t leader_format;
    usec_t leaderless_since; /* monotonic */
    uint64_t n_sent;
    struct list requests;
    struct hash_table requests_by_name;
    sd_event_source *timer;
};

static struct key call_key(const struct rpc_request *request) {
    const struct session *session = request->rpc_client->session;
    return session_key(session, "from/%s/call/%s", session->context->node_name, request->name);
}

static void send_to_leader(struct rpc_request *request) {
    struct rpc_client *rpc_client = request->rpc_client;
    struct session *session = rpc_client->session;
    (void)snprintf(request->name, sizeof(request->name), "%" PRId64 "-%" PRIu64,
                   session->joined_revision, ++rpc_client->n_sent);
    hash_insert(&rpc_client->requests_by_name, &request->by_name, hash_string(request->name));
    request->n_leaders++;
    AUTO_FREE char *value =
        text_format("{\"term\":%" PRId64 ",\"call\":%s}", rpc_client->term, request->call);
    if (value)
        outbox_add(session->outbox, (struct outbox_change){.key = call_key(request).text,
                                                           .value = value,
                                                           .is_leased = true});
    else
        session_end_errno(session, -ENOMEM);
}

/* The leader deletes the answer when it sees this. */
static void take_back(struct rpc_request *request) {
    struct rpc_client *rpc_client = request->rpc_client;
    if (!request->name[0])
        return;
    if (rpc_client->session->is_up)
        outbox_delete(rpc_client->session->outbox, call_key(request));
    hash_remove(&rpc_client->requests_by_name, &request->by_name);
    request->name[0] = '\0';
    json_decref(MOVE(request->parts));
}

void rpc_client_withdraw(struct rpc_request *request) {
    if (!request->call)
        return;
    take_back(request);
    list_remove(&request->link);
    free(MOVE(request->call));
}

static void finish(struct rpc_request *request, json_t *answer) {
    rpc_client_withdraw(request);
    request->answer(request, answer, true);
}

static void fail(struct rpc_request *request, const char *cause, const char *advice) {
    const char *effect = request->n_leaders > 0
                             ? " The request may have been carried out before that."
                             : " Nothing was done.";
    AUTO_FREE char *message =
        text_format("%s.%s %s", cause, request->changes_nothing ? "" : effect, advice);
    finish(request, message ? json_pack("{ss s{so sb}}", "error", ERROR_FAILED, "parameters",
                                        "message", json_from_bytes(message), "is_outage", true)
                            : NULL);
}

static bool may_send(const struct rpc_request *request) {
    return request->waits || request->n_leaders < (request->is_repeatable ? LEADERS_TRIED_MAX : 1);
}

static void fail_if_late(struct rpc_request *request, usec_t now) {
    const struct rpc_client *rpc_client = request->rpc_client;
    const struct session *session = rpc_client->session;
    char cause[SESSION_CAUSE_SIZE + CONFIG_NAME_LENGTH_MAX + 64];
    if (request->n_leaders > 0 && !request->is_repeatable) {
        fail(request, "The cluster's leader has changed", "Try again if it was not.");
    } else if (!may_send(request)) {
        fail(request, "One leader after another has stepped down without answering",
             "Their journals have the cause.");
    } else if (request->waits) {
        return;
    } else if (!session->is_up && now >= session->down_since + ETCD_PATIENCE_USEC) {
        (void)snprintf(cause, sizeof(cause), "Node %s %s: %s", session->context->node_name,
                       session->is_refused ? "may not join its cluster"
                                           : "cannot reach its cluster in etcd",
                       session->cause);
        fail(request, cause,
             session->is_refused ? "Ask an admin." : "Accepted jobs are safe; try again later.");
    } else if (session->is_up &&
               now >= MAX(request->since, rpc_client->leaderless_since) + LEADER_PATIENCE_USEC) {
        fail(request, "The cluster has no leader",
             "See to it that an agent with `may-lead = yes` runs, and read its journal.");
    }
}

static int on_check(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct rpc_client *rpc_client = userdata;
    const usec_t now = now_monotonic();
    LIST_FOREACH (struct rpc_request, request, &rpc_client->requests, link)
        if (!request->name[0])
            fail_if_late(request, now);
    if (rpc_client->term == 0 && !list_is_empty(&rpc_client->requests))
        timer_arm(rpc_client->timer, now + CHECK_EVERY_USEC);
    return 0;
}

void rpc_client_set_term(struct rpc_client *rpc_client, int64_t term, int64_t leader_format) {
    rpc_client->leader_format = leader_format;
    if (term == rpc_client->term && term != 0)
        return;
    rpc_client->term = term;
    rpc_client->leaderless_since = now_monotonic();
    LIST_FOREACH (struct rpc_request, request, &rpc_client->requests, link) {
        take_back(request);
        if (term != 0 && may_send(request))
            send_to_leader(request);
    }
    timer_arm(rpc_client->timer, 0);
}

int rpc_client_send(struct rpc_client *rpc_client, struct rpc_request *request,
                    const json_t *call) {
    AUTO_JSON json_t *message = call ? dispensable_set_aside(call) : NULL;
    AUTO_FREE char *text = message ? json_dumps(message, JSON_COMPACT) : NULL;
    if (!text)
        return -ENOMEM;
    if (strlen(text) > RPC_REQUEST_BYTES_MAX)
        return -EMSGSIZE;
    request->rpc_client = rpc_client;
    request->call = MOVE(text);
    request->since = now_monotonic();
    list_append(&rpc_client->requests, &request->link);
    if (rpc_client->term != 0)
        send_to_leader(request);
    else
        timer_arm(rpc_client->timer, 0);
    return 0;
}

static json_t *join_parts(const json_t *parts) {
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(parts); i++)
        length += json_string_length(json_array_get(parts, i));
    AUTO_FREE char *text = malloc(length + 1);
    char *end = text;
    for (size_t i = 0; text && i < json_array_size(parts); i++)
        end = stpcpy(end, json_string_value(json_array_get(parts, i)));
    return text ? json_loadb(text, length, 0, NULL) : NULL;
}

/* Passed on as it is, an older leader's error would deny a feature that this node has. */
static json_t *explain_earlier_release(const struct rpc_client *rpc_client, json_t *answer) {
    const char *error = json_member_text(answer, "error");
    json_t *parameters = json_member(answer, "parameters");
    if (rpc_client->leader_format >= CLUSTER_FORMAT || !error ||
        !text_after(error, "org.varlink.service."))
        return answer;
    const char *message = json_member_text(parameters, "message");
    (void)json_object_set_new(
        parameters, "message",
        json_sprintf("The cluster's leader has an earlier release of capsched, and does not "
                     "understand this request. Upgrade every node first.%s%s",
                     message ? " It says: " : "", message ? message : ""));
    return answer;
}

static void take_part(struct rpc_request *request, const char *value) {
    if (value[0] == REPLY_PROGRESS) {
        request->answer(request, json_loads(value + 1, 0, NULL), false);
        return;
    }
    if (!request->parts)
        request->parts = json_array();
    if (json_array_append_new(request->parts, json_string_nocheck(value + 1)) < 0)
        finish(request, NULL);
    else if (value[0] == REPLY_LAST)
        finish(request, explain_earlier_release(request->rpc_client, join_parts(request->parts)));
}

void rpc_client_take_reply(struct rpc_client *rpc_client, const char *name, const char *value) {
    const size_t length = strcspn(name, ".");
    char own_name[sizeof(((struct rpc_request *)NULL)->name)];
    (void)snprintf(own_name, sizeof(own_name), "%.*s", (int)length, name);
    HASH_FOREACH_MATCH (struct rpc_request, request, &rpc_client->requests_by_name, by_name,
                        hash_string(own_name)) {
        if (text_equal(request->name, own_name) && value[0]) {
            take_part(request, value);
            return;
        }
    }
}

int rpc_client_new(struct session *session, struct rpc_client **ret_rpc_client) {
    AUTO_FREE struct rpc_client *rpc_client = malloc(sizeof(*rpc_client));
    if (!rpc_client)
        return -ENOMEM;
    *rpc_client = (struct rpc_client){.session = session};
    list_init(&rpc_client->requests);
    const int r = timer_new(session->context->event, on_check, rpc_client, &rpc_client->timer);
    if (r < 0)
        return r;
    *ret_rpc_client = MOVE(rpc_client);
    return 0;
}

void rpc_client_free(struct rpc_client *rpc_client) {
    if (!rpc_client)
        return;
    while (!list_is_empty(&rpc_client->requests))
        fail(LIST_FIRST(&rpc_client->requests, struct rpc_request, link), "The agent is stopping",
             "Try again.");
    hash_clear(&rpc_client->requests_by_name);
    sd_event_source_disable_unref(rpc_client->timer);
    free(rpc_client);
}
