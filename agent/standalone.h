/* One machine: the controller and the node in one process, a function call apart. */
#pragma once

#include "agent/agent.h"

/* Takes up what the last agent left, and has `server` serve it. Logs its failures. */
int standalone_start(struct agent *agent, struct server *server);
