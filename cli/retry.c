#include "cli/change.h"
#include "cli/selection.h"
#include "cli/verbs.h"

static int run_retry(const struct invocation *invocation) {
    static const struct change change = {
        .method = "Retry",
        .done = "Retried",
        .if_none = "has no failed task to retry. Submit it again to run it anew.",
        .none_is_failure = true,
    };
    return change_jobs(invocation, &change);
}

const struct verb verb_retry = {
    .name = "retry",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Queue failed tasks again",
    .description = "Tasks that succeeded or were cancelled stay as they are. The output is "
                   "appended to. Filters reach ended jobs only with --state failed.",
    .example = "capsched retry 7\ncapsched retry --me --state failed",
    .options = {filter_options},
    .run = run_retry,
};
