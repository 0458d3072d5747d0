/* The problems that an admin should fix, from which GetHealth takes its verdict. */
#pragma once

#include "agent/api/call.h"
#include "agent/controller/host.h"

/* A list of the interface's Problem. NULL without memory. */
json_t *problems_json(const struct call *call);

/* Whether it serves with its last good configuration. */
bool host_has_refused_config(const struct call *call, const struct host *host);
/* Why this agent does, or NULL. An error may quote the file, so only an operator is given it. */
const char *show_config_refusal(const struct call *call);
