#include "agent/api/connection.h"

#include "agent/runtime/discard.h"
#include "agent/runtime/timer.h"
#include "model/limits.h"

#include <inttypes.h>
#include <sys/socket.h>

enum {
    CALLS_UNDER_WAY_MAX = 1024,
    CALL_BYTES_UNDER_WAY_MAX = 8 * 1024 * 1024,
    UNREAD_ANSWER_BYTES_MAX = 256 * 1024,
    /* Shared by a user's connections, so that opening many gives no more of the loop's time. */
    CALLS_PER_TURN = 64,
};

/* What one user's connections cost us. */
struct account {
    struct hash_link by_uid;
    size_t n_connections;
    size_t buffered_bytes;
};

static struct account *account_acquire(struct server *server, uid_t uid) {
    struct account *account =
        HASH_ENTRY(hash_find(&server->accounts, hash_u64(uid), NULL), struct account, by_uid);
    if (!account) {
        account = calloc(1, sizeof(*account));
        if (!account)
            return NULL;
        hash_insert(&server->accounts, &account->by_uid, hash_u64(uid));
    }
    account->n_connections++;
    return account;
}

static void charge(struct connection *connection, size_t bytes) {
    connection->account->buffered_bytes += bytes - connection->charged_bytes;
    connection->charged_bytes = bytes;
}

static void connection_free(struct connection *connection) {
    if (connection->account) {
        charge(connection, 0);
        if (--connection->account->n_connections == 0) {
            hash_remove(&connection->server->accounts, &connection->account->by_uid);
            free(connection->account);
        }
    }
    list_remove(&connection->link);
    list_remove(&connection->finished_link);
    sd_event_source_disable_unref(connection->source);
    varlink_stream_close(&connection->stream);
    peer_clear(&connection->peer);
    free(connection);
}

/* Whatever else is under way ends by itself. */
static void abort_calls(struct connection *connection) {
    const bool was_working = connection->is_working;
    connection->is_working = true;
    LIST_FOREACH (struct call, call, &connection->calls, link)
        if (!call->is_finished && call->abort)
            call->abort(call);
    connection->is_working = was_working;
}

static void close_stream(struct connection *connection) {
    connection->source = sd_event_source_disable_unref(connection->source);
    varlink_stream_close(&connection->stream);
    connection->input_has_ended = connection->client_has_gone = true;
}

/* For a fault that leaves us unable to find the next call. Earlier calls go unanswered, and an
 * error would be taken for theirs. */
static void refuse(struct connection *connection, const char *what, int64_t limit,
                   const char *unit) {
    AUTO_JSON json_t *answer =
        json_pack("{ss s{so}}", "error", ERROR_LIMIT_EXCEEDED, "parameters", "message",
                  json_sprintf("%s the limit of %" PRId64 " %s.", what, limit, unit));
    if (answer && connection->n_calls == 0 && varlink_queue(&connection->stream, answer) == 0)
        (void)varlink_flush(&connection->stream, NULL, 0);
    close_stream(connection);
}

static bool can_start_call(const struct connection *connection) {
    const struct call *last = list_is_empty(&connection->calls)
                                  ? NULL
                                  : CONTAINER_OF(connection->calls.previous, struct call, link);
    return connection->source && (!last || last->is_finished || last->has_stepped_aside) &&
           connection->n_calls < CALLS_UNDER_WAY_MAX &&
           connection->call_bytes < CALL_BYTES_UNDER_WAY_MAX &&
           (connection->client_has_gone ||
            varlink_queued_bytes(&connection->stream) < UNREAD_ANSWER_BYTES_MAX);
}

static void collect_answers(struct connection *connection) {
    LIST_FOREACH (struct call, call, &connection->calls, link) {
        if (!call->is_finished)
            return;
        /* With no answer to give, only closing tells the client. */
        if (!call->is_oneway && !connection->client_has_gone &&
            (!call->answer || varlink_queue(&connection->stream, call->answer) < 0))
            close_stream(connection);
        call_free(call);
    }
}

static void watch(struct connection *connection) {
    const bool can_start = can_start_call(connection);
    const bool has_output =
        !connection->client_has_gone && varlink_queued_bytes(&connection->stream) > 0;
    /* A socket is nearly always writable, which brings us back for calls that are already read. */
    const uint32_t events =
        (can_start && !connection->input_has_ended ? EPOLLIN : 0) |
        (has_output || (can_start && varlink_has_input(&connection->stream)) ? EPOLLOUT : 0);
    /* A hang-up is reported whatever we ask for, so it is enough to hear of it once. */
    const bool is_on = events != 0 || !connection->client_has_gone;
    if (sd_event_source_set_io_events(connection->source, events) < 0 ||
        sd_event_source_set_enabled(connection->source, is_on ? SD_EVENT_ON : SD_EVENT_OFF) < 0)
        close_stream(connection);
}

void connection_send_soon(struct connection *connection) {
    if (connection->source && !connection->is_working)
        watch(connection);
}

static void send_answers(struct connection *connection) {
    const int r = connection->client_has_gone ? 0 : varlink_flush(&connection->stream, NULL, 0);
    connection->client_has_gone |= r < 0 && r != -EAGAIN;
}

/* Sends what is ready, and may free the connection. Starts no call. */
static void connection_update(struct connection *connection) {
    collect_answers(connection);
    send_answers(connection);
    if (connection->source)
        watch(connection);
    if (connection->client_has_gone) {
        abort_calls(connection);
        collect_answers(connection);
        if (connection->source)
            watch(connection);
    }
    const struct varlink_stream *stream = &connection->stream;
    charge(connection, stream->input.end - stream->input.start + varlink_queued_bytes(stream) +
                           connection->call_bytes);
    if (connection->n_calls == 0 && connection->input_has_ended && !varlink_has_input(stream) &&
        (connection->client_has_gone || varlink_queued_bytes(stream) == 0))
        connection_free(connection);
}

void connection_close(struct connection *connection) {
    close_stream(connection);
    connection_update(connection);
}

void connection_note_finished(struct connection *connection) {
    if (connection->is_working || !list_is_empty(&connection->finished_link))
        return;
    list_append(&connection->server->with_finished_calls, &connection->finished_link);
    deferred_arm(connection->server->answer_soon);
}

void connections_answer(struct server *server) {
    while (!list_is_empty(&server->with_finished_calls))
        connection_update(
            CONTAINER_OF(list_pop(&server->with_finished_calls), struct connection, finished_link));
}

static void refuse_message(struct connection *connection, int error) {
    if (error == -EMSGSIZE)
        refuse(connection, "The request is above", LIMIT_REQUEST_BYTES / MIB, "MiB");
    else if (error == -ELOOP)
        call_reject(connection, ERROR_LIMIT_EXCEEDED,
                    "The request's JSON is nested deeper than the limit of 32 levels.");
    else if (error == -E2BIG)
        call_reject(connection, ERROR_LIMIT_EXCEEDED,
                    "The request has more arguments and variables than the limit of 100000.");
    else if (error == -EBADMSG)
        call_reject(connection, ERROR_INVALID_REQUEST,
                    "The request is not a JSON object in UTF-8 with distinct keys.");
    else
        call_reject(connection, ERROR_FAILED, "The agent is out of memory. Try again later.");
}

/* Returns false when there is nothing more to do for now. */
static bool serve_one(struct connection *connection) {
    struct varlink_stream *stream = &connection->stream;
    AUTO_JSON json_t *message = NULL;
    const size_t buffered_before = stream->input.end - stream->input.start;
    int r = varlink_take(stream, &message);
    if (r > 0)
        call_start(connection, message,
                   buffered_before - (stream->input.end - stream->input.start));
    else if (r < 0)
        refuse_message(connection, r);
    if (r != 0 || connection->input_has_ended)
        return r != 0;

    if (connection->account->buffered_bytes > LIMIT_BUFFERED_BYTES_PER_USER) {
        refuse(connection, "Your unfinished requests and unread answers are above",
               LIMIT_BUFFERED_BYTES_PER_USER / MIB, "MiB");
        return false;
    }
    if (discard_is_backed_up(connection->peer.uid)) {
        refuse(connection, "Descriptors of yours that will not close are above",
               DISCARD_BACKLOG_MAX, "files");
        return false;
    }
    r = varlink_receive(stream);
    connection->input_has_ended = r <= 0 && r != -EAGAIN;
    return r > 0;
}

static int on_ready(UNUSED sd_event_source *source, UNUSED int fd, uint32_t events,
                    void *userdata) {
    struct connection *connection = userdata;
    connection->client_has_gone |= (events & (EPOLLHUP | EPOLLERR)) != 0;
    connection->is_working = true;
    send_answers(connection);
    /* One step reads, and the next starts the call. */
    size_t n_steps = MAX(CALLS_PER_TURN / connection->account->n_connections, 2);
    while (n_steps-- > 0 && can_start_call(connection) && serve_one(connection))
        collect_answers(connection);
    connection->is_working = false;
    connection_update(connection);
    return 0;
}

static void discard(struct varlink_stream *stream, int *fd) {
    discard_fd(CONTAINER_OF(stream, struct connection, stream)->peer.uid, fd);
}

void connection_accept(struct server *server, int fd) {
    struct connection *connection = calloc(1, sizeof(*connection));
    if (!connection) {
        close_fd(&fd);
        return;
    }
    connection->server = server;
    list_init(&connection->calls);
    list_append(&server->connections, &connection->link);
    varlink_stream_init(&connection->stream, fd, LIMIT_REQUEST_BYTES);
    connection->stream.values_max = LIMIT_REQUEST_VALUES;
    connection->stream.discard_fd = discard;
    list_init(&connection->finished_link);
    if (peer_read(fd, &connection->peer) == 0)
        connection->account = account_acquire(server, connection->peer.uid);
    if (connection->account && connection->account->n_connections > LIMIT_CONNECTIONS_PER_USER)
        refuse(connection, "You are at", LIMIT_CONNECTIONS_PER_USER, "connections to the agent");
    else if (connection->account)
        (void)sd_event_add_io(server->event, &connection->source, fd, EPOLLIN, on_ready,
                              connection);
    if (!connection->source)
        connection_free(connection);
}
