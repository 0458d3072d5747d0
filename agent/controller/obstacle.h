/* A directory, a file system, a command or an account that was there at submission may be missing
 * for a while, as after a boot. The job then releases its resources and is tried again, for as long
 * as `wait-for-missing` allows. These tries use up neither retries nor attempt numbers. */
#pragma once

#include "agent/controller/attempt.h"

/* For each attempt that has ended. True if it does not count, and its job will be offered again. */
bool obstacle_postpones(struct controller *controller, struct attempt *attempt);
void obstacle_forget(struct job *job);

struct obstacle_wait {
    const char *cause; /* NULL unless the job is waiting to be tried again */
    usec_t next_try_in;
    usec_t fails_in; /* USEC_NEVER if it never does */
};

struct obstacle_wait obstacle_wait(const struct job *job);
