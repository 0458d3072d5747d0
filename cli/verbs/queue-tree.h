/* The queues as a tree, with a bar for each. */
#pragma once

#include "base/json.h"

/* `nodes` gives the scale: a full bar is all of the active ones. */
void queue_tree_print(const json_t *queues, const json_t *nodes);
