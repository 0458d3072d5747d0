/* Private to the controller: keeps the core's record of recent use in one row of the settings.
 *
 * The row is written at intervals while anything is in use, and once more afterwards. An earlier
 * release stores a setting that it does not know and never reads it, so no format is needed. */
#pragma once

#include "agent/controller/private.h"

int recent_use_init(struct controller *controller);
/* Once the hosts have named their resources. A damaged record is logged and left out. */
void recent_use_recover(struct controller *controller);
/* Sees that the row is written in time, if anything is in use now. */
void recent_use_review(struct controller *controller);
int recent_use_put(const struct controller *controller, struct store_batch *batch);
