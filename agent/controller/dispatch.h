/* Private to the controller: asks the scheduling core what to do, and does it. */
#pragma once

#include "agent/controller/private.h"

int dispatcher_new(struct controller *controller);
void dispatcher_free(struct dispatcher *dispatcher);

/* The core was told something. It runs as soon as the present event has been handled. */
void dispatch_soon(struct controller *controller);
/* Memory ran out while offering or starting this job: withdraws it, and tries again in a while. */
void dispatch_offer_later(struct controller *controller, struct job *job);
