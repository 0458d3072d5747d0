/* Notices what changes under a running agent: GPUs that come or go, listed device files that
 * appear, and the limits of the cgroups around the tasks. */
#pragma once

#include "agent/agent.h"

struct machine_watch;

/* Make it before the configuration is read, so that it misses no change after that. It does
 * nothing until the event loop runs, and by then the agent must have its node. */
int machine_watch_new(struct agent *agent, struct machine_watch **ret_watch);
void machine_watch_free(struct machine_watch *watch);
