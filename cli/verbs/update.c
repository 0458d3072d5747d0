#include "base/text.h"
#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/submission/job-options.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

/* Row for row those of filter_options. Here --queue and --name are what to change. */
static const struct verb_option filters[] = {
    {"me", 0, NULL, "Your own jobs, in place of ids"},
    {"user", 'u', "USER", "This user's jobs"},
    {"in-queue", 0, "QUEUE", "The jobs in this queue or below it"},
    {"state", 's', "waiting|held|running|suspended", "The jobs in this state"},
    {"named", 0, "PATTERN", "The jobs with this name, in which * and ? are wildcards"},
    {0},
};

/* The same command line without what is to change, and with the filters under their usual names. */
static struct invocation selection_of(const struct invocation *invocation,
                                      struct given_option *ret_options) {
    struct invocation selection = *invocation;
    selection.options = ret_options;
    selection.n_options = 0;
    for (size_t i = 0; i < invocation->n_options; i++) {
        struct given_option given = invocation->options[i];
        if (text_equal(given.option->name, "queue") || text_equal(given.option->name, "name"))
            continue;
        for (size_t k = 0; filters[k].name; k++)
            if (given.option == &filters[k])
                given.option = &filter_options[k];
        ret_options[selection.n_options++] = given;
    }
    return selection;
}

static int check_whole_jobs(const struct invocation *invocation) {
    AUTO_JSON json_t *targets = targets_parse(invocation);
    size_t i;
    const json_t *target;
    json_array_foreach (targets, i, target)
        if (!target_is_job(target))
            return usage_error(invocation->verb,
                               "All of a job's tasks share its options. Name the job: %s.",
                               show_member(target, "id"));
    return targets ? 0 : EXIT_USAGE;
}

static int run_update(const struct invocation *invocation) {
    AUTO_JSON json_t *request = json_object();
    int status = check_whole_jobs(invocation);
    if (status == 0)
        status = job_options_apply_change(invocation, request);
    if (status != 0)
        return status;
    if (json_object_size(request) == 0)
        return usage_error(invocation->verb, "Say what to change, as in --time 4h.");
    AUTO_FREE struct given_option *options = must(calloc(invocation->n_options, sizeof(*options)));
    const struct invocation selection = selection_of(invocation, options);
    return change_jobs(&selection, &(struct change){.method = "Update",
                                                    .parameters = request,
                                                    .done = "Updated",
                                                    .if_none = "is as it was."});
}

const struct verb verb_update = {
    .name = "update",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Change a job's options",
    .description =
        "The change holds for the tasks that start from now on. Running tasks get a longer --time "
        "too, and more --mem where there is room, but never less. An admin may pass the queue's "
        "max-time. Options that are not given stay as they are.",
    .example = "capsched update 7 --mem 16G --time 4h\n"
               "capsched update --me --named 'sweep-*' --queue long",
    .options = {filters},
    .job_options = FOR_UPDATE,
    .run = run_update,
};
