#include "cli/client/history-query.h"

#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/options/moment.h"
#include "model/usage.h"

#include <math.h>

const struct verb_option history_query_options[] = {
    {"since", 'S', "WHEN",
     "Only from then on: 7d or 12h ago, today, yesterday, 2030-01-31, '2030-01-31 14:00' or "
     "2030-01-31T14:00:00Z"},
    {"until", 0, "WHEN", "Only before then. A date means the start of that day"},
    {"month", 0, "MONTH", "Only that month, in local time: 2030-01, this or last"},
    {"csv", 0, NULL, "Print CSV"},
    {0},
};

static int parse_bound(const struct invocation *invocation, const char *name, double *bound) {
    const char *text = option_value(invocation, name);
    if (text && option_given(invocation, "month"))
        return usage_error(invocation->verb, "Give --month or --%s, not both.", name);
    if (text && !moment_parse(text, bound))
        return option_error(
            invocation, name,
            "is no duration such as 7d, or date such as 2030-01-31 or 2030-01-31T14:00:00+01:00");
    return 0;
}

int history_query_parse(const struct invocation *invocation, struct period *ret_period) {
    if (option_given(invocation, "csv") && option_given(invocation, "json"))
        return usage_error(invocation->verb, "Give --csv or --json, not both.");
    *ret_period = (struct period){0, INFINITY};
    if (parse_bound(invocation, "since", &ret_period->since) != 0 ||
        parse_bound(invocation, "until", &ret_period->until) != 0)
        return EXIT_USAGE;
    const char *month = option_value(invocation, "month");
    if (month && !month_parse(month, &ret_period->since, &ret_period->until))
        return option_error(invocation, "month", "is no month such as 2030-01, this or last");
    if (ret_period->until <= ret_period->since)
        return option_error(invocation, "until", "is not after the start of the period");
    return 0;
}

struct walk {
    struct period period;
    bool in_any_state;
    bool only_started; /* pages without an attempt may be passed over */
    task_page_visitor *visit;
    void *context;
    struct client client;
};

static int visit_pages(json_t *job, void *context) {
    struct walk *walk = context;
    if (member_number(job, "submitted") >= walk->period.until)
        return 0;
    AUTO_JSON json_t *next = json_incref(json_member(job, "next_task"));
    (void)json_object_del(job, "next_task");
    int status = walk->visit(job, json_member(job, "tasks"), !next, walk->context);
    while (next && status == 0) {
        AUTO_JSON json_t *page = client_call(
            &walk->client, "GetJob",
            json_pack("{s:O, s:O*, s:o}", "id", json_member(job, "id"), "before_cluster",
                      json_member(job, "before_cluster"), "first_task", MOVE(next)));
        if (!page)
            return EXIT_FAILURE;
        next = json_incref(page_next_task(page, walk->only_started));
        status =
            walk->visit(job, json_member(json_member(page, "job"), "tasks"), !next, walk->context);
    }
    return status;
}

static int walk_jobs(const struct invocation *invocation, struct walk walk) {
    walk.client = client_for(invocation);
    AUTO_JSON json_t *parameters =
        json_pack("{s:b, s:b, s:f}", "all", true, "with_tasks", true, "since", walk.period.since);
    if (walk.in_any_state)
        (void)json_object_set_new(parameters, "state", json_null());
    const int status = jobs_visit(&walk.client, invocation, parameters, visit_pages, &walk);
    client_close(&walk.client);
    return status;
}

int history_query_visit_jobs(const struct invocation *invocation, struct period period,
                             task_page_visitor *visit, void *context) {
    return walk_jobs(invocation,
                     (struct walk){.period = period, .visit = visit, .context = context});
}

struct attempt_walk {
    struct period period;
    int final_state; /* negative for any */
    attempt_visitor *visit;
    void *context;
};

/* An attempt that was taken away, as by a reclaim, has an outcome only if its task ended with it.
 */
static int outcome_of(const json_t *task, const json_t *attempt) {
    const int reason = WORD_FIND(end_reason_names, json_member_text(attempt, "reason"));
    const bool has_exit_code_0 =
        json_member(attempt, "exit_code") && member_integer(attempt, "exit_code") == 0;
    const json_t *attempts = json_member(task, "attempts");
    if (reason > 0 && end_is_failure(reason, has_exit_code_0))
        return JOB_FAILED;
    return attempt == json_array_get(attempts, json_array_size(attempts) - 1)
               ? WORD_FIND(job_state_names, json_member_text(task, "state"))
               : JOB_WAITING;
}

static bool is_wanted(const struct attempt_walk *walk, const json_t *task, const json_t *attempt) {
    return (!json_member(attempt, "ended") ||
            member_number(attempt, "ended") >= walk->period.since) &&
           member_number(attempt, "started") < walk->period.until &&
           (walk->final_state < 0 || outcome_of(task, attempt) == walk->final_state);
}

static int visit_attempts(const json_t *job, const json_t *tasks, UNUSED bool is_last,
                          void *context) {
    const struct attempt_walk *walk = context;
    size_t i;
    const json_t *task;
    json_array_foreach (tasks, i, task) {
        const size_t mark = scratch_mark();
        size_t j;
        json_t *attempt;
        json_array_foreach (json_member(task, "attempts"), j, attempt) {
            if (is_wanted(walk, task, attempt))
                walk->visit(job, task, attempt, walk->context);
        }
        scratch_release(mark);
    }
    return 0;
}

int history_query_visit_attempts(const struct invocation *invocation, struct period period,
                                 attempt_visitor *visit, void *context) {
    const int state = WORD_FIND(job_state_names, option_value(invocation, "state"));
    const bool is_final = state >= 0 && job_state_is_final(state);
    struct attempt_walk attempts = {period, is_final ? state : -1, visit, context};
    return walk_jobs(invocation, (struct walk){.period = period,
                                               .in_any_state = is_final,
                                               .only_started = true,
                                               .visit = visit_attempts,
                                               .context = &attempts});
}
