/* How other verbs tell of drains. A node is one of ListNodes. */
#pragma once

#include "base/json.h"

bool node_is_drained(const json_t *node);
/* "maintenance at TIME (REASON)", or NULL unless that is still to come. */
const char *show_planned_drain(const json_t *node);
/* A sentence for each node that is drained or is to be. */
void print_drains(const json_t *nodes);
