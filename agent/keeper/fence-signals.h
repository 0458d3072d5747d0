/* The fence on a machine that has no freezer cgroup. */
#pragma once

#include "agent/keeper/records.h"

/* Sends STOP to each fenced attempt's processes, which it finds as the agent does. After a failure
 * it does the rest, and returns the first. */
int fence_stop_processes(const struct records *records);
