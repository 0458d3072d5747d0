/* The Varlink socket. Its clients are not trusted. */
#pragma once

#include "agent/controller/controller.h"

struct server;

struct call;

/* Listens, and logs its failures. Without a path it takes only calls from other nodes. */
int server_new(sd_event *event, const char *socket_path, struct server **ret_server);
/* One of these two must come before the event loop runs. */
void server_serve(struct server *server, struct agent *agent, struct controller *controller);
/* `relay` gets each call that is not about this node alone, checked and with its caller's names. */
void server_relay(struct server *server, struct agent *agent,
                  void (*relay)(void *userdata, struct call *call), void *userdata);
/* Drops the clients. The controller is freed between this and server_free(), which lets it finish
 * the calls that it still holds. The socket file stays, to tell clients that an agent may come
 * back. */
void server_stop(struct server *server);
void server_free(struct server *server);
