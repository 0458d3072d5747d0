/* Draining a node, at once or for a maintenance window. Both outlast a restart. */
#pragma once

#include "agent/controller/controller.h"

struct host;

enum {
    DRAIN_REASON_BYTES_MAX = 200
};

struct drain {
    bool is_on;       /* the node starts no task */
    bool is_restored; /* it is on because the database came from a backup */
    bool has_setting;
    bool has_window_setting;
    bool has_begun_window;
    usec_t stops_realtime;  /* when the tasks that remain are warned, or USEC_NEVER */
    usec_t window_realtime; /* when the node is to be empty, or USEC_NEVER */
    usec_t closes_at;       /* monotonic: what the core was told */
    sd_event_source *stop_timer;
    sd_event_source *window_timer;
    char reason[DRAIN_REASON_BYTES_MAX + 1];
};

struct drain_request {
    usec_t timeout;         /* or USEC_NEVER */
    usec_t window_realtime; /* USEC_NEVER to drain at once, which keeps a window that is planned */
    const char *reason;     /* NULL keeps the earlier one */
    const char *by;         /* NULL for the agent itself */
};

/* What still runs after the timeout, or as the window comes, is warned, given its grace, and
 * requeued. Planning a window does not reopen a node that is drained. */
void host_drain(struct host *host, const struct drain_request *request);
void host_drain_after_restore(struct host *host);
/* Also calls off a window. `by` may be NULL. */
void host_undrain(struct host *host, const char *by);

static inline bool drain_has_window(const struct drain *drain) {
    return drain->window_realtime != USEC_NEVER;
}

static inline bool drain_has_window_ahead(const struct drain *drain) {
    return drain_has_window(drain) && !drain->has_begun_window;
}

struct drain_phrase {
    char text[DRAIN_REASON_BYTES_MAX + 96];
};

/* "maintenance at 2030-01-31 18:00 CET (new disks)". It must have a window. */
struct drain_phrase drain_describe_window(const struct drain *drain);
/* "an admin drained it (new disks)". It must be on. */
struct drain_phrase drain_describe(const struct drain *drain);

/* The rest is for host.c. */
int drain_init(struct host *host);
void drain_cleanup(struct drain *drain);
void drain_load(struct host *host);
/* Begins the window if it is time, and else tells the core when that will be. */
void drain_review(struct host *host);
int drain_put(const struct host *host, struct store_batch *batch);
/* For a host that is removed, and may come back. */
int drain_keep_settings(const struct host *host);
