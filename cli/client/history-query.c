#include "cli/client/history-query.h"

#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/options/moment.h"

const struct verb_option history_query_options[] = {
    {"since", 'S', "WHEN",
     "Only from then on: 7d or 12h ago, today, yesterday, 2030-01-31, '2030-01-31 14:00' or "
     "2030-01-31T14:00:00Z"},
    {"csv", 0, NULL, "Print CSV"},
    {0},
};

int history_query_parse(const struct invocation *invocation, double *ret_since) {
    if (option_given(invocation, "csv") && option_given(invocation, "json"))
        return usage_error(invocation->verb, "Give --csv or --json, not both.");
    const char *text = option_value(invocation, "since");
    *ret_since = 0;
    if (text && !moment_parse(text, ret_since))
        return option_error(
            invocation, "since",
            "is no duration such as 7d, or date such as 2030-01-31 or 2030-01-31T14:00:00+01:00");
    return 0;
}

struct walk {
    struct client client;
    job_visitor *visit;
    void *context;
};

static int complete_and_visit(json_t *job, void *context) {
    struct walk *walk = context;
    AUTO_JSON json_t *next = json_incref(json_member(job, "next_task"));
    (void)json_object_del(job, "next_task");
    while (next) {
        AUTO_JSON json_t *page = client_call(
            &walk->client, "GetJob",
            json_pack("{s:O, s:O*, s:o}", "id", json_member(job, "id"), "before_cluster",
                      json_member(job, "before_cluster"), "first_task", MOVE(next)));
        if (!page)
            return EXIT_FAILURE;
        (void)json_array_extend(json_member(job, "tasks"),
                                json_member(json_member(page, "job"), "tasks"));
        next = json_incref(json_member(page, "next_task"));
    }
    return walk->visit(job, walk->context);
}

int history_query_visit_jobs(const struct invocation *invocation, double since, job_visitor *visit,
                             void *context) {
    struct walk walk = {client_for(invocation), visit, context};
    AUTO_JSON json_t *parameters =
        json_pack("{s:b, s:b, s:f}", "all", true, "with_tasks", true, "since", since);
    const int status = jobs_visit(&walk.client, invocation, parameters, complete_and_visit, &walk);
    client_close(&walk.client);
    return status;
}

struct attempt_walk {
    double since;
    attempt_visitor *visit;
    void *context;
};

static int visit_attempts(json_t *job, void *context) {
    const struct attempt_walk *walk = context;
    size_t i;
    const json_t *task;
    json_array_foreach (json_member(job, "tasks"), i, task) {
        const size_t mark = scratch_mark();
        size_t j;
        json_t *attempt;
        json_array_foreach (json_member(task, "attempts"), j, attempt) {
            if (!json_member(attempt, "ended") || member_number(attempt, "ended") >= walk->since)
                walk->visit(job, task, attempt, walk->context);
        }
        scratch_release(mark);
    }
    return 0;
}

int history_query_visit_attempts(const struct invocation *invocation, double since,
                                 attempt_visitor *visit, void *context) {
    return history_query_visit_jobs(invocation, since, visit_attempts,
                                    &(struct attempt_walk){since, visit, context});
}
