/* A job's timeline: its changes, its attempts and their events, in the order of time. */
#pragma once

#include "base/json.h"

/* Sets `timeline` and `timeline_left_out` in a Job of the API. `tasks` is NULL, or an array of its
 * Tasks. It has all the job's own events, and the latest of the tasks'. */
int timeline_set(json_t *job, const json_t *tasks);
