/* Serves the agent's metrics over HTTP, so that the agent itself, which is root, never listens on a
 * network. */
#pragma once

#include "cli/client/client.h"

/* Serves at the address given to --listen until TERM or INT. Returns an exit status. */
int exporter_serve(const struct invocation *invocation, struct client *client);
