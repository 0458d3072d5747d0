/* An endpoint of etcd as people type it: [SCHEME://]HOST[:PORT][/]. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    ETCD_CLIENT_PORT = 2379,
    ETCD_PEER_PORT = 2380,
};

struct endpoint {
    const char *scheme; /* "http", "https", or NULL if none was typed */
    char host[256];     /* in lower case; an IPv6 address keeps its brackets */
    int64_t port;
};

/* Returns NULL, or why the text is refused, as the parsers of base/units.h do. */
const char *endpoint_parse(const char *text, struct endpoint *ret);
bool endpoint_is_loopback(const struct endpoint *endpoint);
