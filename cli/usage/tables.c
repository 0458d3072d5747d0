/* The report for people: several tables, so that each fits in 80 columns. */
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/usage/report.h"

#define OWNER_COLUMNS                                                                              \
    {"QUEUE", COLUMN_IF_USED | COLUMN_TRUNCATE}, {                                                 \
        "USER", COLUMN_IF_USED | COLUMN_TRUNCATE                                                   \
    }

/* Less than this much of a booking that was not measured is rounding. */
#define UNMEASURED_PART_MIN 1e-6

struct row {
    const char *queue;
    const char *user;
    const json_t *account;
};

struct section {
    const char *title;
    const struct column *columns;
    size_t n_columns;
    /* Adds nothing for an account that has nothing to say here. */
    bool (*add_row)(struct table *table, struct row row);
};

static double amount_of(const json_t *account, const char *member, const char *resource) {
    return member_number(json_member(account, member), resource);
}

static const char *show_hours(double seconds) {
    const double hours = seconds / SECONDS_PER_HOUR;
    if (hours < 0.005)
        return hours <= 0 ? "0" : "<0.01";
    return scratch_format("%.*f", hours < 100 ? 2 : 0, hours);
}

static const char *show_hours_if_any(double seconds) {
    return seconds > 0 ? show_hours(seconds) : NULL;
}

static const char *show_count_if_any(int64_t count) {
    return count > 0 ? scratch_format("%" PRId64, count) : NULL;
}

static bool has_attempts(const json_t *account) {
    return member_integer(account, "attempts") > 0 ||
           amount_of(account, "booked_seconds", "cpus") > 0 ||
           amount_of(account, "booked_seconds", "memory") > 0;
}

static const struct column booked_columns[] = {
    OWNER_COLUMNS,
    {"TRIES", COLUMN_RIGHT},
    {"CPU-H", COLUMN_RIGHT},
    {"GIB-H", COLUMN_RIGHT},
    {"GPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
    {"USED CPU-H", COLUMN_RIGHT | COLUMN_EXTRA},
};

static bool add_booked(struct table *table, struct row row) {
    const json_t *account = row.account;
    return has_attempts(account) &&
           TABLE_ADD(table, NULL, row.queue, row.user, member_text(account, "attempts"),
                     show_hours(amount_of(account, "booked_seconds", "cpus")),
                     show_hours(amount_of(account, "booked_seconds", "memory") / GIB),
                     show_hours_if_any(amount_of(account, "booked_seconds", "gpu")),
                     json_member(account, "cpu_seconds")
                         ? show_hours(member_number(account, "cpu_seconds"))
                         : UNKNOWN);
}

static const struct column idle_columns[] = {
    OWNER_COLUMNS,
    {"IDLE CPU-H", COLUMN_RIGHT},
    {"IDLE GIB-H", COLUMN_RIGHT},
    {"PARKED GPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
};

static const char *show_idle(const json_t *account, const json_t *idle, const char *resource,
                             double unit) {
    const double measured = amount_of(account, "measured_seconds", resource);
    if (amount_of(account, "booked_seconds", resource) <= 0)
        return NULL;
    if (!idle || measured <= 0)
        return UNKNOWN;
    return scratch_format("%s %3.0f%%", show_hours(json_number_value(idle) / unit),
                          100 * json_number_value(idle) / measured);
}

static bool add_idle(struct table *table, struct row row) {
    const json_t *account = row.account;
    const json_t *idle = json_member(account, "idle_seconds");
    return has_attempts(account) &&
           TABLE_ADD(table, NULL, row.queue, row.user,
                     show_idle(account, json_member(idle, "cpus"), "cpus", 1),
                     show_idle(account, json_member(idle, "memory"), "memory", GIB),
                     show_idle(account, json_member(account, "parked_gpu_seconds"), "gpu", 1));
}

static const struct column wait_columns[] = {
    OWNER_COLUMNS,
    {"MEDIAN", COLUMN_RIGHT},
    {"95TH PERCENTILE", COLUMN_RIGHT},
    {"DEADLINES MET", COLUMN_RIGHT | COLUMN_IF_USED},
    {"MISSED", COLUMN_RIGHT | COLUMN_IF_USED},
};

static const char *show_wait(const json_t *account, const char *key) {
    const usec_t wait = member_integer(account, key) * USEC_PER_SEC;
    if (!json_member(account, key))
        return UNKNOWN;
    return wait == 0 ? "0s" : scratch_format("%s", format_duration(wait).text);
}

static bool add_waits(struct table *table, struct row row) {
    const json_t *account = row.account;
    const bool has_deadlines =
        member_integer(account, "deadlines_met") + member_integer(account, "deadlines_missed") > 0;
    return (has_deadlines || json_member(account, "median_wait")) &&
           TABLE_ADD(table, NULL, row.queue, row.user, show_wait(account, "median_wait"),
                     show_wait(account, "p95_wait"),
                     has_deadlines ? member_text(account, "deadlines_met") : NULL,
                     has_deadlines ? member_text(account, "deadlines_missed") : NULL);
}

static const struct column failure_columns[] = {
    OWNER_COLUMNS,
    {"FAILED", COLUMN_RIGHT},
    {"ERROR", COLUMN_RIGHT},
    {"MEMORY", COLUMN_RIGHT},
    {"TIMEOUT", COLUMN_RIGHT},
    {"LAUNCH", COLUMN_RIGHT | COLUMN_IF_USED},
    {"NODE", COLUMN_RIGHT | COLUMN_IF_USED},
};

static bool add_failures(struct table *table, struct row row) {
    json_t *failures = json_member(row.account, "failures");
    int64_t total = 0;
    const char *reason;
    const json_t *count;
    json_object_foreach (failures, reason, count) {
        total += json_integer_value(count);
    }
    const int64_t memory =
        member_integer(failures, "out-of-memory") + member_integer(failures, "over-vmem");
    const int64_t timeout = member_integer(failures, "timeout");
    const int64_t launch = member_integer(failures, "launch-failed");
    const int64_t node = member_integer(failures, "node-lost");
    return total > 0 && TABLE_ADD(table, NULL, row.queue, row.user, show_count_if_any(total),
                                  show_count_if_any(total - memory - timeout - launch - node),
                                  show_count_if_any(memory), show_count_if_any(timeout),
                                  show_count_if_any(launch), show_count_if_any(node));
}

static const struct column reclaim_columns[] = {
    OWNER_COLUMNS,
    {"RECLAIMED", COLUMN_RIGHT},
    {"LOST CPU-H", COLUMN_RIGHT},
    {"SUSPENDED", COLUMN_RIGHT | COLUMN_IF_USED},
    {"KEPT CPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
};

static bool add_reclaims(struct table *table, struct row row) {
    const json_t *account = row.account;
    const double lost = member_number(account, "lost_cpu_seconds");
    const double kept = member_number(account, "kept_cpu_seconds");
    const int64_t n_suspensions = member_integer(account, "suspensions");
    return (lost + kept > 0 || n_suspensions + member_integer(account, "reclaimed_attempts") > 0) &&
           TABLE_ADD(table, NULL, row.queue, row.user, member_text(account, "reclaimed_attempts"),
                     show_hours(lost), show_count_if_any(n_suspensions), show_hours_if_any(kept));
}

static const struct column outside_columns[] = {
    OWNER_COLUMNS,
    {"OUTSIDE CPU-H", COLUMN_RIGHT},
    {"OUTSIDE GIB-H", COLUMN_RIGHT},
    {"OUTSIDE GPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
};

static bool add_outside(struct table *table, struct row row) {
    const double cpus = amount_of(row.account, "outside_seconds", "cpus");
    const double memory = amount_of(row.account, "outside_seconds", "memory");
    const double gpus = amount_of(row.account, "outside_seconds", "gpu");
    return cpus + memory + gpus > 0 && TABLE_ADD(table, NULL, row.queue, row.user, show_hours(cpus),
                                                 show_hours(memory / GIB), show_hours_if_any(gpus));
}

static const struct section sections[] = {
    {"Booked", booked_columns, ARRAY_SIZE(booked_columns), add_booked},
    {"Booked but left idle", idle_columns, ARRAY_SIZE(idle_columns), add_idle},
    {"Waits for room", wait_columns, ARRAY_SIZE(wait_columns), add_waits},
    {"Failures", failure_columns, ARRAY_SIZE(failure_columns), add_failures},
    {"Reclaims", reclaim_columns, ARRAY_SIZE(reclaim_columns), add_reclaims},
    {"Outside capsched", outside_columns, ARRAY_SIZE(outside_columns), add_outside},
};

static void print_section(const struct section *section, const json_t *accounts, struct row total) {
    AUTO(table_free) struct table *table = table_new(section->columns, section->n_columns);
    size_t n_rows = 0;
    size_t i;
    const json_t *account;
    json_array_foreach (accounts, i, account) {
        const char *user = or_else(member_text(account, "user"), member_text(account, "unit"));
        n_rows +=
            section->add_row(table, (struct row){member_text(account, "queue"), user, account});
    }
    if (n_rows == 0)
        return;
    if (n_rows > 1)
        (void)section->add_row(table, total);
    printf("\n%s\n", section->title);
    table_print(table);
}

static const char *show_part(const json_t *percentages, const char *resource) {
    return json_member(percentages, resource)
               ? scratch_format("%.0f%%", member_number(percentages, resource))
               : NULL;
}

static void add_share(struct table *table, const char *name, const json_t *amounts,
                      const json_t *percentages) {
    TABLE_ADD(table, NULL, name, show_part(percentages, "cpus"), show_part(percentages, "memory"),
              show_part(percentages, "gpu"), show_resources(amounts));
}

static void print_shares(const struct usage_report *report, const json_t *total) {
    static const struct column columns[] = {
        {"QUEUE", COLUMN_TRUNCATE}, {"CPU", COLUMN_RIGHT},
        {"MEMORY", COLUMN_RIGHT},   {"GPU", COLUMN_RIGHT | COLUMN_IF_USED},
        {"OF", COLUMN_TRUNCATE},
    };
    if (!json_member(total, "percent_of_capacity"))
        return;
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    add_share(table, "(all)", json_member(report->answer, "capacity"),
              json_member(total, "percent_of_capacity"));
    const char *path;
    const json_t *guarantee;
    json_object_foreach (json_member(report->answer, "guarantees"), path, guarantee) {
        AUTO_JSON json_t *account = usage_report_sum(report, path);
        if (*path && (!report->has_filter || has_attempts(account)))
            add_share(table, path, guarantee, json_member(account, "percent_of_guarantee"));
    }
    puts("\nUtilisation of the whole, and of each queue's guarantee");
    table_print(table);
}

static void print_remark(const char *text) {
    print_wrapped(text, 0, prose_width());
}

static void print_remarks(const struct usage_report *report, const json_t *total) {
    putchar('\n');
    print_remark(json_member(report->answer, "capacity")
                     ? "Utilisation is what was booked or used outside, against the capacity and "
                       "guarantees as they are now. The charts of --html have those of the time."
                     : "There is no utilisation until the cluster's leader is upgraded.");
    if (has_attempts(total))
        print_remark("Idle memory is what lay above each attempt's peak.");
    if (amount_of(total, "booked_seconds", "gpu") > 0)
        print_remark("The use of GPUs is not measured. They count as parked under an attempt that "
                     "averaged less than 0.05 CPUs.");
    const double booked = amount_of(total, "booked_seconds", "cpus");
    const double unmeasured = booked - amount_of(total, "measured_seconds", "cpus");
    if (unmeasured > booked * UNMEASURED_PART_MIN)
        print_remark(
            scratch_format("Use and idleness leave out %s CPU hours that were not measured.",
                           show_hours(unmeasured)));
}

void usage_report_print(const struct usage_report *report, enum usage_grouping grouping) {
    if (json_array_size(json_member(report->answer, "usage")) == 0) {
        if (isatty(STDOUT_FILENO))
            print_line("No task ran in that time.");
        return;
    }
    AUTO_JSON json_t *accounts = usage_report_group(report, grouping);
    AUTO_JSON json_t *total = usage_report_sum(report, NULL);
    AUTO_JSON json_t *period = json_pack("{sf sf}", "since", report->since, "until", report->until);
    print_line("From %s to %s", member_moment(period, "since"), member_moment(period, "until"));
    print_shares(report, total);
    const bool has_queues = grouping & USAGE_BY_QUEUE;
    const struct row total_row = {has_queues ? "(all)" : NULL, has_queues ? NULL : "(all)", total};
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
        print_section(&sections[i], accounts, total_row);
    print_remarks(report, total);
}
