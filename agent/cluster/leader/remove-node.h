/* RemoveNode: deletes a node's keys. remote.c then sees them go, and forgets the node. */
#pragma once

#include "agent/api/methods.h"

extern const struct method method_remove_node;
