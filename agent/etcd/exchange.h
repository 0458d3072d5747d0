/* An exchange is one request to etcd, sent to one endpoint after another until it is answered, its
 * time is up or asking again could do harm. All of this runs on the client's thread. */
#pragma once

#include "agent/etcd/endpoints.h"
#include "agent/etcd/http.h"
#include "agent/etcd/message.h"
#include "base/list.h"

struct etcd_gateway {
    struct etcd_http *http;
    struct etcd_endpoints endpoints;
    struct list exchanges;
    size_t n_bulk_posts;
    bool has_progress; /* an exchange may be able to go on without waiting */
};

struct etcd_exchange;

struct etcd_exchange_type {
    const char *path;
    size_t max_reply_bytes;
    usec_t first_reply_timeout; /* for each endpoint that is tried; 0 for none */
    bool happens_once;          /* it is not sent again if it may have arrived */
    bool is_bulk;               /* only so many run at a time, and leases do not wait behind them */
    bool is_stream;             /* it goes on after each message */
    /* NULL, or writes the body anew before each attempt. */
    void (*compose)(struct etcd_exchange *exchange);
    /* A result, or a refusal that any member would give. It may take the message's pairs. */
    void (*answered)(struct etcd_exchange *exchange, struct etcd_message *message);
    void (*gave_up)(struct etcd_exchange *exchange);
};

struct etcd_exchange {
    struct etcd_gateway *gateway;
    struct etcd_buffer body;
    char failure[2 * ETCD_HTTP_CAUSE_SIZE]; /* the latest */

    const struct etcd_exchange_type *type;
    struct list link;
    usec_t deadline; /* these are monotonic */
    usec_t start_at;
    usec_t answer_by;
    unsigned n_failures;

    struct etcd_post post;
    struct etcd_endpoint *endpoint;
    uint64_t generation;
    size_t n_scanned; /* bytes that are known to hold no end of a line */
};

void etcd_exchange_init(struct etcd_exchange *exchange, struct etcd_gateway *gateway);
/* Ends what it was doing. Unless it is a stream, it has ended by the time that a handler runs. */
void etcd_exchange_begin(struct etcd_exchange *exchange, const struct etcd_exchange_type *type,
                         usec_t deadline);
/* Holds back one that has just begun, so that a lasting failure does not spin. */
void etcd_exchange_pause(struct etcd_exchange *exchange);
void etcd_exchange_end(struct etcd_exchange *exchange);
/* Sets `failure`, with the endpoint in front. */
void etcd_exchange_set_failure(struct etcd_exchange *exchange, const char *format, ...)
    PRINTF_LIKE(2);

/* Does all that can be done now. Returns when to call again at the latest, on the monotonic
 * clock. */
usec_t etcd_gateway_run(struct etcd_gateway *gateway);
