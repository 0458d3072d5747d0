/* The Varlink socket. Its clients are not trusted. */
#pragma once

#include "agent/controller/controller.h"

struct server;

/* Listens, and logs its failures. */
int server_new(sd_event *event, const char *socket_path, struct server **ret_server);
/* Must come before the event loop runs. */
void server_serve(struct server *server, struct controller *controller);
/* Drops the clients. The controller is freed between this and server_free(), which lets it finish
 * the calls that it still holds. The socket file stays, to tell clients that an agent may come
 * back. */
void server_stop(struct server *server);
void server_free(struct server *server);
