/* Private to the API: the server's state, and one client's connection.
 *
 * Calls are answered in order. One starts only when the one before has finished or has stepped
 * aside, as a submission does while it waits for the disk. Nothing more is read from a client that
 * does not read its answers. */
#pragma once

#include "agent/api/call.h"
#include "agent/api/server.h"
#include "agent/runtime/worker.h"
#include "base/varlink.h"

struct server {
    struct server_options options;
    sd_event *event;
    int listen_fd;
    sd_event_source *listener;
    sd_event_source *listen_again;
    struct worker *name_lookups; /* all NULL once it is stopped */
    struct worker *scans;
    struct worker *pages;
    struct worker *queries;
    struct list connections;
    struct list with_finished_calls;
    struct list finished_remote_calls;
    sd_event_source *answer_soon;
    struct hash_table accounts;
    struct peer last_named;
    size_t n_calls;
};

struct connection {
    struct list link;
    struct list finished_link;
    struct server *server;
    struct account *account;
    struct peer peer;
    struct varlink_stream stream;
    sd_event_source *source;
    struct list calls;
    size_t n_calls;
    size_t call_bytes;
    size_t charged_bytes;
    bool input_has_ended;
    bool client_has_gone; /* the client has gone: what it sent is still done, but not answered */
    bool is_working;
};

/* Takes over `fd`. A client that cannot be served is told why, if that can be done at once. */
void connection_accept(struct server *server, int fd);
/* Frees it, or if calls are under way, once they have finished. */
void connection_close(struct connection *connection);
/* A call has finished. It is answered and freed once the present event has been handled. */
void connection_note_finished(struct connection *connection);
void connections_answer(struct server *server);
/* Comes back to the connection from the loop, so it frees nothing now. */
void connection_send_soon(struct connection *connection);
