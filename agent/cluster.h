/* Many machines: the controller runs on whichever agent is elected, and etcd stands between it and
 * every node, its own too. session.h has the keys, and docs/cluster.md the reasons.
 *
 *     rpc client ==> rpc server -> controller -> orders ==> member -> node
 *                                      `-> log writer ==> replica -> store
 */
#pragma once

#include "agent/agent.h"

/* Takes up the tasks that the last agent left, and begins to join. `server` passes its calls on to
 * the leader. Logs its failures. */
int cluster_start(struct agent *agent, struct server *server);
