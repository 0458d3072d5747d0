/* The leader's end of client.h. A request lasts as long as its key: when its node deletes that, or
 * loses its session, a call that still waits is given up and the answer is deleted. */
#pragma once

#include "agent/api/server.h"
#include "agent/cluster/session/outbox.h"
#include "agent/cluster/session/session.h"
#include "base/hash.h"

struct rpc_server {
    struct session *session;
    struct outbox *outbox;
    struct server *server;
    int64_t term;
    struct hash_table calls;
};

/* A key of from/NODE/call/. `text` is NULL if it was deleted. */
int rpc_server_take(struct rpc_server *rpc, const char *node, const char *name, const char *text);
/* Nothing more is answered. */
void rpc_server_close(struct rpc_server *rpc);
