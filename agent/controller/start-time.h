/* Private to the controller: --start-at, which counts as one of a job's dependencies until then,
 * and the pause before a task's retry. */
#pragma once

#include "agent/controller/private.h"

int start_times_init(struct controller *controller);
/* Does nothing for a moment that has passed. `moment` is since the epoch. */
int start_time_add(struct controller *controller, struct job *job, usec_t moment);
int start_time_add_task(struct controller *controller, struct task *task, usec_t moment);
/* Takes a job's or a task's member, which may be NULL. */
void start_time_forget(struct controller *controller, struct start_time **start_time);
/* Releases the jobs whose time has come, and sets the timer for the next. */
void start_times_review(struct controller *controller);
