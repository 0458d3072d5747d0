/* A small read-only HTTP server. It runs in the command, so that the agent, which is root, never
 * listens on a network. It answers only GET and HEAD, and bounds connections and requests. */
#pragma once

#include "cli/options/verb.h"

#include <microhttpd.h>

struct http_request {
    struct MHD_Connection *connection;
    const char *path;
};

/* The body is copied, so it may be a scratch string. */
struct http_reply {
    unsigned status;
    const char *type;
    const char *body;
};

struct http_header {
    const char *name;
    const char *value;
};

struct http_server {
    const char *address; /* as --listen takes it */
    const char *path;    /* of the URL that is printed */
    unsigned connections_max;
    bool is_concurrent;                /* a thread for each connection, in place of one for all */
    const struct http_header *headers; /* of every reply; they end with {0}. May be NULL */
    struct http_reply (*answer)(const struct http_request *request, void *userdata);
    void *userdata;
};

/* Serves until TERM or INT. Returns an exit status. */
int http_serve(const struct invocation *invocation, const struct http_server *server);

/* Both give NULL if the request has none of that name. */
const char *http_header(const struct http_request *request, const char *name);
const char *http_argument(const struct http_request *request, const char *name);

struct http_reply http_text(unsigned status, const char *text);
/* HOST of HOST or HOST:PORT, without the brackets of an IPv6 address, as a scratch string. */
const char *http_host_of(const char *address);
