/* What the leader and a node tell each other, as JSON. Resources go by name, and moments as time
 * left or on the wall clock, since neither positions nor monotonic clocks are shared. A reader
 * passes over members that it does not know. */
#pragma once

#include "model/order.h"
#include "model/outside.h"
#include "model/report.h"

/* ---- A node about itself ---- */

/* What only a cluster needs to know. It travels with the node's status. */
struct profile {
    int64_t format; /* the latest that its release knows */
    uint64_t incarnation;
    usec_t last_boot_realtime; /* until when its previous boot ran tasks; 0 if it does not say */
    uint64_t policy_digest;
    usec_t lost_after;
    job_id_t last_own_job; /* from before it joined */
    bool config_refused;   /* it serves with its last good one */
};

json_t *profile_to_json(const struct profile *profile, const struct node_status *status);
/* The resources keep their positions in `names`, and new ones follow. -ENOSPC if there are too
 * many. The status needs node_status_cleanup(). */
int profile_parse(const char *text, const struct resource_names *names, struct profile *ret_profile,
                  struct node_status *ret_status);

/* ---- The leader to a node ---- */

enum {
    ORDER_NAME_SIZE = 48
};

/* Takes an order with `start`. The result is what the job's orders to one node share. */
json_t *order_launch_to_json(const struct order *order);
/* Takes an order with `start`. The result is its terms: all that never changes, but for the launch.
 * They are passed on as they are, so a leader keeps what a later release has put there. */
json_t *order_terms_to_json(const struct order *order, const struct resource_names *names,
                            uint64_t incarnation);
json_t *order_to_json(const struct order *order, json_t *terms);
/* The order borrows its queue from the terms. It has no `start`, and no resources yet. */
int order_parse(const char *text, struct order *ret_order, json_t **ret_terms);

/* Leaves out the resources that `names` lacks. */
int terms_set_resources(json_t *terms, const struct resource_names *names,
                        const struct resources *resources);
int terms_set_time_limit(json_t *terms, usec_t time_limit);
void terms_read_resources(const json_t *terms, const struct resource_names *names,
                          struct attempt_booking *booking);
/* Of the node that the order is for. */
uint64_t terms_incarnation(const json_t *terms);
job_id_t terms_task_id(const json_t *terms);
/* NULL unless the task is attached. */
const char *terms_caller(const json_t *terms);
/* Both paths are NULL for an attached task. */
int terms_read_output(const json_t *terms, char **ret_output, char **ret_error, bool *ret_append);

json_t *outside_orders_to_json(const struct outside_order *orders, size_t n_orders);
/* It borrows its strings from `object`, an item of that array. False if it is not whole. */
bool outside_order_from_json(const json_t *object, struct outside_order *ret_order);

/* ---- A node to the leader ---- */

/* Leaves out the id, which the order has. */
json_t *report_to_json(const struct report *report);
int report_parse(const char *text, struct report *ret);
/* For a report that owns its cgroup and its message, as a parsed one does. */
void report_clear(struct report *report);

json_t *usage_to_json(const struct attempt_usage *usage);
struct attempt_usage usage_from_json(const json_t *figures);
