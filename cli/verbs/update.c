#include "cli/client/selection.h"
#include "cli/format/values.h"
#include "cli/submission/job-options.h"
#include "cli/verbs/verbs.h"

static int run_update(const struct invocation *invocation) {
    AUTO_JSON json_t *request = target_parse(invocation->verb, invocation->arguments[0]);
    if (!request)
        return EXIT_USAGE;
    if (json_member(request, "task"))
        return usage_error(invocation->verb,
                           "All of a job's tasks share its options. Name the job: %s.",
                           show_member(request, "id"));
    const int status = job_options_apply(invocation, request);
    if (status != 0)
        return status;
    if (json_object_size(request) == 1)
        return usage_error(invocation->verb, "Say what to change, as in --time 4h.");
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = client_call(&client, "Update", MOVE(request));
    print_notes(json_member(answer, "notes"));
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct verb verb_update = {
    .name = "update",
    .arguments = "ID",
    .min_arguments = 1,
    .max_arguments = 1,
    .summary = "Change a job's options",
    .description =
        "The change holds for the tasks that start from now on. Running tasks get a longer --time "
        "too, and more --mem where there is room, but never less. An admin may pass the queue's "
        "max-time. Options that are not given stay as they are.",
    .example = "capsched update 7 --mem 16G --time 4h",
    .job_options = FOR_UPDATE,
    .run = run_update,
};
