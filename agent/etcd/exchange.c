#include "agent/etcd/exchange.h"

#include "base/clock.h"
#include "base/text.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#define PAUSE (200 * USEC_PER_MSEC)
/* An endpoint that was given less than this, as at the end of a request's time, is not marked as
 * failing when it times out. */
#define FAILOVER_TIMEOUT_MIN (250 * USEC_PER_MSEC)

enum {
    /* Each takes a connection, and each new connection a handshake. */
    BULK_POSTS_MAX = 16,
    EXCERPT_BYTES_MAX = 160,
    HTTP_OK = 200,
    HTTP_NOT_FOUND = 404,
    HTTP_SERVER_ERROR = 500,
};

enum fault {
    FAULT_DEAD,     /* no answer */
    FAULT_UNSURE,   /* an answer that leaves open what was done */
    FAULT_DECLINED, /* an answer that nothing was done */
};

void etcd_exchange_init(struct etcd_exchange *exchange, struct etcd_gateway *gateway) {
    *exchange = (struct etcd_exchange){.gateway = gateway};
    list_init(&exchange->link);
}

static void stop_post(struct etcd_exchange *exchange) {
    struct etcd_gateway *gateway = exchange->gateway;
    if (exchange->post.state == POST_IDLE)
        return;
    etcd_http_stop(gateway->http, &exchange->post);
    gateway->n_bulk_posts -= exchange->type->is_bulk;
    gateway->has_progress = true;
}

void etcd_exchange_end(struct etcd_exchange *exchange) {
    stop_post(exchange);
    list_remove(&exchange->link);
}

void etcd_exchange_begin(struct etcd_exchange *exchange, const struct etcd_exchange_type *type,
                         usec_t deadline) {
    etcd_exchange_end(exchange);
    exchange->type = type;
    exchange->deadline = deadline;
    exchange->start_at = 0;
    exchange->n_failures = 0;
    list_append(&exchange->gateway->exchanges, &exchange->link);
    exchange->gateway->has_progress = true;
}

void etcd_exchange_pause(struct etcd_exchange *exchange) {
    exchange->start_at = now_monotonic() + PAUSE;
}

void etcd_exchange_set_failure(struct etcd_exchange *exchange, const char *format, ...) {
    const struct etcd_endpoint *endpoint =
        exchange->endpoint ?: exchange->gateway->endpoints.current;
    char cause[ETCD_HTTP_CAUSE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof(cause), format, arguments);
    va_end(arguments);
    (void)snprintf(exchange->failure, sizeof(exchange->failure), "%.250s: %s", endpoint->url,
                   cause);
}

static void give_up(struct etcd_exchange *exchange) {
    etcd_exchange_end(exchange);
    exchange->type->gave_up(exchange);
}

static bool may_repeat(const struct etcd_exchange *exchange) {
    return !exchange->type->happens_once || exchange->post.n_sent < exchange->body.size;
}

static void fail_over(struct etcd_exchange *exchange, enum fault fault) {
    struct etcd_endpoints *endpoints = &exchange->gateway->endpoints;
    assert(exchange->failure[0] != '\0');
    etcd_endpoint_failed(exchange->endpoint, exchange->failure);
    if (exchange->generation == endpoints->generation)
        etcd_endpoints_move_on(endpoints, fault != FAULT_DEAD, now_monotonic());
    if (fault != FAULT_DECLINED && !may_repeat(exchange)) {
        give_up(exchange);
        return;
    }
    stop_post(exchange);
    if (++exchange->n_failures % endpoints->count == 0)
        etcd_exchange_pause(exchange);
}

static void start_post(struct etcd_exchange *exchange, usec_t now) {
    struct etcd_gateway *gateway = exchange->gateway;
    const struct etcd_exchange_type *type = exchange->type;
    assert(exchange->post.state == POST_IDLE);
    if (type->compose) {
        etcd_buffer_clear(&exchange->body);
        type->compose(exchange);
    }
    exchange->endpoint = gateway->endpoints.current;
    exchange->generation = gateway->endpoints.generation;
    exchange->start_at = now;
    exchange->answer_by =
        MIN(exchange->deadline,
            type->first_reply_timeout ? now + type->first_reply_timeout : USEC_NEVER);
    exchange->n_scanned = 0;

    AUTO_FREE char *url = text_format("%s%s", exchange->endpoint->url, type->path);
    if (url && !exchange->body.out_of_memory &&
        etcd_http_start(gateway->http, &exchange->post, url, &exchange->body, type->max_reply_bytes,
                        etcd_endpoints_connect_timeout(&gateway->endpoints)) == 0) {
        gateway->n_bulk_posts += type->is_bulk;
        return;
    }
    etcd_exchange_set_failure(exchange, "no memory for the request");
    etcd_exchange_pause(exchange);
}

static void reject_reply(struct etcd_exchange *exchange, const char *text, size_t size) {
    const long status = exchange->post.status;
    const char *line_end = memchr(text, '\n', size);
    const size_t length = MIN(line_end ? (size_t)(line_end - text) : size, EXCERPT_BYTES_MAX);
    if (status == HTTP_NOT_FOUND)
        etcd_exchange_set_failure(exchange,
                                  "it has no JSON gateway (HTTP 404); use the client port of "
                                  "etcd 3.4 or later, with enable-grpc-gateway");
    else
        etcd_exchange_set_failure(exchange, "the reply is not etcd's (HTTP %ld): %.*s", status,
                                  (int)length, text);
    fail_over(exchange,
              status == HTTP_OK || status >= HTTP_SERVER_ERROR ? FAULT_UNSURE : FAULT_DECLINED);
}

static bool is_members_fault(int64_t code) {
    return code == ETCD_UNAVAILABLE || code == ETCD_DEADLINE_EXCEEDED || code == ETCD_CANCELLED ||
           code == ETCD_UNKNOWN || code == ETCD_INTERNAL;
}

static void accept_message(struct etcd_exchange *exchange, struct etcd_message *message) {
    if (message->code != ETCD_OK || message->watch_ended)
        etcd_exchange_set_failure(exchange, "%s", message->cause);
    if (is_members_fault(message->code)) {
        /* etcd checks for a leader before it looks at a request. */
        const bool has_no_leader = text_equal(message->cause, "etcdserver: no leader");
        fail_over(exchange, has_no_leader ? FAULT_DECLINED : FAULT_UNSURE);
        return;
    }
    etcd_endpoint_answered(exchange->endpoint);
    exchange->answer_by = USEC_NEVER;
    if (!exchange->type->is_stream)
        etcd_exchange_end(exchange);
    exchange->type->answered(exchange, message);
}

/* Returns whether the post is still running, which only a stream's can be. Any other exchange may
 * have been freed by its handler. */
static bool take_message(struct etcd_exchange *exchange, const char *text, size_t size) {
    const bool is_stream = exchange->type->is_stream;
    struct etcd_message message;
    const int r = etcd_message_parse(text, size, &message);
    if (r == -ENOMEM) {
        etcd_exchange_set_failure(exchange, "no memory for the reply");
        fail_over(exchange, FAULT_UNSURE);
    } else if (r < 0) {
        reject_reply(exchange, text, size);
    } else {
        accept_message(exchange, &message);
    }
    etcd_pairs_clear(&message.pairs);
    return is_stream && exchange->post.state != POST_IDLE;
}

static bool take_lines(struct etcd_exchange *exchange) {
    struct etcd_buffer *received = &exchange->post.received;
    size_t n_taken = 0;
    while (exchange->n_scanned < received->size) {
        const char *line = received->data + n_taken;
        const char *end = memchr(received->data + exchange->n_scanned, '\n',
                                 received->size - exchange->n_scanned);
        if (!end)
            break;
        if (end > line && !take_message(exchange, line, (size_t)(end - line)))
            return false;
        n_taken = exchange->n_scanned = (size_t)(end + 1 - received->data);
    }
    received->size -= n_taken;
    if (received->size == 0 && !received->out_of_memory)
        etcd_buffer_clear(received);
    else if (n_taken > 0)
        memmove(received->data, received->data + n_taken, received->size);
    exchange->n_scanned = received->size;
    return true;
}

static void conclude(struct etcd_exchange *exchange) {
    const struct etcd_post *post = &exchange->post;
    if (post->state == POST_TOO_LARGE) {
        etcd_exchange_set_failure(exchange, "the reply is larger than %s",
                                  format_size((int64_t)post->max_received).text);
        give_up(exchange);
        return;
    }
    const bool is_complete = post->state == POST_COMPLETE;
    /* The error that ends a stream has no line end. */
    if (is_complete && (post->received.size > 0 || !exchange->type->is_stream) &&
        !take_message(exchange, post->received.data ?: "", post->received.size))
        return;
    etcd_exchange_set_failure(exchange, "%s", is_complete ? "the watch was closed" : post->cause);
    fail_over(exchange, FAULT_DEAD);
}

static void time_out(struct etcd_exchange *exchange) {
    const bool had_enough_time = exchange->answer_by - exchange->start_at >= FAILOVER_TIMEOUT_MIN;
    if (had_enough_time || exchange->n_failures == 0)
        etcd_exchange_set_failure(exchange, "no answer in time");
    if (had_enough_time)
        fail_over(exchange, FAULT_DEAD);
    else
        give_up(exchange);
}

/* Whether to move to the current endpoint. A watch reconnects even if that is the same one, since
 * only its connection may be dead. */
static bool should_follow(const struct etcd_exchange *exchange) {
    const struct etcd_endpoints *endpoints = &exchange->gateway->endpoints;
    return exchange->generation != endpoints->generation && may_repeat(exchange) &&
           (exchange->type->is_stream || exchange->endpoint != endpoints->current);
}

static void advance_post(struct etcd_exchange *exchange, usec_t now) {
    if (exchange->type->is_stream && !take_lines(exchange))
        return;
    if (exchange->post.state != POST_RUNNING)
        conclude(exchange);
    else if (now >= exchange->answer_by)
        time_out(exchange);
    else if (should_follow(exchange))
        stop_post(exchange);
}

static bool is_held_up(const struct etcd_exchange *exchange) {
    return exchange->type->is_bulk && exchange->gateway->n_bulk_posts >= BULK_POSTS_MAX;
}

static void advance(struct etcd_exchange *exchange, usec_t now) {
    if (exchange->post.state != POST_IDLE) {
        advance_post(exchange, now);
    } else if (now >= exchange->deadline) {
        if (!exchange->failure[0])
            etcd_exchange_set_failure(exchange, "no answer in time");
        give_up(exchange);
    } else if (now >= exchange->start_at && !is_held_up(exchange)) {
        start_post(exchange, now);
    }
}

static usec_t next_moment(const struct etcd_exchange *exchange) {
    if (exchange->post.state != POST_IDLE)
        return exchange->answer_by;
    return is_held_up(exchange) ? exchange->deadline : MIN(exchange->start_at, exchange->deadline);
}

usec_t etcd_gateway_run(struct etcd_gateway *gateway) {
    /* Taken first, so that time spent here or stopped never expires what has been answered. */
    const usec_t now = now_monotonic();
    etcd_http_run(gateway->http);
    do {
        gateway->has_progress = false;
        LIST_FOREACH (struct etcd_exchange, exchange, &gateway->exchanges, link)
            advance(exchange, now);
    } while (gateway->has_progress);

    usec_t next = USEC_NEVER;
    LIST_FOREACH (struct etcd_exchange, exchange, &gateway->exchanges, link) {
        const usec_t moment = next_moment(exchange);
        next = MIN(next, moment);
    }
    return next;
}
