#include "cli/client/selection.h"
#include "cli/format/json-stream.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/format/values.h"
#include "cli/verbs/verbs.h"

enum {
    STATE_COLUMN = 4,
};

static const struct column columns[] = {
    {"ID", COLUMN_RIGHT},
    {"NAME", COLUMN_TRUNCATE},
    {"USER", COLUMN_TRUNCATE},
    {"QUEUE", COLUMN_TRUNCATE},
    {"STATE", 0},
    {"TIME", COLUMN_RIGHT},
    {"CPU", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
    {"MEM", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
    {"ENDED", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
    {"RUNNING", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
    {"BORROWED", COLUMN_RIGHT | COLUMN_IF_USED | COLUMN_EXTRA},
    {"REQUEST", COLUMN_EXTRA},
    {"SUBMITTED", COLUMN_EXTRA},
};

static const char *show_done(const json_t *task_counts) {
    int64_t total;
    const int64_t ended = task_counts_ended(task_counts, &total);
    return scratch_format("%" PRIi64 "/%" PRIi64, ended, total);
}

static const char *show_time(const json_t *job) {
    if (!json_member(job, "started"))
        return NULL;
    return scratch_format("%s", format_duration((usec_t)elapsed_seconds(job) * USEC_PER_SEC).text);
}

/* After an update, some of an array's tasks may run in one queue while the others wait in another.
 */
static const char *show_queues(const json_t *job) {
    const json_t *counts = json_member(job, "task_counts");
    const json_t *next_queue = json_member(json_member(job, "next"), "queue");
    const bool waits_elsewhere =
        next_queue && !json_equal(next_queue, json_member(job, "queue")) &&
        member_integer(counts, "waiting") + member_integer(counts, "held") > 0;
    return list_with(member_text(job, "queue"), waits_elsewhere ? show_json(next_queue) : NULL);
}

/* These failures are mended by asking for more, not by reading the output. */
static const char *show_state(const json_t *job) {
    const bool met_limit = member_equals(job, "reason", "out-of-memory") ||
                           member_equals(job, "reason", "over-vmem") ||
                           member_equals(job, "reason", "timeout");
    return member_text(job,
                       met_limit && member_equals(job, "state", "failed") ? "reason" : "state");
}

static int add_job(json_t *job, void *table) {
    const json_t *counts = json_member(job, "task_counts");
    const json_t *used = json_member(job, "used");
    const bool is_array = json_member(job, "array");
    struct table_row *row = TABLE_ADD(
        table, NULL, member_text(job, "id"), member_text(job, "name"), member_text(job, "user"),
        show_queues(job), show_state(job), show_time(job),

        json_member(used, "cpus") ? scratch_format("%.1f", member_number(used, "cpus")) : NULL,
        member_size(used, "memory"), is_array ? show_done(counts) : NULL,
        is_array ? show_amount(counts, "running") : NULL,
        member_integer(job, "borrowed_tasks") > 0 ? member_text(job, "borrowed_tasks") : NULL,
        show_resources(json_member(job, "request")), member_moment(job, "submitted"));
    table_color(row, STATE_COLUMN, state_color(json_member_text(job, "state")));
    return 0;
}

static int print_job(json_t *job, void *jobs) {
    json_stream_add(jobs, job);
    return ferror(stdout) ? EXIT_FAILURE : 0;
}

static int print_as_json(struct client *client, const struct invocation *invocation,
                         json_t *parameters) {
    struct json_stream jobs = {0};
    const int status = jobs_visit(client, invocation, parameters, print_job, &jobs);
    if (status != 0)
        return status;
    json_stream_end(&jobs);
    putchar('\n');
    return EXIT_SUCCESS;
}

static int run_jobs(const struct invocation *invocation) {
    AUTO_CLIENT struct client client = client_for(invocation);
    AUTO_JSON json_t *parameters = json_pack("{s:b}", "all", option_given(invocation, "all"));
    if (option_given(invocation, "json"))
        return print_as_json(&client, invocation, parameters);

    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    const int status = jobs_visit(&client, invocation, parameters, add_job, table);
    if (status != 0)
        return status;
    table_print_or(table, option_given(invocation, "all")
                              ? "No jobs."
                              : "No jobs. --all adds those that have ended.");
    return EXIT_SUCCESS;
}

static const struct verb_option options[] = {
    {"all", 'a', NULL, "Jobs that have ended too"},
    {0},
};

const struct verb verb_jobs = {
    .name = "jobs",
    .reports = true,
    .summary = "List unfinished jobs",
    .description =
        "A job whose first failure was at a limit shows out-of-memory, over-vmem or timeout in "
        "place of failed. CPU and MEM are what a job's running tasks really use. ENDED counts an "
        "array's "
        "ended tasks, and BORROWED the tasks that may be reclaimed. A narrow terminal "
        "shows fewer columns; scripts should use --json.",
    .example = "capsched jobs --me\n"
               "capsched jobs --queue research --state failed",
    .options = {options, filter_options},
    .run = run_jobs,
};
