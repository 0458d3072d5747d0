#include "cli/client/selection.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_hold(const struct invocation *invocation) {
    static const struct change change = {
        .method = "Hold",
        .done = "Held",
        .if_none = "has no waiting task to hold. 'capsched suspend' freezes running ones.",
        .none_is_failure = true,
    };
    return change_jobs(invocation, &change);
}

const struct verb verb_hold = {
    .name = "hold",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Keep waiting tasks from starting",
    .description = "Tasks that are running go on.",
    .example = "capsched hold 7\ncapsched hold --me --queue research",
    .options = {filter_options},
    .run = run_hold,
};
