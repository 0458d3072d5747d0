#include "cli/client/selection.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_cancel(const struct invocation *invocation) {
    AUTO_JSON json_t *parameters = json_pack("{s:b}", "now", option_given(invocation, "now"));
    const struct change change = {
        .method = "Cancel",
        .parameters = parameters,
        .done = "Cancelled",
        .if_none = "has nothing left to cancel.",
    };
    return change_jobs(invocation, &change);
}

static const struct verb_option options[] = {
    {"now", 0, NULL, "Kill at once, without the queue's grace"},
    {0},
};

const struct verb verb_cancel = {
    .name = "cancel",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "End jobs or tasks",
    .description = "A running task gets its warning signal, and is killed after its queue's grace. "
                   "ID.TASK names one task. Filters pick jobs in place of ids.",
    .example = "capsched cancel 7 8.3\n"
               "capsched cancel --me --state waiting",
    .options = {options, filter_options},
    .run = run_cancel,
};
