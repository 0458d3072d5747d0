#include "cli/client/selection.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_resume(const struct invocation *invocation) {
    static const struct change change = {
        .method = "Resume",
        .lets_tasks_start = true,
        .done = "Resumed",
        .if_none = "has no task that 'capsched suspend' froze. 'capsched release' frees held ones.",
        .none_is_failure = true,
    };
    return change_jobs(invocation, &change);
}

const struct verb verb_resume = {
    .name = "resume",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Thaw suspended tasks",
    .description = "A task that a reclaim froze is thawed by itself, when there is room.",
    .example = "capsched resume 7",
    .options = {filter_options},
    .run = run_resume,
};
