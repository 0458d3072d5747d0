#include "cli/client/selection.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_release(const struct invocation *invocation) {
    static const struct change change = {
        .method = "Release",
        .lets_tasks_start = true,
        .done = "Released",
        .if_none = "has no held task to release. 'capsched resume' thaws suspended ones.",
        .none_is_failure = true,
    };
    return change_jobs(invocation, &change);
}

const struct verb verb_release = {
    .name = "release",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Let held tasks start",
    .description = "ID.TASK names one task. Filters pick jobs in place of ids.",
    .example = "capsched release 7",
    .options = {filter_options},
    .run = run_release,
};
