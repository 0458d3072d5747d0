/* What users do to jobs that have not ended. Each takes one task by its number or ALL_TASKS, and
 * returns how many tasks it changed, or a negative errno. */
#pragma once

#include "agent/controller/job.h"

#define ALL_TASKS UINT32_MAX

enum change {
    CHANGE_CANCEL,
    CHANGE_CANCEL_NOW,
    CHANGE_HOLD,
    CHANGE_RELEASE,
    CHANGE_SUSPEND,
    CHANGE_RESUME,
};

/* The highest authority whose hold or suspension the change would undo. */
enum authority change_holder(const struct job *job, enum change change);
enum authority change_holder_of_task(const struct controller *controller, const struct job *job,
                                     uint32_t number, enum change change);
/* The actor needs at least that authority. */
int64_t change_job(struct controller *controller, job_id_t id, uint32_t number, enum change change,
                   const struct actor *actor);
/* The agent's own cancelling. `message` is a sentence that the job keeps. */
void change_cancel_for_cause(struct controller *controller, struct job *job, const char *message);
/* The agent's own hold, which the owner may release. */
void change_hold_for_failures(struct controller *controller, struct job *job);
int64_t change_signal(const struct job *job, uint32_t number, int signal,
                      enum signal_target target);
/* For a job that may be requeued. */
int64_t change_requeue(struct controller *controller, job_id_t id, uint32_t number, bool holds,
                       const struct actor *actor);
