/* #SBATCH lines under `capsched submit` and `capsched run`. */
#pragma once

#include "base/json.h"
#include "cli/options/verb.h"

/* As submission_build(), which it leaves all to unless the script's directives are Slurm's. */
int slurm_submission_build(const struct invocation *invocation, bool attached,
                           json_t **ret_request);
