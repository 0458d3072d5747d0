/* The options that describe a job, and how they become the parameters of a call. */
#pragma once

#include "base/json.h"
#include "cli/options/verb.h"

/* Those that can be changed later. */
extern const struct verb_option job_options[];
/* Those that cannot. */
extern const struct verb_option launch_options[];
/* Those that mean nothing for an attached job. */
extern const struct verb_option batch_options[];

/* Sets a member of `request` for each job option given, in order, and passes over other options.
 * Returns 0, or EXIT_USAGE after saying why. */
int job_options_apply(const struct invocation *invocation, json_t *request);
