#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

static void count_task(UNUSED const json_t *job, json_t *task, void *counts) {
    const char *state = json_member_text(task, "state");
    (void)json_object_set_new(counts, state, json_integer(member_integer(counts, state) + 1));
}

static bool has_any_that_wait(const json_t *counts) {
    return json_member(counts, "waiting") || json_member(counts, "suspended");
}

static int run_why(const struct invocation *invocation) {
    AUTO_JSON json_t *target = target_parse(invocation->verb, invocation->arguments[0]);
    if (!target)
        return EXIT_USAGE;
    AUTO_CLIENT struct client client = client_for(invocation);
    if (!target_is_job(target)) {
        AUTO_JSON json_t *counts = json_object();
        AUTO_JSON json_t *job = job_visit_tasks(&client, target, count_task, counts);
        if (!job)
            return EXIT_FAILURE;
        if (!has_any_that_wait(counts) && !option_given(invocation, "json")) {
            print_line("%s does not wait for room: %s.", show_target(target),
                       json_member(target, "task")
                           ? scratch_format("its state is %s",
                                            json_object_iter_key(json_object_iter(counts)))
                           : show_task_counts(counts));
            return EXIT_SUCCESS;
        }
        print_note("Tasks start in order, so this is about the job's first waiting one.");
    }
    AUTO_JSON json_t *answer =
        client_call(&client, "Why", json_pack("{sO}", "id", json_member(target, "id")));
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
