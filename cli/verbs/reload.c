#include "cli/client/client.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

static int run_reload(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    const bool is_quiet = option_given(invocation, "quiet");
    AUTO_JSON json_t *answer = NULL;
    const int r = client_call_quietly(&client, "Reload", NULL, &answer);
    if (r < 0 && is_quiet && client_refused_with(&client, "BadConfiguration"))
        return EXIT_FAILURE;
    if (r < 0)
        return client_report(&client, r);
    if (!is_quiet)
        print_notes(json_member(answer, "warnings"));
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"quiet", 0, NULL, "Leave the file's errors and warnings to the agent's log"},
    {0},
};

const struct verb verb_reload = {
    .name = "reload",
    .summary = "Have the agent read its configuration again",
    .description = "All of it applies or none, and no task ends because of it. With a bad file, "
                   "every error is printed and the old configuration stays. It says which waiting "
                   "jobs are now stranded.",
    .example = "capsched check && sudo capsched reload",
    .options = {options},
    .run = run_reload,
};
