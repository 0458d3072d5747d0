/* What submit and run share: describing the job, and handing it over exactly once. */
#pragma once

#include "cli/client/client.h"

/* The parameters of Submit, from the command line, the script and the state of this process.
 * Returns an exit status. */
int submission_build(const struct invocation *invocation, bool attached, json_t **ret_request);

/* Its parts, for a script whose directives are read elsewhere. The first gives the command and the
 * script, and the last sets the directory, the environment, the umask and the token. */
json_t *submission_begin(const struct invocation *invocation, bool attached);
int submission_drop_batch_options(const struct invocation *invocation, json_t *request);
int submission_add_process_state(json_t *request);

/* Prints the agent's notes. Returns its answer, or NULL after saying why. */
json_t *submission_send(struct client *client, json_t *request);
