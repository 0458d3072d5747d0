/* Private. The process that joins the task and becomes the command of a visit. */
#pragma once

#include "cli/client/client.h"
#include "cli/step/visit.h"

/* Calls Enter for the `attempt`, until its command has started. NULL after saying why. */
json_t *visitor_ask(struct client *client, const json_t *attempt, bool check_only);

struct visitor {
    const struct invocation *invocation;
    const struct visit_options *options;
    const json_t *attempt; /* its job's id, its task and its number */
    bool has_own_session;
    int terminal_fd; /* for all three streams, or -1 to keep them */
    pid_t parent;
};

_Noreturn void visitor_run(const struct visitor *visitor);
