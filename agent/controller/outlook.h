/* When a job may start, with what the core cannot know: a pause, and the jobs that it runs after.
 * Moments are monotonic. */
#pragma once

#include "agent/controller/controller.h"

/* `why` is what the core has just said of the job. Returns NULL, or why the outlook's start is no
 * estimate, in words that follow "because". */
const char *outlook_of_waiting(const struct controller *controller, const struct job *job,
                               const struct sched_why *why, struct sched_outlook *ret_outlook);

struct ending {
    usec_t time; /* USEC_NEVER if nothing tells */
    enum sched_basis basis;
    job_id_t job; /* the one that ends last, or of which nothing tells */
};

/* When the jobs that this one still waits for will have ended. */
struct ending outlook_of_prerequisites(const struct controller *controller, const struct job *job);
