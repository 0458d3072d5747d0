/* Requests to the leader. Agents reach each other only through etcd, so a request is a key of its
 * node, addressed to one term, and the answer a key in that node's inbox. The leader's own requests
 * take the same way. When the leader changes, an unanswered request goes to the next one. */
#pragma once

#include "agent/cluster/session/session.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/list.h"

enum {
    RPC_REQUEST_BYTES_MAX = 768 * 1024,
};

/* The first character of an answer's key's value. The rest is its JSON, or a slice of that. */
enum reply_kind {
    REPLY_PROGRESS = 'm',
    REPLY_PART = 'p',
    REPLY_LAST = 'f',
};

struct rpc_client;

struct rpc_request {
    bool waits;         /* it outlasts an outage of any length */
    bool is_repeatable; /* doing it twice does no harm */
    bool changes_nothing;
    /* Takes over a Varlink answer, which is NULL for a lack of memory. With `is_last` the request
     * is over and may be freed. */
    void (*answer)(struct rpc_request *request, json_t *answer, bool is_last);

    struct rpc_client *rpc_client;
    struct list link;
    struct hash_link by_name; /* while it has a name */
    char name[48];            /* empty unless it is with the present leader */
    char *call;
    int n_leaders; /* that it has been sent to */
    usec_t since;  /* monotonic */
    json_t *parts;
};

int rpc_client_new(struct session *session, struct rpc_client **ret_rpc_client);
/* Fails the requests that are left. */
void rpc_client_free(struct rpc_client *rpc_client);

/* `term` is 0 while there is no leader, or no session. */
void rpc_client_set_term(struct rpc_client *rpc_client, int64_t term, int64_t leader_format);
/* `name` is what follows "reply/". */
void rpc_client_take_reply(struct rpc_client *rpc_client, const char *name, const char *value);

/* `call` is a Varlink call with a "peer" beside its method. -EMSGSIZE if it is too large. The
 * answer does not come before this returns. */
int rpc_client_send(struct rpc_client *rpc_client, struct rpc_request *request, const json_t *call);
/* No answer follows. Harmless for a request that is over. */
void rpc_client_withdraw(struct rpc_request *request);
