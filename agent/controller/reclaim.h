/* Private to the controller: carries out the core's decisions about claims and their victims, and
 * logs who needed what, why a task was chosen, and how much work was lost. */
#pragma once

#include "agent/controller/private.h"

void reclaim_note_claim(struct controller *controller, const struct sched_action *action);
void reclaim_act_on_run(struct controller *controller, const struct sched_action *action);
/* Its node has measured that its memory is in swap. Does nothing if that is known. */
void reclaim_note_paged_out(struct controller *controller, struct attempt *attempt);
