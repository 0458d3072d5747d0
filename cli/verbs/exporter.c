#include "cli/verbs/exporter.h"

#include "base/text.h"
#include "cli/format/library.h"
#include "cli/format/output.h"

#include <microhttpd.h>
#include <netdb.h>
#include <signal.h>

#define PLAIN_TEXT "text/plain; charset=utf-8"
#define PROMETHEUS_TEXT "text/plain; version=0.0.4; charset=utf-8"
/* Together, less than the ten seconds that Prometheus gives a scrape. */
#define AGENT_RETRY_PERIOD (2 * USEC_PER_SEC)
#define AGENT_TIMEOUT (5 * USEC_PER_SEC)

enum {
    CONNECTIONS_MAX = 64,
    IDLE_TIMEOUT_SECONDS = 15,
};

/* Loaded on demand: with the TLS library behind it, it would slow down every other verb. */
#define HTTP_FUNCTIONS(F, table)                                                                   \
    F(table, MHD_start_daemon)                                                                     \
    F(table, MHD_stop_daemon)                                                                      \
    F(table, MHD_create_response_from_buffer)                                                      \
    F(table, MHD_add_response_header)                                                              \
    F(table, MHD_queue_response)                                                                   \
    F(table, MHD_destroy_response)
DEFINE_LIBRARY(http, HTTP_FUNCTIONS);

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
                               const char *text) {
    struct MHD_Response *response =
        http.MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);
    if (!response)
        return MHD_NO;
    (void)http.MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type);
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        (void)http.MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    const enum MHD_Result result = http.MHD_queue_response(connection, status, response);
    http.MHD_destroy_response(response);
    return result;
}

/* Runs on the library's one thread, while the main one only waits for a signal. */
static enum MHD_Result handle(void *client, struct MHD_Connection *connection, const char *path,
                              const char *method, UNUSED const char *version,
                              UNUSED const char *body, UNUSED size_t *body_size,
                              UNUSED void **request_state) {
    if (!text_equal(method, MHD_HTTP_METHOD_GET) && !text_equal(method, MHD_HTTP_METHOD_HEAD))
        return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, PLAIN_TEXT, "Use GET.\n");
    if (!text_equal(path, "/metrics"))
        return respond(connection, MHD_HTTP_NOT_FOUND, PLAIN_TEXT, "See /metrics.\n");
    const size_t mark = scratch_mark();
    AUTO_JSON json_t *answer = client_call(client, "GetMetrics", NULL);
    scratch_release(mark);
    const char *text = json_member_text(answer, "text");
    if (!text)
        return respond(connection, MHD_HTTP_SERVICE_UNAVAILABLE, PLAIN_TEXT,
                       "The capsched agent does not answer.\n");
    return respond(connection, MHD_HTTP_OK, PROMETHEUS_TEXT, text);
}

DEFINE_AUTO(struct addrinfo *, freeaddrinfo);

/* The host defaults to loopback, because the metrics name queues and there is no authentication. */
static const char *resolve(const char *address, struct addrinfo **ret_found) {
    const char *colon = strrchr(address, ':');
    const char *port = colon ? colon + 1 : address;
    int64_t number;
    if (parse_integer(port, 0, UINT16_MAX, &number))
        return "needs a port, as in 127.0.0.1:9464 or [::1]:9464";
    const int length = colon ? (int)(colon - address) : 0;
    const int brackets = length >= 2 && address[0] == '[' && address[length - 1] == ']';
    const char *host = scratch_format("%.*s", length - 2 * brackets, address + brackets);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    const int r = getaddrinfo(*host ? host : "127.0.0.1", port, &hints, ret_found);
    return r == 0 ? NULL : scratch_format("names no address: %s", gai_strerror(r));
}

static int listen_at(const struct addrinfo *address) {
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    const int on = 1;
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
        bind(fd, address->ai_addr, address->ai_addrlen) < 0 || listen(fd, CONNECTIONS_MAX) < 0)
        return -errno;
    return move_fd(&fd);
}

static void announce(int fd) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof(address);
    char host[NI_MAXHOST];
    char port[NI_MAXSERV];
    if (getsockname(fd, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return;
    print_note("Serving http://%s:%s/metrics",
               address.ss_family == AF_INET6 ? scratch_format("[%s]", host) : host, port);
}

static int serve(int fd, struct client *client) {
    sigset_t endings;
    (void)sigemptyset(&endings);
    (void)sigaddset(&endings, SIGTERM);
    (void)sigaddset(&endings, SIGINT);
    (void)sigprocmask(SIG_BLOCK, &endings, NULL);
    announce(fd);
    struct MHD_Daemon *server = http.MHD_start_daemon(
        MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, handle, client,
        MHD_OPTION_LISTEN_SOCKET, fd, MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTIONS_MAX,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_SECONDS, MHD_OPTION_END);
    if (!server)
        return print_failure("Cannot start the HTTP server: %s.", strerror(errno));
    int number;
    (void)sigwait(&endings, &number);
    http.MHD_stop_daemon(server);
    return EXIT_SUCCESS;
}

int exporter_serve(const struct invocation *invocation, struct client *client) {
    const char *address = option_value(invocation, "listen");
    AUTO(freeaddrinfo) struct addrinfo *found = NULL;
    const char *why = resolve(address, &found);
    if (why)
        return option_error(invocation, "listen", why);
    if (!library_load("libmicrohttpd.so.12", http_functions, ARRAY_SIZE(http_functions)))
        return EXIT_FAILURE;
    const int fd = listen_at(found);
    if (fd < 0)
        return print_failure("Cannot listen at %s: %s. Choose another address or port.", address,
                             strerror(-fd));
    client->retry_period = AGENT_RETRY_PERIOD;
    client->answer_timeout = AGENT_TIMEOUT;
    return serve(fd, client);
}
