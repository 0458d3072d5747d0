#include "cli/client/selection.h"
#include "cli/submission/job-options.h"
#include "cli/verbs/change.h"
#include "cli/verbs/verbs.h"

static int run_retry(const struct invocation *invocation) {
    AUTO_JSON json_t *request = json_object();
    const int status = job_options_apply_change(invocation, request);
    if (status != 0)
        return status;
    job_options_keep(request, FOR_RETRY); /* here --queue and --name are filters */
    const struct change change = {
        .method = "Retry",
        .lets_tasks_start = true,
        .parameters = request,
        .done = "Retried",
        .if_none = "has no failed task to retry. Submit it again to run it anew.",
        .none_is_failure = true,
    };
    return change_jobs(invocation, &change);
}

static const struct verb_option options[] = {
    {"mem", 0, "SIZE", "From now on, give each task this much memory"},
    {"vmem", 0, "SIZE", "From now on, limit each task's address space to this"},
    {"time", 't', "DURATION", "From now on, give each task this time limit"},
    {"retry-mem", 0, "SIZE", "From now on, give this much to a task that runs out of memory"},
    {0},
};

const struct verb verb_retry = {
    .name = "retry",
    .arguments = "[ID...]",
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Queue failed tasks again",
    .description = "Tasks that succeeded or were cancelled stay as they are. The output is "
                   "appended to. Jobs that were cancelled only because this one failed are queued "
                   "again too. Filters reach ended jobs only with --state failed.",
    .example = "capsched retry 7 --mem 16G\ncapsched retry --me --state failed",
    .options = {options, filter_options},
    .run = run_retry,
};
