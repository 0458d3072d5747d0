/* More memory for a task whose job named none. */
#pragma once

#include "agent/controller/attempt.h"

/* Its node has measured that it needs this much, which is near its booking or beyond. */
void growth_consider(struct controller *controller, struct attempt *attempt, int64_t needed_bytes);
/* For an attempt that still has its run: what its task should start again with, or 0. */
int64_t growth_restart_memory(const struct controller *controller, const struct attempt *attempt,
                              const struct attempt_outcome *outcome);
/* Follows the core, which has just booked more memory for it. */
void growth_take(struct controller *controller, struct attempt *attempt);
