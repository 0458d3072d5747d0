#include "base/text.h"
#include "cli/client/history-query.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/usage/report.h"
#include "cli/verbs/verbs.h"
#include "cli/web/report.h"

#include <math.h>

/* Returns an exit status. */
static int fetch(struct client *client, const struct invocation *invocation, json_t *parameters,
                 json_t **ret_answer) {
    const char *queue_problem;
    const int status = filters_add_parameters(client, invocation, parameters, &queue_problem);
    if (status != 0)
        return status;
    const int r = usage_fetch(client, parameters, ret_answer);
    if (r < 0)
        return client_report(client, r);
    if (queue_problem && json_array_size(json_member(*ret_answer, "usage")) == 0)
        return print_failure("%s", queue_problem);
    return 0;
}

static int run_usage(const struct invocation *invocation) {
    const char *by = option_value(invocation, "by");
    const enum usage_grouping grouping = (!by || text_equal(by, "user") ? USAGE_BY_USER : 0) |
                                         (!by || text_equal(by, "queue") ? USAGE_BY_QUEUE : 0);
    if (grouping == USAGE_IN_TOTAL && !text_equal(by, "total"))
        return option_error(invocation, "by", "is neither user nor queue, nor total");
    struct period period;
    int status = history_query_parse(invocation, &period);
    if (status != 0)
        return status;
    const bool is_for_programs =
        option_given(invocation, "json") || option_given(invocation, "csv");
    if (option_given(invocation, "html") && is_for_programs)
        return usage_error(invocation->verb, "Give only one of --html, --csv and --json.");
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *parameters =
        json_pack("{sf so* so}", "since", period.since, "until",
                  isinf(period.until) ? NULL : json_real(period.until), "name",
                  json_from_bytes(option_value(invocation, "name")));
    AUTO_JSON json_t *answer = NULL;
    status = fetch(&client, invocation, parameters, &answer);
    if (status != 0)
        return status;
    struct usage_report report = usage_report_of(answer, period);
    report.has_filter = filter_given(invocation);
    if (option_given(invocation, "html")) {
        status = web_print_usage(&client, &report, grouping, parameters);
    } else if (is_for_programs) {
        AUTO_JSON json_t *accounts = usage_report_group(&report, grouping);
        if (option_given(invocation, "json"))
            (void)print_json(accounts);
        else
            usage_write_csv(stdout, accounts);
    } else {
        usage_report_print(&report, grouping);
    }
    (void)fflush(stdout);
    if (report.since < member_number(answer, "kept_since"))
        print_note("The figures may be too low: keep-history has deleted any job that ended "
                   "before %s.",
                   member_moment(answer, "kept_since"));
    return status;
}

static const struct verb_option options[] = {
    {"by", 0, "user|queue|total", "A line for each of these, in place of one for each pair"},
    {"html", 0, NULL, "Print a page with charts, as one file that needs no other"},
    {0},
};

const struct verb verb_usage = {
    .name = "usage",
    .reports = true,
    .summary = "Report hours, utilisation, idleness, waits and failures",
    .description =
        "Hours are what was booked times how long, but for USED CPU-H. An attempt that lies across "
        "a bound of the period counts in proportion, and TRIES counts it where it ended. A wait "
        "runs from when the task could have started, had there been room.\n"
        "LOST CPU-H went to attempts which a reclaim ended, and KEPT CPU-H is what the others had "
        "done when a reclaim last suspended them. DEADLINES are those of tasks that had capacity "
        "reclaimed for them. OUTSIDE is what was measured of logins and units outside capsched; "
        "--state and --name leave it out.",
    .example = "capsched usage --month last\n"
               "capsched usage --since 2030-01-01 --until 2031-01-01 --by queue --csv\n"
               "capsched usage --month last --html > usage.html",
    .options = {options, history_query_options, filter_options},
    .run = run_usage,
};
