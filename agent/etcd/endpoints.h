/* Which member of etcd to talk to. Everything goes to one, until that fails. */
#pragma once

#include "base/units.h"

#include <stddef.h>

struct etcd_endpoint {
    char *url;
    usec_t avoid_until; /* monotonic */
    bool is_failing;
};

struct etcd_endpoints {
    struct etcd_endpoint *items;
    size_t count;
    struct etcd_endpoint *current;
    uint64_t generation; /* counts the times that `current` was chosen */
};

int etcd_endpoints_init(struct etcd_endpoints *endpoints, char *const *urls);
void etcd_endpoints_clear(struct etcd_endpoints *endpoints);

/* `is_alive` means that it answered, if only to say that it cannot serve. */
void etcd_endpoints_move_on(struct etcd_endpoints *endpoints, bool is_alive, usec_t now);

usec_t etcd_endpoints_connect_timeout(const struct etcd_endpoints *endpoints);

/* These log only when an endpoint starts or stops failing. */
void etcd_endpoint_failed(struct etcd_endpoint *endpoint, const char *failure);
void etcd_endpoint_answered(struct etcd_endpoint *endpoint);
