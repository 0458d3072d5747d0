/* Starting up is reconciliation: the store has the jobs, and may be a moment behind; the node has
 * every attempt of this boot whose outcome was not saved. All of these log their failures. */
#pragma once

#include "agent/controller/controller.h"

/* The resources that unfinished jobs ask for, whether or not the configuration still has them. */
int recover_resource_names(struct store *store, struct resource_names *ret_names);
/* Loads the unfinished jobs. */
int recover_jobs(struct controller *controller);
/* Adopts what the node has, ends as node-lost what it has not, and offers the jobs. */
int recover_attempts(struct controller *controller);
/* The node's `found` event. */
void recover_found(void *userdata, const struct attempt_status *status);
