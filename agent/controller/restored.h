/* The unfinished jobs of a backup may have run since it was made. So while a cluster has any of
 * them, each node begins drained, however late it joins. One machine does this by stamp.h. */
#pragma once

#include "agent/controller/host.h"

/* The highest id of the backup. A restore drops the records of nodes that were not drained. */
#define SETTING_RESTORED_UP_TO "restored up to"

/* Does nothing for a host that has been drained or undrained since the restore. */
void host_drain_for_restored_jobs(struct host *host);
/* Deletes the setting once those jobs have ended. The next leader would otherwise take a job that
 * is retried for one of them. */
int restored_put(const struct controller *controller, struct store_batch *batch);
