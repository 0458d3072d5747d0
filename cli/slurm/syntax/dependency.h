/* Slurm's lists of dependencies, such as "afterok:7:8_3,singleton". */
#pragma once

#include "cli/client/client.h"

/* Adds them to Submit's or Update's parameters, or returns a phrase on what is wrong. */
const char *slurm_parse_dependencies(const char *text, json_t *parameters);
/* Slurm's users may name a task of an array by its plain id, which the agent does not take for a
 * prerequisite. Returns 0, or an exit status after saying why. */
int slurm_resolve_dependencies(json_t *parameters, struct client *client);
