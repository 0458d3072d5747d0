/* What submit and run share: describing the job, and handing it over exactly once. */
#pragma once

#include "cli/client/client.h"

/* The parameters of Submit, from the command line, the script and the state of this process.
 * Returns an exit status. */
int submission_build(const struct invocation *invocation, bool attached, json_t **ret_request);

/* Sets the directory, the environment, the umask and the token. Returns an exit status. */
int submission_add_process_state(json_t *request);

/* Prints the agent's notes. Returns its answer, or NULL after saying why. */
json_t *submission_send(struct client *client, json_t *request);
