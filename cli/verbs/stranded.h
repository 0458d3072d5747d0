/* What a configuration would do to the jobs that wait now. */
#pragma once

#include "cli/options/verb.h"
#include "config/config.h"

/* A sentence for each cause that would strand some, freed with strings_free(). NULL if there is
 * none, or no agent answers at once. The policy learns the resources of other nodes and of jobs. */
char **stranded_jobs_explain(const struct invocation *invocation, struct config *config);
