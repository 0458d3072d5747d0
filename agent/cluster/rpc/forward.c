#include "agent/cluster/rpc/forward.h"

#include "agent/api/archive.h"
#include "agent/api/methods.h"
#include "agent/api/prerequisites.h"
#include "agent/api/usage.h"
#include "base/text.h"

#include <systemd/sd-id128.h>

enum {
    /* An answer can have megabytes, which go through etcd ahead of everyone's orders. */
    QUERIES_PER_USER_MAX = 4
};

struct forwarded {
    struct rpc_request request;
    struct forwarder *forwarder;
    struct list query_link;
    struct call *call;
    char caller[CALLER_DESCRIPTION_SIZE]; /* empty unless it submits an attached job */
};

static void hand_streams_over(const struct forwarded *forwarded, job_id_t job, const char *caller,
                              bool needs_streams) {
    struct call *call = forwarded->call;
    struct attached_job *attached_job =
        attached_job_get(forwarded->forwarder->attached_jobs, job, caller);
    if (attached_job && needs_streams && call->n_fds >= STREAM_COUNT)
        attached_job_set_streams(attached_job, call->peer->uid, call->fds);
}

static void follow_attachment(const struct forwarded *forwarded, json_t *parameters) {
    const struct call *call = forwarded->call;
    const char *caller = json_member_text(parameters, "caller");
    const char *node = caller ? caller_node_in(caller) : NULL;
    if (forwarded->caller[0])
        hand_streams_over(forwarded, json_integer_value(json_member(parameters, "id")),
                          forwarded->caller, true);
    if (call->method != &method_attach)
        return;
    if (node && text_equal(node, call->context->node_name))
        hand_streams_over(forwarded, call_integer(call, "id", 0), caller,
                          json_is_true(json_member(parameters, "needs_streams")));
    (void)json_object_clear(parameters);
}

static void send_next_query(struct forwarder *forwarder, uid_t uid);

static void on_answer(struct rpc_request *request, json_t *answer, bool is_last) {
    AUTO_JSON json_t *owned = answer;
    struct forwarded *forwarded = CONTAINER_OF(request, struct forwarded, request);
    struct call *call = forwarded->call;
    json_t *parameters = json_member(answer, "parameters");
    if (!is_last) {
        call_reply_more(call, json_incref(parameters));
        return;
    }
    call->abort = NULL;
    if (!list_is_empty(&forwarded->query_link)) {
        list_remove(&forwarded->query_link);
        send_next_query(forwarded->forwarder, call->peer->uid);
    }
    if (parameters && !json_member(answer, "error"))
        follow_attachment(forwarded, parameters);
    if (!answer)
        call_fail_errno(call, -ENOMEM);
    else if (call->method == &method_get_usage)
        usage_complete(call, forwarded->forwarder->copy, forwarded->forwarder->archive,
                       MOVE(owned));
    else if (forwarded->forwarder->archive)
        archive_complete(call, forwarded->forwarder->archive, MOVE(owned));
    else
        call_finish(call, MOVE(owned));
}

static void abort_call(struct call *call) {
    struct forwarded *forwarded = call->userdata;
    rpc_client_withdraw(&forwarded->request);
    call_fail_errno(call, -ECONNRESET);
}

/* With one, a submission that reaches two leaders makes one job. */
static int add_token(struct call *call) {
    sd_id128_t token;
    char text[SD_ID128_STRING_MAX];
    const int r = sd_id128_randomize(&token);
    if (r < 0)
        return r;
    return json_object_set_new(call->parameters, "token",
                               json_string(sd_id128_to_string(token, text))) < 0
               ? -ENOMEM
               : 0;
}

static int send_call(struct forwarded *forwarded) {
    struct call *call = forwarded->call;
    const int r =
        call->method == &method_submit && !call_parameter(call, "token") ? add_token(call) : 0;
    if (r < 0)
        return r;
    AUTO_JSON json_t *peer = peer_to_json(call->peer);
    if (forwarded->caller[0] &&
        json_object_set_new(peer, "caller", json_string(forwarded->caller)) < 0)
        return -ENOMEM;
    AUTO_JSON json_t *message =
        json_pack("{ss+ sO* sb sO}", "method", "io.capsched.", call->method->name, "parameters",
                  call->parameters, "more", call->wants_more, "peer", peer);
    return rpc_client_send(forwarded->forwarder->rpc_client, &forwarded->request, message);
}

/* False if the call has been dealt with. Without its streams, the leader refuses it. */
static bool take_attachment(struct forwarded *forwarded) {
    struct call *call = forwarded->call;
    if (call->method == &method_attach)
        (void)call_take_fds(call);
    return call->method != &method_submit || !call_flag(call, "attached") ||
           call_take_fds(call) < STREAM_COUNT || call_describe_caller(call, forwarded->caller);
}

/* A submission with prerequisites may first have to look them up. */
static bool acts_on_arrival(const struct call *call) {
    return call->method->acts_on_arrival && !call_has_prerequisites(call);
}

/* False if it has failed the call. */
static bool send_or_fail(struct forwarded *forwarded) {
    const int r = send_call(forwarded);
    if (r == -EMSGSIZE)
        call_fail(forwarded->call, ERROR_LIMIT_EXCEEDED,
                  "In a cluster, a job's command, environment and script may have %s together, "
                  "since they go through etcd. Put the bulk in a file that the nodes can read.",
                  format_size(RPC_REQUEST_BYTES_MAX).text);
    else if (r < 0)
        call_fail_errno(forwarded->call, r);
    return r == 0;
}

static void send_next_query(struct forwarder *forwarder, uid_t uid) {
    size_t n_sent = 0;
    LIST_FOREACH (struct forwarded, sent, &forwarder->queries, query_link)
        n_sent += sent->call->peer->uid == uid;
    LIST_FOREACH (struct forwarded, next, &forwarder->waiting_queries, query_link) {
        if (n_sent >= QUERIES_PER_USER_MAX)
            return;
        if (next->call->peer->uid != uid)
            continue;
        list_remove(&next->query_link);
        if (send_or_fail(next)) {
            list_append(&forwarder->queries, &next->query_link);
            n_sent++;
        }
    }
}

void forward_call(void *userdata, struct call *call) {
    struct forwarder *forwarder = userdata;
    const struct method *method = call->method;
    if (method == &method_get_job && call_flag(call, "before_cluster")) {
        archive_get_job(call, forwarder->archive);
        return;
    }
    struct forwarded *forwarded = malloc(sizeof(*forwarded));
    if (!forwarded) {
        call_fail_errno(call, -ENOMEM);
        return;
    }
    *forwarded = (struct forwarded){
        .request = {.waits = method->waits,
                    .is_repeatable = !method->is_unrepeatable,
                    .changes_nothing = method->changes_nothing,
                    .answer = on_answer},
        .forwarder = forwarder,
        .call = call,
    };
    call->userdata = forwarded;
    call->free_userdata = free;
    list_init(&forwarded->query_link);
    if (!take_attachment(forwarded))
        return;
    if (acts_on_arrival(call)) {
        if (send_or_fail(forwarded))
            call_step_aside(call);
    } else if (!forwarded->request.waits) {
        list_append(&forwarder->waiting_queries, &forwarded->query_link);
        send_next_query(forwarder, call->peer->uid);
    } else if (send_or_fail(forwarded)) {
        call->abort = abort_call;
        if (call_is_abandoned(call))
            abort_call(call);
    }
}
