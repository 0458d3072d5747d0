/* The agent's API, controller, core and store in the test's own process, on a node that runs
 * nothing: a task whose command is "sleep" lasts until it is stopped, "false" fails, and any other
 * succeeds. Linking fake-node.c keeps the real node out. Every failure aborts. */
#pragma once

#include "agent/agent.h"
#include "agent/api/server.h"

struct agent_rig {
    char directory[64];
    char config_path[96];
    char socket_path[96];
    sd_event *event;
    struct server *server;
    struct agent *agent;
    struct controller *controller;
};

void agent_rig_start(struct agent_rig *rig, const char *config);
void agent_rig_stop(struct agent_rig *rig);

/* Sends `size` bytes on a new connection and runs the agent until it hangs up, or has been idle
 * for `patience`. Returns the beginning of what it answered, with newlines between the messages.
 * The rig's side allocates nothing. */
const char *agent_rig_exchange(struct agent_rig *rig, const void *data, size_t size,
                               usec_t patience);
