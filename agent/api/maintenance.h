/* What users are told of a maintenance window that bears on their job. */
#pragma once

#include "agent/api/why-answer.h"
#include "agent/controller/job.h"
#include "sched/report.h"

/* For WAIT_MAINTENANCE. */
void why_say_maintenance(struct answer *answer, const struct sched_why *why, const struct job *job);
/* For a job that waits for something else, which may take until the window. */
void why_mention_maintenance(struct answer *answer, const struct sched_why *why);
/* For a job that is about to be submitted. */
void notes_add_for_maintenance(json_t *notes, const struct controller *controller,
                               const struct job_spec *spec);
