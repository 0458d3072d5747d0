/* Running an errand (model/errand.h). Each has a process of its own, which keeps its time limit and
 * outlives the agent. That process holds a lock, on its attempt or its key, so one that the next
 * agent asks for waits for the first, and then finds the work done. */
#pragma once

#include "agent/keeper/defaults.h"
#include "agent/keeper/keeper.h"
#include "agent/keeper/protocol.h"
#include "model/errand.h"

/* The payload of KEEPER_ERRAND, for free(). Errors: -E2BIG, -ENOMEM. */
int errand_encode(const struct errand *errand, void **ret_data, size_t *ret_bytes);
/* The verdict goes to the request's `streams_fd`. */
void errand_start(const struct keeper *keeper, const struct keeper_message *request,
                  const struct defaults *defaults);
