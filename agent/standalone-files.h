/* What a restore or a cluster may have left in the state directory of a machine that runs alone. */
#pragma once

#include "agent/agent.h"

/* Puts a staged backup in place of an empty database, and refuses to start with jobs that a cluster
 * may have. Logs its failures. */
int standalone_prepare_files(struct agent *agent);
