/* Sums attempts and outside use by user and queue. An account is the JSON object that --json prints
 * for it. */
#include "base/text.h"
#include "cli/client/history-query.h"
#include "cli/client/queue-name.h"
#include "cli/format/csv.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

#define SECONDS_PER_HOUR 3600.0

struct totals {
    json_t *accounts; /* by queue and user */
    double since;
    bool by_user;
    bool by_queue;
};

static void add_real(json_t *object, const char *key, double amount) {
    (void)json_object_set_new(object, key, json_real(member_number(object, key) + amount));
}

static void count(json_t *object, const char *key, int64_t more) {
    (void)json_object_set_new(object, key, json_integer(member_integer(object, key) + more));
}

/* `whose` has the user, or the unit. */
static json_t *account_for(struct totals *totals, const json_t *whose, const json_t *where) {
    const json_t *queue = totals->by_queue ? json_member(where, "queue") : NULL;
    const json_t *user = totals->by_user ? json_member(whose, "user") : NULL;
    const json_t *unit = totals->by_user ? json_member(whose, "unit") : NULL;
    const char *key =
        scratch_format("%s %s %s", or_else(json_string_value(queue), ""),
                       or_else(json_string_value(user), ""), or_else(json_string_value(unit), ""));
    if (!json_object_get(totals->accounts, key))
        (void)json_object_set_new(
            totals->accounts, key,
            json_pack("{s:O?, s:O?, s:i, s:{s:f, s:f}, s:n, s:i, s:f, s:i, s:i, s:O?, s:{s:f, "
                      "s:f}, s:i, s:f}",
                      "queue", queue, "user", user, "attempts", 0, "booked_seconds", "cpus", 0.0,
                      "memory", 0.0, "cpu_seconds", "reclaimed_attempts", 0, "lost_cpu_seconds",
                      0.0, "deadlines_met", 0, "deadlines_missed", 0, "unit", unit,
                      "outside_seconds", "cpus", 0.0, "memory", 0.0, "suspensions", 0,
                      "kept_cpu_seconds", 0.0));
    return json_object_get(totals->accounts, key);
}

/* A task books no CPUs while it is suspended, and books more memory only from when it grows. */
static double booked_seconds(const json_t *attempt, const char *resource) {
    const double amount = member_number(json_member(attempt, "resources"), resource);
    if (text_equal(resource, "cpus"))
        return amount * worked_seconds(attempt);
    const double unbooked =
        text_equal(resource, "memory") ? member_number(attempt, "unbooked_memory_seconds") : 0;
    return MAX(amount * elapsed_seconds(attempt) - unbooked, 0);
}

static void add_attempt(const json_t *job, UNUSED const json_t *task, json_t *attempt,
                        void *context) {
    struct totals *totals = context;
    json_t *account = account_for(totals, job, attempt);
    const double whole = elapsed_seconds(attempt);
    const double before = MAX(totals->since - member_number(attempt, "started"), 0);
    const double part = whole > 0 ? MAX(whole - before, 0) / whole : 1;
    json_t *booked = json_member(attempt, "resources");
    for (void *next = json_object_iter(booked); next; next = json_object_iter_next(booked, next)) {
        const char *name = json_object_iter_key(next);
        add_real(json_member(account, "booked_seconds"), name,
                 booked_seconds(attempt, name) * part);
    }
    count(account, "attempts", 1);
    count(account, "suspensions", member_integer(attempt, "suspensions"));
    if (json_member(attempt, "cpu_seconds"))
        add_real(account, "cpu_seconds", member_number(attempt, "cpu_seconds") * part);
    if (was_reclaimed(attempt)) {
        count(account, "reclaimed_attempts", 1);
        add_real(account, "lost_cpu_seconds", booked_seconds(attempt, "cpus") * part);
    } else {
        add_real(account, "kept_cpu_seconds",
                 member_number(booked, "cpus") * member_number(attempt, "kept_seconds") * part);
    }
    if (json_member(attempt, "deadline_margin") && before <= 0)
        count(account,
              member_number(attempt, "deadline_margin") < 0 ? "deadlines_missed" : "deadlines_met",
              1);
}

static void add_outside_use(struct totals *totals, const json_t *use) {
    json_t *sums = json_member(account_for(totals, use, use), "outside_seconds");
    const char *name;
    const json_t *amount;
    json_object_foreach (json_member(use, "seconds"), name, amount)
        if (json_number_value(amount) > 0)
            add_real(sums, name, json_number_value(amount));
}

/* Returns an exit status. */
static int fetch_outside_use(const struct invocation *invocation, struct totals *totals) {
    if (option_given(invocation, "state") || option_given(invocation, "name"))
        return 0;
    AUTO_CLIENT struct client client = client_for(invocation);
    const char *queue = option_value(invocation, "queue");
    const char *error_text = NULL;
    const char *path = queue ? queue_name_resolve(&client, queue, &error_text) : NULL;
    if (queue && !path && !error_text)
        return EXIT_FAILURE;
    AUTO_JSON json_t *answer = NULL;
    const int r = client_call_quietly(
        &client, "GetOutsideUsage",
        json_pack("{s:o, s:o, s:f}", "user", json_from_bytes(filter_user(invocation)), "queue",
                  json_from_bytes(or_else(path, queue)), "since", totals->since),
        &answer);
    /* A cluster's leader may be of a release that counts none. */
    if (r == -EREMOTE && member_equals(client.error, "error", "org.varlink.service.MethodNotFound"))
        return 0;
    if (r < 0)
        return client_report(&client, r);
    size_t i;
    const json_t *use;
    json_array_foreach (json_member(answer, "usage"), i, use)
        add_outside_use(totals, use);
    return 0;
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static json_t *sorted_accounts(json_t *accounts) {
    AUTO_FREE const char **keys = must(calloc(json_object_size(accounts) + 1, sizeof(char *)));
    size_t n_keys = 0;
    const char *key;
    const json_t *account;
    json_object_foreach (accounts, key, account) {
        keys[n_keys++] = key;
    }
    qsort(keys, n_keys, sizeof(*keys), compare_keys);
    json_t *sorted = json_array();
    for (size_t i = 0; i < n_keys; i++)
        (void)json_array_append(sorted, json_object_get(accounts, keys[i]));
    return sorted;
}

static void add_hours(json_t *account) {
    const json_t *booked = json_member(account, "booked_seconds");
    add_real(account, "cpu_hours", member_number(booked, "cpus") / SECONDS_PER_HOUR);
    add_real(account, "memory_gib_hours", member_number(booked, "memory") / GIB / SECONDS_PER_HOUR);
    add_real(account, "gpu_hours", member_number(booked, "gpu") / SECONDS_PER_HOUR);
    const json_t *outside = json_member(account, "outside_seconds");
    add_real(account, "outside_cpu_hours", member_number(outside, "cpus") / SECONDS_PER_HOUR);
    add_real(account, "outside_memory_gib_hours",
             member_number(outside, "memory") / GIB / SECONDS_PER_HOUR);
    add_real(account, "outside_gpu_hours", member_number(outside, "gpu") / SECONDS_PER_HOUR);
    add_real(account, "lost_cpu_hours",
             member_number(account, "lost_cpu_seconds") / SECONDS_PER_HOUR);
    add_real(account, "kept_cpu_hours",
             member_number(account, "kept_cpu_seconds") / SECONDS_PER_HOUR);
    if (json_member(account, "cpu_seconds"))
        add_real(account, "used_cpu_hours",
                 member_number(account, "cpu_seconds") / SECONDS_PER_HOUR);
}

static void print_as_csv(const json_t *accounts) {
    static const char *const keys[] = {
        "queue",
        "user",
        "attempts",
        "cpu_hours",
        "used_cpu_hours",
        "memory_gib_hours",
        "gpu_hours",
        "reclaimed_attempts",
        "lost_cpu_hours",
        "deadlines_met",
        "deadlines_missed",
        "unit",
        "outside_cpu_hours",
        "outside_memory_gib_hours",
        "outside_gpu_hours",
        "suspensions",
        "kept_cpu_hours",
        NULL,
    };
    csv_print_heading(keys);
    for (size_t i = 0; i < json_array_size(accounts); i++) {
        add_hours(json_array_get(accounts, i));
        csv_print_row(keys, json_array_get(accounts, i));
    }
}

static const char *show_hours(const json_t *account, const char *key) {
    const double hours = member_number(account, key);
    if (!json_member(account, key))
        return UNKNOWN;
    return hours <= 0 ? "0" : hours < 0.005 ? "<0.01" : scratch_format("%.2f", hours);
}

static const char *show_hours_if_any(const json_t *account, const char *key) {
    return member_number(account, key) > 0 ? show_hours(account, key) : NULL;
}

static void print_as_table(const json_t *accounts) {
    static const struct column columns[] = {
        {"QUEUE", COLUMN_IF_USED | COLUMN_TRUNCATE},
        {"USER", COLUMN_IF_USED | COLUMN_TRUNCATE},
        {"TRIES", COLUMN_RIGHT},
        {"CPU-H", COLUMN_RIGHT},
        {"GIB-H", COLUMN_RIGHT},
        {"GPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
        {"LOST CPU-H", COLUMN_RIGHT},
        {"KEPT CPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
        {"OUTSIDE CPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
        {"OUTSIDE GIB-H", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
        {"OUTSIDE GPU-H", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
        {"MET", COLUMN_RIGHT | COLUMN_EXTRA},
        {"MISSED", COLUMN_RIGHT | COLUMN_EXTRA},
        {"RECLAIMED", COLUMN_RIGHT | COLUMN_EXTRA},
        {"USED CPU-H", COLUMN_RIGHT | COLUMN_EXTRA},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    size_t i;
    json_t *account;
    json_array_foreach (accounts, i, account) {
        add_hours(account);
        TABLE_ADD(
            table, NULL, member_text(account, "queue"),
            or_else(member_text(account, "user"), member_text(account, "unit")),
            member_text(account, "attempts"), show_hours(account, "cpu_hours"),
            show_hours(account, "memory_gib_hours"), show_hours_if_any(account, "gpu_hours"),
            show_hours(account, "lost_cpu_hours"), show_hours_if_any(account, "kept_cpu_hours"),
            show_hours_if_any(account, "outside_cpu_hours"),
            show_hours_if_any(account, "outside_memory_gib_hours"),
            show_hours_if_any(account, "outside_gpu_hours"), member_text(account, "deadlines_met"),
            member_text(account, "deadlines_missed"), member_text(account, "reclaimed_attempts"),
            show_hours(account, "used_cpu_hours"));
    }
    table_print_or(table, "No task ran in that time.");
}

static int run_usage(const struct invocation *invocation) {
    const char *by = option_value(invocation, "by");
    AUTO_JSON json_t *accounts = json_object();
    struct totals totals = {
        .accounts = accounts,
        .by_user = !by || text_equal(by, "user"),
        .by_queue = !by || text_equal(by, "queue"),
    };
    if (!totals.by_user && !totals.by_queue)
        return option_error(invocation, "by", "is neither user nor queue");
    int status = history_query_parse(invocation, &totals.since);
    if (status == 0)
        status = history_query_visit_attempts(invocation, totals.since, add_attempt, &totals);
    if (status == 0)
        status = fetch_outside_use(invocation, &totals);
    if (status != 0)
        return status;
    AUTO_JSON json_t *sorted = sorted_accounts(accounts);
    if (option_given(invocation, "json"))
        return print_json(sorted);
    (option_given(invocation, "csv") ? print_as_csv : print_as_table)(sorted);
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"by", 0, "user|queue", "A line for each of these, in place of one for each pair"},
    {0},
};

const struct verb verb_usage = {
    .name = "usage",
    .reports = true,
    .summary = "Sum up CPU, memory and GPU hours by queue and user",
    .description =
        "Hours are what was booked times how long, but for USED CPU-H. LOST CPU-H is the "
        "part that went to attempts which a reclaim ended, and KEPT CPU-H what the others had done "
        "when a reclaim last suspended them. MET and MISSED count the "
        "deadlines of tasks that had capacity reclaimed for them. An attempt that began "
        "before --since counts in proportion. OUTSIDE is what was measured of logins and units "
        "outside capsched; --state and --name leave it out.",
    .example = "capsched usage --since 30d --by queue\n"
               "capsched usage --since 2030-01-01 --csv",
    .options = {options, history_query_options, filter_options},
    .run = run_usage,
};
