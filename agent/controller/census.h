/* Questions about all unfinished jobs. Those that find one look at each, so they are for rare
 * events. */
#pragma once

#include "agent/controller/controller.h"

size_t census_count_jobs(const struct controller *controller);
size_t census_count_attached_jobs(const struct controller *controller);
/* One that is tied to this node of a cluster, or 0. */
job_id_t census_find_attached_job(const struct controller *controller, const char *node);
/* Whether some job has this id or a lower one. */
bool census_has_job_up_to(const struct controller *controller, job_id_t id);
