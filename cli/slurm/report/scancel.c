#include "cli/slurm/report/targets.h"

#include <signal.h>

static bool confirm(const json_t *target, int signal) {
    char reply[16];
    printf("%s job_id=%s [y/n]? ", signal == 0 ? "Cancel" : "Signal", target_name(target));
    (void)fflush(stdout);
    return fgets(reply, sizeof(reply), stdin) && strchr("yY", reply[0]);
}

static void keep_confirmed(json_t *targets, int signal) {
    for (size_t i = 0; i < json_array_size(targets);) {
        if (confirm(json_array_get(targets, i), signal))
            i++;
        else
            (void)json_array_remove(targets, i);
    }
}

static int report(const char *id, const char *problem) {
    return slurm_error("Kill job error on job id %s: %s", id, problem);
}

/* Cancelling what is gone has done what was asked, and tools rely on that. */
static int report_missing(const struct task_query *query, const struct invocation *invocation,
                          int signal) {
    const bool is_fault = signal != 0 && json_object_size(query->lists) == 1;
    const char *id;
    const json_t *written;
    if (!option_given(invocation, "quiet") && (is_fault || option_given(invocation, "verbose")))
        json_object_foreach (query->ids, id, written)
            (void)report(show_json(written), "Invalid job id specified");
    return is_fault && json_object_size(query->ids) > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int report_outcomes(const json_t *targets, bool were_named) {
    int status = EXIT_SUCCESS;
    size_t i;
    const json_t *target;
    json_array_foreach (targets, i, target) {
        if (json_member(target, "refusal"))
            status = report(target_name(target), show_member(target, "refusal"));
        else if (were_named && !target_has_state(target, ~STATE_BIT(SLURM_PENDING)) &&
                 json_is_false(json_member(json_member(target, "answer"), "delivered")))
            status = report(target_name(target), "Job is pending execution");
    }
    return status;
}

/* `ret_signal` is 0 for cancelling. False after saying why. */
static bool read_signal(const struct invocation *invocation, int *ret_signal, const char **ret_to) {
    const char *name = option_value(invocation, "signal");
    const bool is_full = option_given(invocation, "full");
    const bool is_batch = option_given(invocation, "batch");
    *ret_signal = 0;
    *ret_to = is_full ? "all" : is_batch ? "script" : "steps";
    if (name && parse_signal(name, ret_signal))
        return !slurm_error("Unknown job signal: %s", name);
    if (*ret_signal == SIGKILL)
        *ret_signal = 0;
    return true;
}

static bool read_choice(struct task_query *query, const struct invocation *invocation) {
    if (!task_query_take_options(query, invocation) || query->has_unknown_user)
        return false;
    for (int i = 0; i < invocation->n_arguments; i++)
        if (!task_query_add_ids(query, invocation->arguments[i]))
            return false;
    if (json_object_size(query->lists) == 0)
        return !slurm_error("No job identification provided");
    if (json_object_size(query->steps) > (json_member(query->steps, "") ? 1U : 0U))
        return !slurm_error("One step cannot be named, since there is no record of steps. "
                            "--signal reaches all of a job's steps, or with --batch its script.");
    /* Without ids, a filter is about the caller's own jobs, as others' cannot be theirs to end. */
    if (getuid() != 0 && !task_query_has(query, BY_ID) && !task_query_has(query, BY_USER))
        task_query_add_user(query, getuid());
    return true;
}

/* What waits goes first, and the newest first, or ending one job would let the next one start. */
static bool cancel_all(struct client *client, json_t *targets, bool is_at_once) {
    AUTO_JSON json_t *waiting = json_array();
    AUTO_JSON json_t *started = json_array();
    for (size_t i = json_array_size(targets); i > 0; i--) {
        json_t *target = json_array_get(targets, i - 1);
        (void)json_array_append(
            target_has_state(target, ~STATE_BIT(SLURM_PENDING)) ? started : waiting, target);
    }
    (void)json_array_extend(waiting, started);
    return targets_call(client, waiting, "Cancel", json_pack("{sb}", "now", is_at_once));
}

static int run_scancel(const struct invocation *invocation) {
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    int signal;
    const char *to;
    if (!read_signal(invocation, &signal, &to) || !read_choice(&query, invocation))
        return EXIT_FAILURE;
    AUTO_JSON json_t *targets = targets_find(&query);
    if (!targets)
        return EXIT_FAILURE;
    if (option_given(invocation, "interactive"))
        keep_confirmed(targets, signal);
    const bool is_answered =
        signal == 0 ? cancel_all(&query.client, targets, option_given(invocation, "signal"))
                    : targets_call(&query.client, targets, "Signal",
                                   json_pack("{si ss}", "signal", signal, "to", to));
    const int status = report_outcomes(targets, task_query_has(&query, BY_ID));
    return report_missing(&query, invocation, signal) | status | !is_answered;
}

static const struct slurm_option options[] = {
    {{"account", 'A', "NAME", "Only jobs with this account"}, "ACCOUNT", BY_LABEL("account")},
    {.option = {"batch", 'b', NULL, "Signal the script alone"}},
    {.option = {"full", 'f', NULL, "Signal every process"}},
    {.option = {"interactive", 'i', NULL, "Ask about each job"}},
    {.option = {"me", 0, NULL, "Only your jobs"}},
    {{"name", 'n', "NAME", "Only jobs with this name"}, "NAME", BY_NAME},
    {{"nodelist", 'w', "LIST", "Only jobs on these nodes"}, .detail = BY_NODE},
    {{"partition", 'p', "NAME", "Only jobs in this queue"}, "PARTITION", BY_PARTITION},
    {{"qos", 'q', "NAME", "Only jobs that named this QOS"}, "QOS", BY_LABEL("qos")},
    {.option = {"quiet", 'Q', NULL, "Say nothing of jobs that have ended"}},
    {{"reservation", 'R', "NAME", "Only jobs that named it"}, .detail = BY_LABEL("reservation")},
    {.option = {"signal", 's', "SIGNAL", "Send this to the job's steps, and do not cancel it"}},
    {{"state", 't', "STATE", "Only PENDING, RUNNING or SUSPENDED jobs"}, "STATE", BY_STATE},
    {{"user", 'u', "NAME", "Only this user's jobs"}, "USER", BY_USER},
    {.option = {"verbose", 'v', NULL, "Name the jobs that have ended or do not exist"}},
    {{"wckey", 0, "KEY", "Only jobs with this key"}, "WCKEY", BY_LABEL("wckey")},
    {{"jobname", 0, "NAME", NULL}, .detail = BY_NAME},
    /* With one cluster and no burst buffers, these change nothing. */
    {.option = {"clusters", 'M', "LIST", NULL}},
    {.option = {"ctld", 0, NULL, NULL}},
    {.option = {"hurry", 'H', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_scancel = {
    .name = "scancel",
    .arguments = "[ID...]",
    .summary = "Cancel or signal jobs",
    .variable_prefix = "SCANCEL_",
    .options = {options},
    .run = run_scancel,
};
