/* What reclaims have done to an attempt. It keeps the latest few events, as the text of a JSON
 * array that goes into its row as it is. */
#pragma once

#include "agent/controller/attempt.h"

/* `kind` is such as "paused", and is passed over if it is the latest already. `action` is NULL, or
 * says whom the attempt makes room for. Without memory the event is only in the journal. */
void attempt_record_event(struct controller *controller, struct attempt *attempt, const char *kind,
                          const struct sched_action *action);
