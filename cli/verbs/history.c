#include "cli/client/history-query.h"
#include "cli/format/csv.h"
#include "cli/format/json-stream.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

enum {
    OUTCOME_COLUMN = 5,
};

static const struct column columns[] = {
    {"ID", COLUMN_RIGHT},
    {"TRY", COLUMN_RIGHT},
    {"NAME", COLUMN_TRUNCATE},
    {"USER", COLUMN_TRUNCATE},
    {"QUEUE", COLUMN_TRUNCATE},
    {"OUTCOME", COLUMN_TRUNCATE},
    {"TIME", COLUMN_RIGHT},
    {"STARTED", COLUMN_EXTRA},
    {"CPU TIME", COLUMN_RIGHT | COLUMN_EXTRA},
    {"PEAK MEM", COLUMN_RIGHT | COLUMN_EXTRA},
    {"REQUEST", COLUMN_EXTRA},
    {"NODE", COLUMN_EXTRA},
};

static const char *const csv_keys[] = {
    "job",
    "task",
    "attempt",
    "name",
    "user",
    "queue",
    "node",
    "borrowed",
    "submitted",
    "started",
    "ended",
    "reason",
    "exit_code",
    "signal",
    "cpus",
    "memory",
    "gpus",
    "cpu_seconds",
    "peak_memory",
    "peak_memory_without_cache",
    "peak_vmem",
    "read_bytes",
    "written_bytes",
    "cpu_wait_seconds",
    "disk_wait_seconds",
    "deadline_margin",
    NULL,
};

static void add_row(const json_t *job, const json_t *task, json_t *attempt, void *table) {
    const char *id = show_member(job, "id");
    if (json_member(job, "array"))
        id = scratch_format("%s.%s", id, show_member(task, "index"));
    struct table_row *row =
        TABLE_ADD(table, NULL, id, member_text(attempt, "attempt"), member_text(job, "name"),
                  member_text(job, "user"), member_text(attempt, "queue"), show_outcome(attempt),
                  show_seconds(elapsed_seconds(attempt)), member_moment(attempt, "started"),
                  or_else(member_seconds(attempt, "cpu_seconds"), UNKNOWN),
                  or_else(member_size(attempt, "peak_memory"), UNKNOWN),
                  show_resources(json_member(attempt, "resources")), member_text(attempt, "node"));
    const bool went_well =
        member_equals(attempt, "reason", "exited") && member_integer(attempt, "exit_code") == 0;
    if (!went_well)
        table_color(row, OUTCOME_COLUMN, json_member(attempt, "ended") ? "red" : "green");
}

static int print_as_table(const struct invocation *invocation, struct period period) {
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    const int status = history_query_visit_attempts(invocation, period, add_row, table);
    if (status == 0)
        table_print_or(table, "No task ran in that time.");
    return status;
}

static void print_csv_row(const json_t *job, const json_t *task, json_t *attempt, void *context) {
    bool *has_begun = context;
    if (!*has_begun)
        csv_write_heading(stdout, csv_keys);
    *has_begun = true;
    const json_t *booked = json_member(attempt, "resources");
    (void)json_object_update_new(
        attempt,
        json_pack("{s:O?, s:O?, s:O?, s:O?, s:O?, s:O?, s:O?, s:o}", "job", json_member(job, "id"),
                  "task", json_member(task, "index"), "name", json_member(job, "name"), "user",
                  json_member(job, "user"), "submitted", json_member(job, "submitted"), "cpus",
                  json_member(booked, "cpus"), "memory", json_member(booked, "memory"), "gpus",
                  json_from_milli(json_to_milli(json_member(booked, "gpu")))));
    csv_write_row(stdout, csv_keys, attempt);
}

static int print_as_csv(const struct invocation *invocation, struct period period) {
    bool has_begun = false;
    const int status = history_query_visit_attempts(invocation, period, print_csv_row, &has_begun);
    if (status == 0 && !has_begun)
        csv_write_heading(stdout, csv_keys);
    return status;
}

struct printing {
    struct json_stream jobs;
    struct json_stream tasks;
};

static int print_page(const json_t *job, const json_t *tasks, bool is_last, void *context) {
    struct printing *printing = context;
    if (tasks == json_member(job, "tasks")) {
        json_stream_next(&printing->jobs);
        json_stream_before(job, "tasks");
    }
    for (size_t i = 0; i < json_array_size(tasks); i++)
        json_stream_add(&printing->tasks, json_array_get(tasks, i));
    if (is_last) {
        json_stream_end(&printing->tasks);
        json_stream_after(job, "tasks");
        putchar('\n');
    }
    return ferror(stdout) ? EXIT_FAILURE : 0;
}

static int print_as_json(const struct invocation *invocation, struct period period) {
    struct printing printing = {0};
    const int status = history_query_visit_jobs(invocation, period, print_page, &printing);
    if (status != 0)
        return status;
    json_stream_end(&printing.jobs);
    putchar('\n');
    return EXIT_SUCCESS;
}

static int run_history(const struct invocation *invocation) {
    struct period period;
    const int status = history_query_parse(invocation, &period);
    if (status != 0)
        return status;
    if (option_given(invocation, "json"))
        return print_as_json(invocation, period);
    return (option_given(invocation, "csv") ? print_as_csv : print_as_table)(invocation, period);
}

const struct verb verb_history = {
    .name = "history",
    .reports = true,
    .summary = "List the attempts that have run, and how they ended",
    .description =
        "It reaches back as far as keep-history. --state failed lists the attempts that failed, "
        "whatever became of their jobs, and so do succeeded and cancelled. With --json it is an "
        "array of whole "
        "jobs, which 'capsched simulate' can replay.",
    .example = "capsched history --me --since 7d\n"
               "capsched history --since 30d --json > month.json",
    .options = {history_query_options, filter_options},
    .run = run_history,
};
