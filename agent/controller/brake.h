/* Private to the controller: keeps failing tasks from using up their retries, and a failing array
 * its tasks, faster than anyone can mend the cause. */
#pragma once

#include "agent/controller/private.h"

/* For a task that has failed and is about to wait again. */
void brake_pause_task(struct controller *controller, struct task *task);
/* For each attempt that has ended and counts, once its task has its next state. */
void brake_note_attempt(struct controller *controller, const struct attempt *attempt);
