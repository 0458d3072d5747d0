#include "cli/client/client.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

#include <poll.h>

enum {
    POLL_INTERVAL_MSEC = 200
};

static int run_remove_node(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    const char *name = invocation->arguments[0];
    for (bool is_first = true;; is_first = false) {
        AUTO_JSON json_t *answer =
            client_call(&client, "RemoveNode", json_pack("{so}", "node", json_from_bytes(name)));
        if (!answer)
            return EXIT_FAILURE;
        if (member_is_true(answer, "is_listed")) {
            (void)poll(NULL, 0, POLL_INTERVAL_MSEC);
        } else if (is_first) {
            return print_failure("There is no node \"%s\": `capsched nodes` lists them.", name);
        } else {
            print_line("Node %s is removed.", name);
            return EXIT_SUCCESS;
        }
    }
}

const struct verb verb_remove_node = {
    .name = "remove-node",
    .arguments = "NODE",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Take a node off its cluster's list",
    .description = "The node must have no tasks, and its agent must be stopped or lost. Its jobs "
                   "stay in the history. If its agent is started again, it joins as a new node.",
    .example = "sudo capsched remove-node lab3",
    .run = run_remove_node,
};
