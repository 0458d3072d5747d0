#include "cli/client/selection.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_suspend(const struct invocation *invocation) {
    static const struct change change = {
        .method = "Suspend",
        .done = "Suspended",
        .if_none = "has no running task to suspend. 'capsched hold' keeps waiting ones back.",
        .none_is_failure = true,
    };
    return change_jobs(invocation, &change);
}

const struct verb verb_suspend = {
    .name = "suspend",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Freeze running tasks",
    .description =
        "They keep all that they have booked, so this makes room for no other task. An array "
        "starts no more tasks until it is resumed.",
    .example = "capsched suspend 7",
    .options = {filter_options},
    .run = run_suspend,
};
