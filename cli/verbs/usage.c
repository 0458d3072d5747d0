#include "base/text.h"
#include "cli/client/history-query.h"
#include "cli/format/csv.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/verbs/usage-report.h"
#include "cli/verbs/verbs.h"

#include <math.h>

/* `parameters` are GetUsage's. Returns an exit status. */
static int add_outside_use(struct client *client, const json_t *parameters, json_t *accounts) {
    if (json_member(parameters, "state") || json_member(parameters, "name"))
        return 0;
    AUTO_JSON json_t *answer = NULL;
    const int r =
        client_call_quietly(client, "GetOutsideUsage", json_deep_copy(parameters), &answer);
    /* A cluster's leader may be of a release that counts none. */
    if (r == -EREMOTE &&
        member_equals(client->error, "error", "org.varlink.service.MethodNotFound"))
        return 0;
    if (r < 0)
        return client_report(client, r);
    size_t i;
    json_t *use;
    json_array_foreach (json_member(answer, "usage"), i, use) {
        json_t *seconds = json_member(use, "seconds");
        if (member_number(seconds, "gpu") <= 0)
            (void)json_object_del(seconds, "gpu");
        (void)json_object_set(use, "outside_seconds", seconds);
        (void)json_object_del(use, "seconds");
        (void)json_array_append(accounts, use);
    }
    return 0;
}

/* Returns an exit status. */
static int fetch(const struct invocation *invocation, struct period period, json_t **ret_answer) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *parameters =
        json_pack("{sf so* so}", "since", period.since, "until",
                  isinf(period.until) ? NULL : json_real(period.until), "name",
                  json_from_bytes(option_value(invocation, "name")));
    const char *queue_problem;
    int status = filters_add_parameters(&client, invocation, parameters, &queue_problem);
    if (status != 0)
        return status;
    *ret_answer = client_call(&client, "GetUsage", json_incref(parameters));
    json_t *accounts = json_member(*ret_answer, "usage");
    status = accounts ? add_outside_use(&client, parameters, accounts) : EXIT_FAILURE;
    if (status == 0 && queue_problem && json_array_size(accounts) == 0)
        return print_failure("%s", queue_problem);
    return status;
}

/* A column is a number of the account, perhaps within an object, divided by its unit. */
static const struct csv_column {
    const char *name;
    const char *member; /* NULL for one of its own name, as it is */
    const char *part;
    double unit;
    bool is_0_if_missing;
} csv_columns[] = {
    {.name = "queue"},
    {.name = "user"},
    {.name = "attempts"},
    {"cpu_hours", "booked_seconds", "cpus", SECONDS_PER_HOUR, true},
    {"used_cpu_hours", "cpu_seconds", NULL, SECONDS_PER_HOUR, false},
    {"memory_gib_hours", "booked_seconds", "memory", GIB *SECONDS_PER_HOUR, true},
    {"gpu_hours", "booked_seconds", "gpu", SECONDS_PER_HOUR, true},
    {.name = "reclaimed_attempts"},
    {"lost_cpu_hours", "lost_cpu_seconds", NULL, SECONDS_PER_HOUR, true},
    {.name = "deadlines_met"},
    {.name = "deadlines_missed"},
    {.name = "unit"},
    {"outside_cpu_hours", "outside_seconds", "cpus", SECONDS_PER_HOUR, true},
    {"outside_memory_gib_hours", "outside_seconds", "memory", GIB *SECONDS_PER_HOUR, true},
    {"outside_gpu_hours", "outside_seconds", "gpu", SECONDS_PER_HOUR, true},
    {.name = "suspensions"},
    {"kept_cpu_hours", "kept_cpu_seconds", NULL, SECONDS_PER_HOUR, true},
    {"idle_cpu_hours", "idle_seconds", "cpus", SECONDS_PER_HOUR, false},
    {"idle_memory_gib_hours", "idle_seconds", "memory", GIB *SECONDS_PER_HOUR, false},
    {"parked_gpu_hours", "parked_gpu_seconds", NULL, SECONDS_PER_HOUR, false},
    {.name = "median_wait"},
    {.name = "p95_wait"},
    {"cpu_percent_of_capacity", "percent_of_capacity", "cpus", 1, false},
    {"memory_percent_of_capacity", "percent_of_capacity", "memory", 1, false},
    {"gpu_percent_of_capacity", "percent_of_capacity", "gpu", 1, false},
    {"cpu_percent_of_guarantee", "percent_of_guarantee", "cpus", 1, false},
    {"memory_percent_of_guarantee", "percent_of_guarantee", "memory", 1, false},
    {"gpu_percent_of_guarantee", "percent_of_guarantee", "gpu", 1, false},
    {"failed_exited", "failures", "exited", 1, true},
    {"failed_signaled", "failures", "signaled", 1, true},
    {"failed_out_of_memory", "failures", "out-of-memory", 1, true},
    {"failed_over_vmem", "failures", "over-vmem", 1, true},
    {"failed_timeout", "failures", "timeout", 1, true},
    {"failed_node_lost", "failures", "node-lost", 1, true},
    {"failed_launch", "failures", "launch-failed", 1, true},
    {"failed_left_running", "failures", "left-running", 1, true},
};

static json_t *csv_cell(const struct csv_column *column, const json_t *account) {
    json_t *value = json_member(account, or_else(column->member, column->name));
    if (column->part)
        value = json_member(value, column->part);
    if (!value)
        return column->is_0_if_missing ? json_integer(0) : json_null();
    return json_is_real(value) ? json_real(json_real_value(value) / column->unit)
                               : json_incref(value);
}

static int print_as_csv(const json_t *accounts) {
    const char *names[ARRAY_SIZE(csv_columns) + 1] = {0};
    for (size_t k = 0; k < ARRAY_SIZE(csv_columns); k++)
        names[k] = csv_columns[k].name;
    csv_print_heading(names);
    for (size_t i = 0; i < json_array_size(accounts); i++) {
        AUTO_JSON json_t *row = json_object();
        for (size_t k = 0; k < ARRAY_SIZE(csv_columns); k++)
            (void)json_object_set_new(row, names[k],
                                      csv_cell(&csv_columns[k], json_array_get(accounts, i)));
        csv_print_row(names, row);
    }
    return EXIT_SUCCESS;
}

/* Without --since, the period begins with the record. */
static struct usage_report report_for(const struct invocation *invocation, struct period period,
                                      const json_t *answer) {
    const double until = MIN(period.until, member_number(answer, "now"));
    const double first =
        json_member(answer, "first_started") ? member_number(answer, "first_started") : until;
    return (struct usage_report){.answer = answer,
                                 .since = period.since > 0 ? period.since : MIN(first, until),
                                 .until = until,
                                 .has_filter = filter_given(invocation)};
}

static int run_usage(const struct invocation *invocation) {
    const char *by = option_value(invocation, "by");
    const enum usage_grouping grouping = (!by || text_equal(by, "user") ? USAGE_BY_USER : 0) |
                                         (!by || text_equal(by, "queue") ? USAGE_BY_QUEUE : 0);
    if (grouping == USAGE_IN_TOTAL && !text_equal(by, "total"))
        return option_error(invocation, "by", "is neither user nor queue, nor total");
    struct period period;
    AUTO_JSON json_t *answer = NULL;
    int status = history_query_parse(invocation, &period);
    if (status == 0)
        status = fetch(invocation, period, &answer);
    if (status != 0)
        return status;
    const struct usage_report report = report_for(invocation, period, answer);
    if (option_given(invocation, "json") || option_given(invocation, "csv")) {
        AUTO_JSON json_t *accounts = usage_report_group(&report, grouping);
        status = (option_given(invocation, "json") ? print_json : print_as_csv)(accounts);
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
               "capsched usage --since 2030-01-01 --until 2031-01-01 --by queue --csv",
    .options = {options, history_query_options, filter_options},
    .run = run_usage,
};
