#include "cli/client.h"
#include "cli/shown.h"
#include "cli/verbs.h"

static int run_reload(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = client_call(&client, "Reload", NULL);
    if (!answer)
        return EXIT_FAILURE;
    print_notes(json_member(answer, "warnings"));
    return EXIT_SUCCESS;
}

const struct verb verb_reload = {
    .name = "reload",
    .summary = "Have the agent read its configuration again",
    .description = "All of it applies or none, and no task ends because of it. With a bad file, "
                   "every error is printed and the old configuration stays.",
    .example = "capsched check && sudo capsched reload",
    .run = run_reload,
};
