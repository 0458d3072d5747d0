#include "cli/client/client.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <limits.h>
#include <poll.h>
#include <sys/socket.h>

/* A stopped agent leaves its socket in place, so it is missing only for the moment in which the
 * next agent replaces it. */
#define MISSING_SOCKET_RETRY_PERIOD (100 * USEC_PER_MSEC)
#define ANSWER_TIMEOUT (120 * USEC_PER_SEC)
#define RETRY_PAUSE_FIRST (10 * USEC_PER_MSEC)
#define RETRY_PAUSE_MAX (250 * USEC_PER_MSEC)
#define ANSWER_MAX_BYTES ((size_t)GIB)

struct client client_for(const struct invocation *invocation) {
    const char *path = option_value(invocation, "socket");
    if (!path)
        path = getenv("CAPSCHED_SOCKET");
    struct client client = {
        .socket_path = path && *path ? path : CAPSCHED_SOCKET_DEFAULT,
        .retry_period = CLIENT_RETRY_PERIOD,
        .answer_timeout = ANSWER_TIMEOUT,
    };
    varlink_stream_init(&client.stream, -1, ANSWER_MAX_BYTES);
    return client;
}

void client_close(struct client *client) {
    varlink_stream_close(&client->stream);
    json_decref(MOVE(client->error));
}

int milliseconds_until(usec_t deadline) {
    if (deadline == USEC_NEVER)
        return -1;
    const usec_t left = (deadline - now_monotonic() + USEC_PER_MSEC - 1) / USEC_PER_MSEC;
    return (int)MAX(0, MIN(left, INT_MAX));
}

bool client_error_is_transient(int error) {
    return error == -ENOENT || error == -ECONNREFUSED || error == -ECONNRESET || error == -EAGAIN;
}

static int client_connect(struct client *client) {
    struct sockaddr_un address;
    const int r = unix_address(client->socket_path, &address);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (const struct sockaddr *)&address, sizeof(address)) < 0)
        return -errno;
    varlink_stream_init(&client->stream, move_fd(&fd), ANSWER_MAX_BYTES);
    return 0;
}

static bool becomes_ready(const struct client *client, short events, usec_t deadline) {
    struct pollfd entry = {.fd = client->stream.fd, .events = events};
    return TEMP_FAILURE_RETRY(poll(&entry, 1, milliseconds_until(deadline))) > 0;
}

static size_t count_fds(const int *fds) {
    size_t count = 0;
    while (fds && count < VARLINK_FDS_MAX && fds[count] >= 0)
        count++;
    return count;
}

static int flush(struct client *client) {
    const usec_t deadline = usec_add(now_monotonic(), client->answer_timeout);
    const size_t size = varlink_queued_bytes(&client->stream);
    for (;;) {
        const bool is_first = varlink_queued_bytes(&client->stream) == size;
        const int r =
            varlink_flush(&client->stream, client->fds, is_first ? count_fds(client->fds) : 0);
        /* An agent that hung up may have said why, so let the caller go on to read the answer. */
        if (r == -EPIPE || r == -ECONNRESET)
            return 0;
        if (r != -EAGAIN)
            return r;
        if (!becomes_ready(client, POLLOUT, deadline))
            return -ETIMEDOUT;
    }
}

int client_send(struct client *client, const char *method, const json_t *parameters, bool more) {
    int r = client->stream.fd < 0 ? client_connect(client) : 0;
    if (r < 0)
        return r;
    AUTO_JSON json_t *call =
        must(json_pack("{s:s+, s:O*}", "method", "io.capsched.", method, "parameters", parameters));
    if (more)
        (void)json_object_set_new(call, "more", json_true());
    client->has_sent = true;
    r = varlink_queue(&client->stream, call);
    if (r >= 0)
        r = flush(client);
    if (r < 0)
        varlink_stream_close(&client->stream);
    return r;
}

static int receive_message(struct client *client, usec_t deadline, json_t **ret_message) {
    for (;;) {
        int r = varlink_take(&client->stream, ret_message);
        if (r != 0)
            return r;
        if (!becomes_ready(client, POLLIN, deadline))
            return 0;
        r = varlink_receive(&client->stream);
        if (r == 0)
            return -ECONNRESET;
        if (r < 0 && r != -EAGAIN && r != -EINTR)
            return r;
    }
}

int client_receive(struct client *client, usec_t deadline, json_t **ret_answer,
                   bool *ret_continues) {
    AUTO_JSON json_t *message = NULL;
    const int r = receive_message(client, deadline, &message);
    if (r < 0)
        varlink_stream_close(&client->stream);
    if (r <= 0)
        return r;
    if (json_member(message, "error")) {
        json_decref(client->error);
        client->error = MOVE(message);
        return -EREMOTE;
    }
    json_t *answer = json_member(message, "parameters");
    *ret_answer = answer ? json_incref(answer) : json_object();
    *ret_continues = json_is_true(json_member(message, "continues"));
    return 1;
}

static int call_once(struct client *client, const char *method, const json_t *parameters,
                     json_t **ret_answer) {
    int r = client_send(client, method, parameters, false);
    if (r < 0)
        return r;
    bool continues;
    r = client_receive(client, usec_add(now_monotonic(), client->answer_timeout), ret_answer,
                       &continues);
    if (r == 0) {
        varlink_stream_close(&client->stream);
        return -ETIMEDOUT;
    }
    return MIN(r, 0);
}

usec_t client_retry_period(const struct client *client, int error) {
    if (error == -ENOENT && !client->has_sent)
        return MIN(client->retry_period, MISSING_SOCKET_RETRY_PERIOD);
    return client->retry_period;
}

int client_call_quietly(struct client *client, const char *method, json_t *parameters,
                        json_t **ret_answer) {
    usec_t failing_since = USEC_NEVER;
    int r;
    for (usec_t pause = RETRY_PAUSE_FIRST;; pause = MIN(2 * pause, RETRY_PAUSE_MAX)) {
        r = call_once(client, method, parameters, ret_answer);
        const usec_t now = now_monotonic();
        failing_since = MIN(failing_since, now);
        if (!client_error_is_transient(r) || now - failing_since >= client_retry_period(client, r))
            break;
        (void)usleep((useconds_t)pause);
    }
    json_decref(parameters);
    return r;
}

json_t *client_call(struct client *client, const char *method, json_t *parameters) {
    json_t *answer = NULL;
    const int r = client_call_quietly(client, method, parameters, &answer);
    if (r < 0)
        (void)client_report(client, r);
    return answer;
}

bool client_refused_with(const struct client *client, const char *name) {
    const char *error = json_member_text(client->error, "error");
    const char *own = error ? text_after(error, "io.capsched.") : NULL;
    return own && text_equal(own, name);
}

bool client_met_outage(const struct client *client) {
    return member_is_true(json_member(client->error, "parameters"), "is_outage");
}

bool client_met_unknown_method(const struct client *client) {
    return member_equals(client->error, "error", "org.varlink.service.MethodNotFound");
}

static int report_refusal(const json_t *error) {
    const json_t *parameters = json_member(error, "parameters");
    print_notes(json_member(parameters, "errors"));
    if (json_member(parameters, "message"))
        return print_failure("%s", show_member(parameters, "message"));
    return print_failure("The agent does not understand the request (%s %s). If it is older than "
                         "this command, restart it.",
                         show_member(error, "error"),
                         parameters ? scratch_keep(json_dumps(parameters, JSON_ENCODE_ANY)) : "");
}

static const char *how_to_start(const struct client *client) {
    if (text_equal(client->socket_path, CAPSCHED_SOCKET_DEFAULT))
        return "Start it with 'systemctl start capsched', or name another with --socket.";
    return "Start capschedd with that --socket, or correct --socket or $CAPSCHED_SOCKET.";
}

int client_report(const struct client *client, int error) {
    const char *path = client->socket_path;
    switch (-error) {
    case EREMOTE:
        return report_refusal(client->error);
    case ENOENT:
        return print_failure("No agent is running: there is no socket at %s. %s", path,
                             how_to_start(client));
    case ECONNREFUSED:
        return print_failure("No agent is listening at %s. %s", path, how_to_start(client));
    case EACCES:
        return print_failure("You may not use the socket %s. Ask its owner for access to it and to "
                             "its directory.",
                             path);
    case ENAMETOOLONG:
        return print_failure("The path %s is too long for a socket. Use a shorter one.", path);
    case EAGAIN:
    case ETIMEDOUT:
        return print_failure("The agent at %s does not answer. See whether it is stopped or "
                             "overloaded: 'systemctl status capsched'.",
                             path);
    default:
        return print_failure("Cannot talk to the agent at %s: %s. Try 'capsched doctor'.", path,
                             strerror(-error));
    }
}
