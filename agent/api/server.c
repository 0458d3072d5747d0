#include "agent/api/call.h"
#include "agent/api/connection.h"
#include "agent/runtime/state-lock.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/file.h"
#include "systemd/journal.h"

#include <assert.h>
#include <libgen.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum {
    NAME_LOOKUP_THREADS = 8,
    QUERY_THREADS = 2,
};

#define ACCEPT_PAUSE_USEC (100 * USEC_PER_MSEC)

static int on_listen_again(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct server *server = userdata;
    return sd_event_source_set_enabled(server->listener, SD_EVENT_ON);
}

static void collect_finished_calls(struct server *server) {
    connections_answer(server);
    LIST_FOREACH (struct call, call, &server->finished_remote_calls, link)
        call_free(call);
}

static int on_answer_soon(UNUSED sd_event_source *source, void *userdata) {
    collect_finished_calls(userdata);
    return 0;
}

static int on_incoming(sd_event_source *source, int listen_fd, UNUSED uint32_t events,
                       void *userdata) {
    struct server *server = userdata;
    /* cppcheck-suppress nullPointer ; accept4() takes NULL for no address */
    const int fd = accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        connection_accept(server, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        /* Out of descriptors or memory: the socket stays readable, so we would spin. */
        (void)sd_event_source_set_enabled(source, SD_EVENT_OFF);
        timer_arm(server->listen_again, now_monotonic() + ACCEPT_PAUSE_USEC);
    }
    return 0;
}

/* Only a socket that nobody listens on is ours to replace. */
static int remove_stale_socket(const struct sockaddr_un *address) {
    struct stat status;
    if (lstat(address->sun_path, &status) < 0)
        return errno == ENOENT ? 0 : -errno;
    if (!S_ISSOCK(status.st_mode))
        return -ENOTSOCK;
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (probe < 0)
        return -errno;
    if (connect(probe, (const struct sockaddr *)address, sizeof(*address)) < 0)
        return errno == EAGAIN ? -EADDRINUSE : 0;
    /* A killed agent's socket can outlast its lock for a moment. The PID is 0 for a listener in
     * another namespace. */
    struct ucred listener;
    socklen_t size = sizeof(listener);
    const bool is_left_over = getsockopt(probe, SOL_SOCKET, SO_PEERCRED, &listener, &size) == 0 &&
                              listener.pid > 0 && agent_life(listener.pid) != LIFE_RUNNING;
    return is_left_over ? 0 : -EADDRINUSE;
}

static int bind_socket(int fd, const char *path) {
    struct sockaddr_un address;
    AUTO_FREE char *directory = strdup(path);
    int r = directory ? unix_address(path, &address) : -ENOMEM;
    if (r == 0)
        r = directory_make(dirname(directory), 0755);
    if (r == 0)
        r = remove_stale_socket(&address);
    if (r != 0)
        return r;
    (void)unlink(path);
    /* Only root can run tasks as others, so a private agent is its owner's alone. */
    if (bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ||
        chmod(path, geteuid() == 0 ? 0666 : 0600) < 0 || listen(fd, SOMAXCONN) < 0)
        return -errno;
    return 0;
}

static int start_listening(struct server *server, const char *socket_path) {
    server->listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int r = server->listen_fd < 0 ? -errno : bind_socket(server->listen_fd, socket_path);
    if (r >= 0)
        r = sd_event_add_io(server->event, &server->listener, server->listen_fd, EPOLLIN,
                            on_incoming, server);
    return r < 0 ? r : timer_new(server->event, on_listen_again, server, &server->listen_again);
}

static int set_up(struct server *server, const char *socket_path) {
    int r = socket_path ? start_listening(server, socket_path) : 0;
    if (r >= 0)
        r = deferred_new(server->event, on_answer_soon, server, &server->answer_soon);
    if (r >= 0)
        r = worker_new(server->event, NAME_LOOKUP_THREADS, &server->name_lookups);
    if (r >= 0)
        r = worker_new(server->event, 1, &server->scans);
    if (r >= 0)
        r = worker_new_paced(server->event, 1, &server->pages);
    return r < 0 ? r : worker_new_paced(server->event, QUERY_THREADS, &server->queries);
}

int server_new(sd_event *event, const char *socket_path, struct server **ret_server) {
    struct server *server = calloc(1, sizeof(*server));
    if (!server)
        return log_errno(-ENOMEM, "Cannot serve requests");
    server->event = event;
    server->listen_fd = -1;
    list_init(&server->connections);
    list_init(&server->with_finished_calls);
    list_init(&server->finished_remote_calls);
    const int r = set_up(server, socket_path);
    if (r < 0) {
        server_stop(server);
        server_free(server);
        if (!socket_path)
            return log_errno(r, "Cannot serve requests");
        if (r != -EADDRINUSE)
            return log_errno(r, "Cannot listen on %s", socket_path);
        log_message(LOG_ERR,
                    "Another agent listens on %s. Stop it, or give this one its own --socket.",
                    socket_path);
        return r;
    }
    *ret_server = server;
    return 0;
}

void server_serve(struct server *server, struct server_options options) {
    assert(!options.controller != !options.forward);
    server->options = options;
}

void server_stop(struct server *server) {
    server->listener = sd_event_source_disable_unref(server->listener);
    server->listen_again = sd_event_source_disable_unref(server->listen_again);
    close_fd(&server->listen_fd);
    LIST_FOREACH (struct connection, connection, &server->connections, link)
        connection_close(connection);
    worker_free(MOVE(server->name_lookups));
    worker_free(MOVE(server->queries));
    worker_free(MOVE(server->pages));
    worker_free(MOVE(server->scans));
}

void server_free(struct server *server) {
    collect_finished_calls(server);
    sd_event_source_disable_unref(server->answer_soon);
    hash_clear(&server->accounts);
    peer_clear(&server->last_named);
    free(server);
}
