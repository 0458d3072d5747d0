#include "cli/client/client.h"
#include "cli/client/queue-name.h"
#include "cli/format/output.h"
#include "cli/verbs/drain.h"
#include "cli/verbs/queue-detail.h"
#include "cli/verbs/queue-tree.h"
#include "cli/verbs/verbs.h"

#define CLEAR_SCREEN "\033[H\033[J"

enum {
    WATCH_INTERVAL_SECONDS = 1,
};

static int print_one_queue(struct client *client, const struct invocation *invocation,
                           const char *before) {
    const char *error_text;
    const char *path = queue_name_resolve(client, invocation->arguments[0], &error_text);
    if (!path)
        return error_text ? print_failure("%s", error_text) : EXIT_FAILURE;
    AUTO_JSON json_t *detail =
        client_call(client, "GetQueue", json_pack("{s:o}", "path", json_from_bytes(path)));
    if (!detail)
        return EXIT_FAILURE;
    if (option_given(invocation, "json"))
        return print_json(detail);
    (void)fputs(before, stdout);
    queue_detail_print(detail);
    return EXIT_SUCCESS;
}

static int print_queues(struct client *client, const struct invocation *invocation,
                        const char *before) {
    if (invocation->n_arguments > 0)
        return print_one_queue(client, invocation, before);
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
    print_drains(json_member(nodes, "nodes"));
    return EXIT_SUCCESS;
}

static int watch(struct client *client, const struct invocation *invocation) {
    /* One write for each refresh, so that it does not flicker. */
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
        /* After the first refresh, keep going through an outage. The error stays on the screen
         * until the agent or its cluster is back. */
        if (status != 0 && (is_first || (client->stream.fd >= 0 && !client_met_outage(client))))
            return status;
        json_decref(MOVE(client->error));
        client->retry_period = status == 0 ? CLIENT_RETRY_PERIOD : USEC_NEVER;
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
    .arguments = "[QUEUE]",
    .max_arguments = 1,
    .reports = true,
    .summary = "Show who is guaranteed what, and who has it",
    .description = "A full bar is all the machines, in the resource that the queue uses most of. "
                   "RUN and WAIT count tasks.\n"
                   "For one queue it shows the settings, the active users, who holds its outside "
                   "use, and the open claims.",
    .example = "capsched queues --watch\n"
               "capsched queues research.vision",
    .options = {options},
    .run = run_queues,
};
