/* Starting up is reconciliation: the store has the jobs, and may be a moment behind; the hosts
 * have every attempt whose outcome was not saved. All of these log their failures. */
#pragma once

#include "agent/controller/controller.h"

struct host;
struct order;
struct report;

/* Has the agent count the resources that unfinished jobs ask for, whether or not the configuration
 * still has them. */
int recover_resource_names(struct controller *controller);
/* Loads the unfinished jobs. */
int recover_jobs(struct controller *controller);
/* Then, for each attempt that a host has: adopts it and its order, unless its outcome is saved.
 * -EBADMSG if it contradicts the store. This one does not log. */
int recover_found(struct controller *controller, struct host *host, const struct order *order,
                  const struct report *report);
/* Ends as node-lost what no host has, offers the jobs, and begins to schedule and save. */
int recover_finish(struct controller *controller, uint64_t incarnation);
