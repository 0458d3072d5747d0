/* GetUsage, as a node of a cluster completes it. */
#pragma once

#include "agent/api/call.h"

/* Finishes the call with the leader's answer, which it takes over, and the sums of this node's
 * `archive`. If the leader's release has no such method, this node's `copy` of the cluster's jobs
 * stands in. Either store may be NULL. */
void usage_complete(struct call *call, struct store *copy, struct store *archive, json_t *answer);
