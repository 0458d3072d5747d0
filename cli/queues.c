#include "cli/client.h"
#include "cli/output.h"
#include "cli/queue-tree.h"
#include "cli/verbs.h"

#define CLEAR_SCREEN "\033[H\033[J"

enum {
    WATCH_INTERVAL_SECONDS = 1,
};

static int print_queues(struct client *client, const struct invocation *invocation,
                        const char *before) {
    AUTO_JSON json_t *queues = client_call(client, "ListQueues", NULL);
    if (!queues)
        return EXIT_FAILURE;
    if (option_given(invocation, "json"))
        return print_json(json_member(queues, "queues"));
    AUTO_JSON json_t *nodes = client_call(client, "ListNodes", NULL);
    if (!nodes)
        return EXIT_FAILURE;
    (void)fputs(before, stdout);
    queue_tree_print(json_member(queues, "queues"), json_member(nodes, "nodes"));
    return EXIT_SUCCESS;
}

static int watch(struct client *client, const struct invocation *invocation) {
    /* One write for each picture, so that it does not flicker. */
    static char buffer[64 * KIB];
    (void)setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
    for (bool is_first = true;; is_first = false) {
        const size_t mark = scratch_mark();
        const char *between = is_first ? "" : "\n";
        const int status =
            print_queues(client, invocation, isatty(STDOUT_FILENO) ? CLEAR_SCREEN : between);
        scratch_release(mark);
        if (fflush(stdout) != 0)
            return EXIT_FAILURE;
        /* Past the first picture, the complaint stands until the agent is back. */
        if (status != 0 && (is_first || client->error))
            return status;
        client->patience = status == 0 ? CLIENT_PATIENCE : USEC_NEVER;
        (void)sleep(WATCH_INTERVAL_SECONDS);
    }
}

static int run_queues(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    if (option_given(invocation, "watch"))
        return watch(&client, invocation);
    return print_queues(&client, invocation, "");
}

static const struct verb_option options[] = {
    {"watch", 'w', NULL, "Print it again every second, until interrupted"},
    {0},
};

const struct verb verb_queues = {
    .name = "queues",
    .reports = true,
    .summary = "Show who is guaranteed what, and who has it",
    .description = "A full bar is all the machines, in the resource that the queue uses most of. "
                   "RUN and WAIT count tasks.",
    .example = "capsched queues --watch",
    .options = {options},
    .run = run_queues,
};
