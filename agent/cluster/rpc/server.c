#include "agent/cluster/rpc/server.h"

#include "agent/api/call.h"
#include "agent/cluster/rpc/client.h"
#include "agent/cluster/rpc/dispensable.h"
#include "base/text.h"

#include <stdio.h>

#define PART_BYTES ((size_t)(256 * KIB))

struct served_call {
    struct remote_caller caller;
    struct hash_link by_key;
    struct rpc_server *rpc;
    size_t n_parts; /* the keys that its answer has */
    char key[];     /* the answer's, without the part's number */
};

static struct key part_key(const struct served_call *call, size_t part) {
    return session_key(call->rpc->session, "%s.%zu", call->key, part);
}

static void put_part(struct served_call *call, size_t part, enum reply_kind kind, const char *text,
                     size_t length) {
    AUTO_FREE char *value = text_format("%c%.*s", kind, (int)length, text);
    if (!value) {
        session_end_errno(call->rpc->session, -ENOMEM);
        return;
    }
    outbox_add(call->rpc->outbox,
               (struct outbox_change){.key = part_key(call, part).text, .value = value});
    call->n_parts = MAX(call->n_parts, part + 1);
}

static void on_answer(struct remote_caller *caller, const json_t *answer, bool is_last) {
    struct served_call *call = CONTAINER_OF(caller, struct served_call, caller);
    /* The node takes an empty one for a lack of memory. */
    AUTO_FREE char *dumped = answer ? json_dumps(answer, JSON_COMPACT) : NULL;
    const char *text = dumped ? dumped : "";
    size_t length = strlen(text);
    size_t part = 0;
    for (; is_last && length > PART_BYTES; text += PART_BYTES, length -= PART_BYTES)
        put_part(call, part++, REPLY_PART, text, PART_BYTES);
    put_part(call, part, is_last ? REPLY_LAST : REPLY_PROGRESS, text, length);
}

static struct served_call *find(const struct rpc_server *rpc, const char *key) {
    HASH_FOREACH_MATCH (struct served_call, call, &rpc->calls, by_key, hash_string(key))
        if (text_equal(call->key, key))
            return call;
    return NULL;
}

static void served_call_free(struct served_call *call) {
    call_abandon_remote(&call->caller);
    hash_remove(&call->rpc->calls, &call->by_key);
    free(call);
}

static int begin(struct rpc_server *rpc, const char *node, const char *key, const char *text) {
    AUTO_JSON json_t *request = json_loads(text, 0, NULL);
    json_t *message = json_member(request, "call");
    /* Its node sends it again if it is safe to. */
    if (json_integer_value(json_member(request, "term")) != rpc->term)
        return request || errno != ENOMEM ? 0 : -ENOMEM;
    if (dispensable_take_back(message) < 0)
        return -ENOMEM;
    const size_t key_size = strlen(key) + 1;
    struct served_call *call = malloc(sizeof(*call) + key_size);
    if (!call)
        return -ENOMEM;
    *call = (struct served_call){.caller.answer = on_answer, .rpc = rpc};
    memcpy(call->key, key, key_size);
    hash_insert(&rpc->calls, &call->by_key, hash_string(key));

    struct peer peer;
    const int r = peer_from_json(json_member(message, "peer"), node, &peer);
    if (r == 0)
        return call_start_remote(rpc->server, &call->caller, &peer, message);
    peer_clear(&peer);
    on_answer(&call->caller, NULL, true);
    return 0;
}

int rpc_server_take(struct rpc_server *rpc, const char *node, const char *name, const char *text) {
    char key[CONFIG_NAME_LENGTH_MAX + 64];
    (void)snprintf(key, sizeof(key), "to/%s/reply/%s", node, name);
    struct served_call *call = find(rpc, key);
    if (text)
        return call ? 0 : begin(rpc, node, key, text);
    for (size_t part = 0; call && part < call->n_parts; part++)
        outbox_delete(rpc->outbox, part_key(call, part));
    if (call)
        served_call_free(call);
    return 0;
}

void rpc_server_close(struct rpc_server *rpc) {
    HASH_FOREACH (struct served_call, call, &rpc->calls, by_key)
        served_call_free(call);
    hash_clear(&rpc->calls);
}
