#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

static int run_why(const struct invocation *invocation) {
    AUTO_JSON json_t *target = target_parse(invocation->verb, invocation->arguments[0]);
    if (!target)
        return EXIT_USAGE;
    if (json_object_del(target, "task") == 0)
        print_note("Tasks start in order, so this is about the job's first waiting one.");
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *answer = client_call(&client, "Why", MOVE(target));
    if (!answer)
        return EXIT_FAILURE;
    if (option_given(invocation, "json"))
        return print_json(answer);
    size_t i;
    const json_t *sentence;
    json_array_foreach (json_member(answer, "sentences"), i, sentence)
        print_wrapped(show_json(sentence), 0, prose_width());
    return EXIT_SUCCESS;
}

const struct verb verb_why = {
    .name = "why",
    .arguments = "ID",
    .min_arguments = 1,
    .max_arguments = 1,
    .reports = true,
    .summary = "Explain why a job waits",
    .description =
        "It names the resource or rule in the way, how much is needed and free, who "
        "holds the rest, and the deadline if capacity is being reclaimed for the job. It "
        "says whose turn it is, and estimates the start from time limits and past run "
        "times. The estimate promises nothing: later jobs and early ends move it.",
    .example = "capsched why 7",
    .run = run_why,
};
