/* How the options that describe a job become the parameters of a call. */
#pragma once

#include "base/json.h"
#include "cli/options/verb.h"

/* Sets a member of `request` for each job option given, in order, and passes over other options.
 * Returns 0, or EXIT_USAGE after saying why. */
int job_options_apply(const struct invocation *invocation, json_t *request);
/* The same, for a job that exists. */
int job_options_apply_change(const struct invocation *invocation, json_t *request);
/* Takes out the members that are no fields with this use. */
void job_options_keep(json_t *request, enum field_use use);
