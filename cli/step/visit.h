/* A visit: a command that is run inside a running task, from outside it. Our child joins the task.
 * We stay outside, to tell of a freeze, to end the visit with the task and to mend the terminal. */
#pragma once

#include "cli/options/verb.h"

struct visit_options {
    const char *id; /* "7" or "7.3", as typed */
    char *const *command;
    bool has_pty;
    int failure_status; /* for a failure that is not the command's */
};

/* Returns the exit status. */
int visit_run(const struct invocation *invocation, const struct visit_options *options);
