/* Private to the controller: loads jobs' commands and environments from disk ahead of their start,
 * and drops them again. The scheduling core says which jobs are about to run; `init-workers`
 * threads serve the queues in turn, so that one queue's huge jobs do not hold up another's. */
#pragma once

#include "agent/controller/private.h"
#include "model/launch.h"

int launch_loader_new(struct controller *controller);
/* Ends its threads. Jobs can be freed between this and launch_loader_free(). */
void launch_loader_stop(struct launch_loader *launch_loader);
void launch_loader_free(struct launch_loader *launch_loader);

/* Loads the job unless it is loaded. If a task has been placed and waits for it, it goes ahead of
 * the turns, and attempts_launch() follows. */
void launch_loader_load(struct controller *controller, struct job *job);
/* Takes over `launch`. */
void launch_loader_adopt(struct controller *controller, struct job *job, struct job_launch *launch);
/* The job may no longer need to be loaded. The next sweep decides, so that a job whose next task is
 * about to start is not loaded twice. */
void launch_loader_review(struct controller *controller, struct job *job);
/* For when the core has nothing more to do. */
void launch_loader_sweep(struct controller *controller);
