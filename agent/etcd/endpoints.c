#include "agent/etcd/endpoints.h"

#include "base/array.h"
#include "systemd/journal.h"

#include <string.h>

/* How long an endpoint that did not answer is skipped. The other members take 1 to 2 s to elect a
 * leader, and trying the silent one again meanwhile would cost a whole timeout. */
#define AVOID_DEAD_FOR (2 * USEC_PER_SEC)

int etcd_endpoints_init(struct etcd_endpoints *endpoints, char *const *urls) {
    const size_t count = strings_count(urls);
    if (count == 0)
        return -EINVAL;
    endpoints->items = endpoints->current = calloc(count, sizeof(*endpoints->items));
    if (!endpoints->items)
        return -ENOMEM;
    for (; endpoints->count < count; endpoints->count++) {
        char *url = strdup(urls[endpoints->count]);
        if (!url)
            return -ENOMEM;
        for (size_t length = strlen(url); length > 0 && url[length - 1] == '/'; length--)
            url[length - 1] = '\0';
        endpoints->items[endpoints->count].url = url;
    }
    return 0;
}

void etcd_endpoints_clear(struct etcd_endpoints *endpoints) {
    for (size_t i = 0; i < endpoints->count; i++)
        free(endpoints->items[i].url);
    free(endpoints->items);
    *endpoints = (struct etcd_endpoints){0};
}

static struct etcd_endpoint *after(const struct etcd_endpoints *endpoints,
                                   struct etcd_endpoint *endpoint) {
    return endpoint + 1 < endpoints->items + endpoints->count ? endpoint + 1 : endpoints->items;
}

/* If every endpoint is to be avoided, this takes the next one anyway. */
void etcd_endpoints_move_on(struct etcd_endpoints *endpoints, bool is_alive, usec_t now) {
    endpoints->current->avoid_until = is_alive ? 0 : now + AVOID_DEAD_FOR;
    endpoints->current = after(endpoints, endpoints->current);
    for (size_t i = 0; i < endpoints->count && endpoints->current->avoid_until > now; i++)
        endpoints->current = after(endpoints, endpoints->current);
    endpoints->generation++;
}

/* A short timeout helps only while another endpoint may work. Once all are failing, it would keep a
 * busy machine with slow handshakes from ever connecting. */
usec_t etcd_endpoints_connect_timeout(const struct etcd_endpoints *endpoints) {
    for (size_t i = 0; i < endpoints->count; i++)
        if (!endpoints->items[i].is_failing)
            return USEC_PER_SEC;
    return 5 * USEC_PER_SEC;
}

void etcd_endpoint_failed(struct etcd_endpoint *endpoint, const char *failure) {
    if (!endpoint->is_failing)
        log_message(LOG_WARNING, "Cannot use etcd at %s", failure);
    endpoint->is_failing = true;
}

void etcd_endpoint_answered(struct etcd_endpoint *endpoint) {
    if (endpoint->is_failing)
        log_message(LOG_INFO, "etcd at %s answers again", endpoint->url);
    endpoint->is_failing = false;
}
