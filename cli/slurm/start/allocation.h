/* Private. What srun and salloc share: an attached job. */
#pragma once

#include "cli/attach/attachment.h"
#include "cli/slurm/request/request.h"

/* Reads --immediate, as 0 if it is not given. Returns 0, or EXIT_FAILURE after saying why. */
int allocation_read_patience(const struct invocation *invocation, usec_t *ret);
/* Runs `command`, which it takes over, as the job of a request that has been read. Returns the exit
 * status. */
int allocation_run(const struct invocation *invocation, struct slurm_request *request,
                   const char *default_name, json_t *command, struct attach_options how);
