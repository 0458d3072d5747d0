/* The Varlink socket. Its clients are not trusted. */
#pragma once

#include "agent/runtime/context.h"

struct call;
struct server;

struct server_options {
    const struct context *context;
    const struct method *const *agent_methods; /* as method_find() takes them */
    /* Either these two answer the calls, */
    struct controller *controller;
    struct store *store;
    /* or this gets each call that is not local, checked and with its caller's names. */
    void (*forward)(void *userdata, struct call *call);
    void *userdata;
};

/* Listens, and logs its failures. Without a path it takes only calls from other nodes. */
int server_new(sd_event *event, const char *socket_path, struct server **ret_server);
/* Must come before the event loop runs. */
void server_serve(struct server *server, struct server_options options);
/* Drops the clients. The controller is freed between this and server_free(), which lets it finish
 * the calls that it still holds. The socket file stays, to tell clients that an agent may come
 * back. */
void server_stop(struct server *server);
void server_free(struct server *server);
