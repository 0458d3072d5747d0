/* POSTs through libcurl. Nothing calls back: the caller runs them and then looks at each. One
 * thread at a time may use all this. */
#pragma once

#include "agent/etcd/buffer.h"
#include "agent/etcd/etcd.h"

struct etcd_http;

enum {
    ETCD_HTTP_CAUSE_SIZE = 256
};

enum etcd_post_state {
    POST_IDLE,
    POST_RUNNING,
    POST_COMPLETE,
    POST_FAILED,
    POST_TOO_LARGE,
};

/* All zeroes is idle. */
struct etcd_post {
    enum etcd_post_state state;
    bool is_tls;
    const struct etcd_buffer *body;
    size_t n_sent; /* until this is the whole body, etcd has nothing to act on */
    struct etcd_buffer received;
    size_t max_received;
    long status;
    char cause[ETCD_HTTP_CAUSE_SIZE];
    void *handle;
};

/* Loads libcurl, and logs if it cannot. */
int etcd_http_new(const struct etcd_options *options, struct etcd_http **ret_http);
void etcd_http_free(struct etcd_http *http);

/* `body` is borrowed until the post is stopped. It is sent once at most. */
int etcd_http_start(struct etcd_http *http, struct etcd_post *post, const char *url,
                    const struct etcd_buffer *body, size_t max_received, usec_t connect_timeout);
/* Makes it idle, whatever it was. */
void etcd_http_stop(struct etcd_http *http, struct etcd_post *post);

/* Sleeps until a post can go on, `fd` is readable or the time is up. Says whether `fd` is. */
bool etcd_http_wait(struct etcd_http *http, int fd, usec_t timeout);
void etcd_http_run(struct etcd_http *http);
