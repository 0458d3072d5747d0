/* Outside use in the core: the event, and what the core says of it. */
#pragma once

#include "model/outside.h"
#include "sched/sched.h"

/* Replaces all that is known of the node's outside use, and copies it. A holder whose queue is no
 * leaf of the policy belongs to no queue. */
int sched_node_set_outside(struct sched *sched, struct sched_node *node,
                           const struct outside_use *use);

/* The latest that was given. It is borrowed until the next. */
const struct outside_use *sched_node_outside(const struct sched_node *node);

/* What the core wants back from the node's outside use now. SCHED_RECLAIM_OUTSIDE says that this
 * has changed. The orders are borrowed until the core next changes. */
size_t sched_node_outside_orders(const struct sched_node *node,
                                 const struct outside_order **ret_orders);
