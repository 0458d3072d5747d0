/* What a submitter has found out about the files that their job needs. */
#pragma once

#include "agent/api/call.h"

/* Refuses a job that is sure to fail as it starts. False if the call has been answered. */
bool findings_check(struct call *call);
/* Adds to a job's description; see model/launch.h. */
int findings_describe(const struct call *call, json_t *description);
