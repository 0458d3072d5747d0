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

/* `by` is who asked, for the journal. */
int64_t change_job(struct controller *controller, struct job *job, uint32_t number,
                   enum change change, const char *by);
/* The agent's own cancelling. `message` is a sentence that the job keeps. */
void change_cancel_for_cause(struct controller *controller, struct job *job, const char *message);
int64_t change_signal(const struct job *job, uint32_t number, int signal);
