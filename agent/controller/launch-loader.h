/* Loads jobs' commands and environments from disk ahead of their start, and drops them again. The
 * scheduling core says which jobs are about to run; `init-workers` threads serve the queues in
 * turn, so that one queue's huge jobs do not hold up another's. */
#pragma once

#include "agent/controller/launch.h"

int initializer_new(struct controller *controller);
/* Ends its threads. Jobs can be freed between this and initializer_free(). */
void initializer_stop(struct initializer *initializer);
void initializer_free(struct initializer *initializer);

/* Loads the job unless it is loaded. If a task has been placed and waits for it, it goes ahead of
 * the turns, and attempts_launch() follows. */
void initializer_load(struct controller *controller, struct job *job);
/* Takes over `launch`. */
void initializer_adopt(struct controller *controller, struct job *job, struct job_launch *launch);
/* The job may no longer need to be loaded. The next sweep decides, so that a job whose next task is
 * about to start is not loaded twice. */
void initializer_review(struct controller *controller, struct job *job);
size_t initializer_count_loads(const struct controller *controller);
/* For when the core has nothing more to do. */
void initializer_sweep(struct controller *controller);
