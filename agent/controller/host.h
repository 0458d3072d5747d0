/* A host is a node as the controller sees it: where its orders go, and its state, worked out from
 * its condition and from what the admin asked for. */
#pragma once

#include "agent/controller/controller.h"
#include "agent/controller/drain.h"
#include "model/order.h"
#include "model/outside.h"
#include "model/report.h"

struct host;

/* Each does what its namesake in node.h does, on this machine or through etcd. */
struct host_ops {
    int (*apply)(struct host *host, const struct order *order);
    void (*forget)(struct host *host, struct attempt_id id);
    /* Returns when the figures were read, on the monotonic clock. */
    usec_t (*get_usage)(struct host *host, struct attempt_id id, struct attempt_usage *ret_usage);
    usec_t (*last_seen)(struct host *host, struct attempt_id id); /* may be NULL */
    void (*set_outside_orders)(struct host *host, const struct outside_order *orders,
                               size_t n_orders);
};

struct host_cause {
    char text[512]; /* a phrase, or empty */
};

struct host {
    struct controller *controller;
    struct list link; /* in the order of their names */
    struct list unsettled_link;
    struct hash_link by_name;
    const struct host_ops *ops;
    void *userdata;
    struct sched_node *scheduled;
    size_t n_attempts;
    struct node_status status;    /* the latest that its node has given */
    usec_t outside_counted_until; /* see outside-history.h */

    enum node_state condition;
    struct host_cause condition_cause;
    bool is_expected_back;
    bool config_differs; /* from the leader's */
    bool config_refused; /* it serves with its last good one */
    struct drain drain;

    enum node_state state;
    enum node_state scheduled_state; /* what the core was told */
    bool is_scheduled_away;
    char name[];
};

/* It is active and has no capacity. The controller frees it. */
int host_new(struct controller *controller, const char *name, const struct host_ops *ops,
             void *userdata, struct host **ret_host);
void host_free(struct host *host);
/* Frees it, and has the core forget it. -EBUSY while an attempt or a job refers to it, or a drain
 * is still to be saved. */
int host_remove(struct host *host);
struct host *host_find(const struct controller *controller, const char *name);
struct host *host_of(const struct controller *controller, const struct sched_node *node);

/* Gives the core its capacity, swap, pressure, leftovers and outside use. The caller turns its
 * health into a condition. On failure the capacity stays as it was. */
int host_take_status(struct host *host, const struct node_status *status);
/* False if the controller has no such attempt. */
bool host_take_report(struct host *host, const struct report *report);
/* Ends an attempt that its node will never report on, if the controller has it.
 * `last_seen_realtime` is when it last ran, or 0 for now. */
void host_give_up_attempt(struct host *host, struct attempt_id id, enum end_reason reason,
                          const char *message, usec_t last_seen_realtime);
/* Its state, were it not drained. `cause` is NULL if it is active. */
void host_set_condition(struct host *host, enum node_state condition, const char *cause);
/* A host that is expected back in a moment gets no new task, but still counts toward the
 * guarantees. Otherwise each restart of an agent could set off reclaims on the other nodes. This
 * takes effect with the next condition. */
void host_set_expected_back(struct host *host, bool is_expected_back);
/* Why it is not active. */
struct host_cause host_cause(const struct host *host);

/* Something that their states depend on may have changed. */
void host_review(struct host *host);
void hosts_review(struct controller *controller);
/* Only those that are new, drained or to be drained. No other's state depends on its attempts or on
 * the queues. */
void hosts_review_unsettled(struct controller *controller);
void hosts_load_drains(struct controller *controller);
int hosts_put(const struct controller *controller, struct store_batch *batch);

struct hosts_total {
    size_t counts[NODE_STATE_COUNT];
    struct resources capacity;
    struct resources active_capacity;
    struct resources used;
};

struct hosts_total hosts_sum(const struct controller *controller);
