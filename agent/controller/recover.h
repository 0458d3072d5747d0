/* Recovery joins two sources. The store has the jobs, and may be a moment behind. The hosts have
 * every attempt whose outcome was not saved. All of these log their failures. */
#pragma once

#include "agent/controller/controller.h"

/* The highest id that a machine which brought its jobs had used. New ones go on above it. */
#define SETTING_RESERVED_IDS "reserved ids"

struct host;
struct order;
struct report;

/* Loads the unfinished jobs on a thread, and if this returns 0 calls `loaded` from the loop, with
 * the controller's userdata. Before the loop runs `loaded` may be NULL, and this then blocks. */
int recover_jobs(struct controller *controller, void (*loaded)(void *userdata, int result));
/* Then, for each attempt that a host has: adopts it and its order and returns 1, or returns 0
 * if its outcome is saved. -EBADMSG if it contradicts the store. This one does not log. */
int recover_found(struct controller *controller, struct host *host, const struct order *order,
                  const struct report *report);
/* Ends as node-lost what no host has, offers the jobs, and begins to schedule and save.
 * `incarnation` is the node's, and matters only if starts are announced. Returns how many
 * attempts it ended. */
int recover_finish(struct controller *controller, uint64_t incarnation);
