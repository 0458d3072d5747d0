#include "cli/client/selection.h"
#include "cli/format/output.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

#include <signal.h>

static int run_requeue(const struct invocation *invocation) {
    AUTO_JSON json_t *parameters = json_pack("{sb}", "hold", option_given(invocation, "hold"));
    const struct change change = {
        .method = "Requeue",
        .parameters = parameters,
        .done = "Requeued",
        .if_none = "has no running task. 'capsched retry' runs failed ones again.",
        .none_is_failure = true,
    };
    const char *job = getenv("CAPSCHED_JOB_ID");
    const char *index = getenv("CAPSCHED_TASK_INDEX");
    if (!job || !index || invocation->n_arguments > 0 || filter_given(invocation))
        return change_jobs(invocation, &change);
    /* The warning reaches this process too, and may come before the answer. */
    (void)signal(SIGTERM, SIG_IGN);
    struct invocation own = *invocation;
    own.arguments = (char *[]){scratch_format("%s.%s", job, index), NULL};
    own.n_arguments = 1;
    return change_jobs(&own, &change);
}

static const struct verb_option options[] = {
    {"hold", 0, NULL, "Hold them when they have stopped"},
    {0},
};

const struct verb verb_requeue = {
    .name = "requeue",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Stop running tasks, and have them start again",
    .description = "A task is warned, and killed after its queue's grace. However it exits, it "
                   "waits again, at no cost to its retries. Inside a task, no id means that task.",
    .example = "capsched requeue 7.3",
    .options = {options, filter_options},
    .run = run_requeue,
};
