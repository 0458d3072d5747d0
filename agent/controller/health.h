/* The node's state, worked out from its checks and from what the admin asked for. */
#pragma once

#include "agent/controller/controller.h"
#include "agent/store/reader.h"

int health_new(struct controller *controller);
void health_free(struct health *health);
void health_load(struct controller *controller, struct store_reader *reader);
int health_put(const struct controller *controller, struct store_batch *batch);
/* For the first configuration and each later one. */
void health_reconfigure(struct controller *controller);

/* Something that the state depends on may have changed. */
void health_review(struct controller *controller);
void health_set_pressure(struct controller *controller, bool short_of_memory);
/* Nothing is scheduled meanwhile. Calling the node unhealthy instead would void the open claims. */
bool health_awaits_verdict(const struct controller *controller);
/* NULL if the node is active. */
const char *health_cause(const struct controller *controller);

/* Starts no more tasks. What still runs after `timeout`, which may be USEC_NEVER, is warned, given
 * its grace, and requeued. A drain outlasts a restart. */
void health_drain(struct controller *controller, usec_t timeout);
void health_undrain(struct controller *controller);
