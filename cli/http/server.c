#include "cli/http/server.h"

#include "base/text.h"
#include "cli/format/library.h"
#include "cli/format/output.h"

#include <netdb.h>
#include <signal.h>

#define HEADERS_MAX_BYTES ((size_t)(32 * KIB))

enum {
    IDLE_TIMEOUT_SECONDS = 15,
    STOP_TIMEOUT_SECONDS = 2,
};

/* Loaded on demand: with the TLS library behind it, it would slow down every other verb. */
#define HTTP_FUNCTIONS(F, table)                                                                   \
    F(table, MHD_start_daemon)                                                                     \
    F(table, MHD_stop_daemon)                                                                      \
    F(table, MHD_create_response_from_buffer)                                                      \
    F(table, MHD_add_response_header)                                                              \
    F(table, MHD_lookup_connection_value)                                                          \
    F(table, MHD_queue_response)                                                                   \
    F(table, MHD_destroy_response)
DEFINE_LIBRARY(http, HTTP_FUNCTIONS);

const char *http_header(const struct http_request *request, const char *name) {
    return http.MHD_lookup_connection_value(request->connection, MHD_HEADER_KIND, name);
}

const char *http_argument(const struct http_request *request, const char *name) {
    return http.MHD_lookup_connection_value(request->connection, MHD_GET_ARGUMENT_KIND, name);
}

struct http_reply http_text(unsigned status, const char *text) {
    return (struct http_reply){status, "text/plain; charset=utf-8", text};
}

static enum MHD_Result respond(const struct http_server *server, struct MHD_Connection *connection,
                               struct http_reply reply) {
    struct MHD_Response *response = http.MHD_create_response_from_buffer(
        strlen(reply.body), (void *)reply.body, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    bool is_whole =
        http.MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply.type);
    for (const struct http_header *header = server->headers; header && header->name; header++)
        is_whole &= http.MHD_add_response_header(response, header->name, header->value);
    if (reply.status == MHD_HTTP_METHOD_NOT_ALLOWED)
        is_whole &= http.MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    const enum MHD_Result result =
        is_whole ? http.MHD_queue_response(connection, reply.status, response) : MHD_NO;
    http.MHD_destroy_response(response);
    return result;
}

static bool has_body(const struct http_request *request) {
    const char *length = http_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    return (length && !text_equal(length, "0")) ||
           http_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING);
}

/* The library calls this twice for a request. An answer to the first call closes the connection,
 * with any body unread. */
static enum MHD_Result handle(void *userdata, struct MHD_Connection *connection, const char *path,
                              const char *method, UNUSED const char *version,
                              UNUSED const char *body, UNUSED size_t *body_size,
                              void **request_state) {
    const struct http_server *server = userdata;
    const struct http_request request = {connection, path};
    if (!text_equal(method, MHD_HTTP_METHOD_GET) && !text_equal(method, MHD_HTTP_METHOD_HEAD))
        return respond(server, connection, http_text(MHD_HTTP_METHOD_NOT_ALLOWED, "Use GET.\n"));
    if (has_body(&request))
        return respond(server, connection, http_text(MHD_HTTP_BAD_REQUEST, "Send no body.\n"));
    if (!*request_state) {
        *request_state = connection;
        return MHD_YES;
    }
    const enum MHD_Result result =
        respond(server, connection, server->answer(&request, server->userdata));
    scratch_release(0);
    return result;
}

DEFINE_AUTO(struct addrinfo *, freeaddrinfo);

const char *http_host_of(const char *address) {
    const char *colon = strrchr(address, ':');
    const int length = colon && !strchr(colon, ']') ? (int)(colon - address) : (int)strlen(address);
    const int brackets = length >= 2 && address[0] == '[' && address[length - 1] == ']';
    return scratch_format("%.*s", length - 2 * brackets, address + brackets);
}

/* The host defaults to loopback, because there is no authentication. */
static const char *resolve(const char *address, struct addrinfo **ret_found) {
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    int64_t number;
    if (parse_integer(port, 0, UINT16_MAX, &number))
        return "needs a port, as in 127.0.0.1:9464 or [::1]:9464";
    const char *host = colon ? http_host_of(address) : "";
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const int r = getaddrinfo(*host ? host : "127.0.0.1", port, &hints, ret_found);
    return r == 0 ? NULL : scratch_format("names no address: %s", gai_strerror(r));
}

static int listen_at(const struct addrinfo *address) {
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const int on = 1;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    return move_fd(&fd);
}

static void announce(int fd, const char *path) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof(address);
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return;
    print_note("Serving http://%s:%s%s",
               address.ss_family == AF_INET6 ? scratch_format("[%s]", host) : host, port, path);
}

static void exit_now(UNUSED int number) {
    _exit(EXIT_SUCCESS);
}

static int serve(int fd, const struct http_server *server) {
    sigset_t endings;
    (void)sigemptyset(&endings);
    (void)sigaddset(&endings, SIGTERM);
    (void)sigaddset(&endings, SIGINT);
    (void)sigprocmask(SIG_BLOCK, &endings, NULL);
    announce(fd, server->path);
    const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                           (server->is_concurrent ? MHD_USE_THREAD_PER_CONNECTION : 0);
    struct MHD_Daemon *daemon = http.MHD_start_daemon(
        flags, 0, NULL, NULL, handle, (void *)server, MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, server->connections_max, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
        HEADERS_MAX_BYTES, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_SECONDS,
        MHD_OPTION_END);
    if (!daemon)
        return print_failure("Cannot start the HTTP server: %s.", strerror(errno));
    int number;
    (void)sigwait(&endings, &number);
    /* Stopping waits for the answers under way, and those may wait for an agent that is stuck. */
    (void)signal(SIGALRM, exit_now);
    (void)alarm(STOP_TIMEOUT_SECONDS);
    http.MHD_stop_daemon(daemon);
    (void)alarm(0);
    return EXIT_SUCCESS;
}

int http_serve(const struct invocation *invocation, const struct http_server *server) {
    AUTO(freeaddrinfo) struct addrinfo *found = NULL;
    const char *why = resolve(server->address, &found);
    if (why)
        return option_error(invocation, "listen", why);
    if (!library_load("libmicrohttpd.so.12", http_functions, ARRAY_SIZE(http_functions)))
        return EXIT_FAILURE;
    const int fd = listen_at(found);
    if (fd < 0)
        return print_failure("Cannot listen at %s: %s. Choose another address or port.",
                             server->address, strerror(-fd));
    return serve(fd, server);
}
