#include "base/text.h"
#include "cli/slurm/report/query.h"
#include "cli/slurm/report/tables.h"
#include "cli/slurm/syntax/values.h"

#include <ctype.h>

#define DEFAULT_FORMAT "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
#define BRIEF_FORMAT "JobID,State,ExitCode"
#define LONG_FORMAT                                                                                \
    "JobID,JobIDRaw,JobName,Partition,MaxVMSize,MaxVMSizeNode,MaxRSS,MaxRSSNode,AveCPU,NTasks,"    \
    "AllocCPUS,Elapsed,State,ExitCode,ReqMem,MaxDiskRead,MaxDiskWrite,ReqTRES,AllocTRES"

/* The time that is asked about, in seconds since the epoch, and the states within it. */
struct window {
    int64_t start;
    int64_t end;
    unsigned states;
    bool was_given;
    bool truncates;
};

/* Each option adds its fields to those before. */
static bool read_layout(const struct invocation *invocation, struct layout *layout) {
    const char *format = NULL;
    for (size_t i = 0; i < invocation->n_options; i++) {
        const struct given_option *given = &invocation->options[i];
        const char *name = given->option->name;
        if (text_equal(name, "format") || text_equal(name, "fields"))
            format = text_joined(format, ",", given->value);
        else if (text_equal(name, "brief") || text_equal(name, "long"))
            format = text_joined(format, ",", *name == 'b' ? BRIEF_FORMAT : LONG_FORMAT);
    }
    const char *usual = getenv("SACCT_FORMAT");
    const char *fault = layout_parse_list(
        layout, sacct_fields, or_else(format, usual && *usual ? usual : DEFAULT_FORMAT));
    if (fault)
        return !slurm_error("Invalid field requested: \"%s\"", fault);
    if (option_given(invocation, "parsable") || option_given(invocation, "parsable2"))
        layout_delimit(layout, or_else(option_value(invocation, "delimiter"), "|"),
                       !option_given(invocation, "parsable2"));
    const char *units = or_else(option_value(invocation, "units"), "");
    const char unit = (char)toupper((unsigned char)*units);
    cell_set_size_unit(unit, !option_given(invocation, "noconvert"));
    return strchr("KMGTP", unit) || !slurm_error("--units=%s is none of K, M, G, T and P.", units);
}

static bool read_moment(const char *text, int64_t *ret_seconds) {
    const char *why = slurm_parse_moment(text, false, ret_seconds);
    *ret_seconds = why ? 0 : MAX(*ret_seconds, 0);
    return !why || !slurm_error("Invalid time specification: '%s' %s.", text, why);
}

static bool read_window(const struct invocation *invocation, struct task_query *query,
                        struct window *window) {
    const char *start = option_value(invocation, "starttime");
    const char *end = option_value(invocation, "endtime");
    const bool has_states = task_query_has(query, BY_STATE);
    *window = (struct window){.end = INT64_MAX,
                              .states = query->states,
                              .was_given = start || end,
                              .truncates = option_given(invocation, "truncate")};
    query->states = STATES_ALL;
    if (has_states && !end)
        end = start;
    if (!start && !task_query_has(query, BY_ID))
        start = has_states ? "now" : "midnight";
    if ((start && !read_moment(start, &window->start)) || (end && !read_moment(end, &window->end)))
        return false;
    if (window->start > window->end)
        return !slurm_error("The start time is after the end time.");
    task_query_set(query, "since", json_integer(window->start));
    /* To the end of that second, or "now" would leave out a job that was just submitted. */
    if (end)
        task_query_set(query, "until", json_integer(window->end + 1));
    if (has_states || window->truncates)
        task_query_need(query, "started,ended," STATE_MEMBERS);
    return true;
}

/* Whether it was in one of the states at some time within the window. */
static bool window_takes(const struct window *window, const json_t *row) {
    if (window->states == STATES_ALL)
        return true;
    const enum slurm_state state =
        row_state(row) == SLURM_COMPLETING ? SLURM_RUNNING : row_state(row);
    const int64_t started = member_integer(row, "started");
    if (window->was_given && started > 0 &&
        ((window->states & STATE_BIT(SLURM_PENDING) && started >= window->start) ||
         (window->states & STATE_BIT(SLURM_RUNNING) && started <= window->end)))
        return true;
    return window->states & STATE_BIT(state) && started <= window->end &&
           member_integer(row, "ended") <= window->end;
}

static void window_truncate(const struct window *window, json_t *row) {
    if (!json_member(row, "started"))
        return;
    const int64_t started = MAX(member_integer(row, "started"), window->start);
    (void)json_object_set_new(row, "started", json_integer(MIN(started, window->end)));
    if (window->end != INT64_MAX &&
        (!json_member(row, "ended") || member_integer(row, "ended") > window->end))
        (void)json_object_set_new(row, "ended", json_integer(window->end));
}

static bool takes_step(const struct task_query *query, const json_t *step) {
    return json_object_size(query->steps) == 0 || json_member(query->steps, "") ||
           json_member(query->steps, json_member_text(step, "step"));
}

static void print_rows(const struct task_query *query, const struct window *window,
                       const struct layout *layout, json_t *rows, bool with_steps) {
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row) {
        if (!window_takes(window, row))
            continue;
        if (window->truncates)
            window_truncate(window, row);
        layout_print_row(layout, row, stdout);
        if (with_steps && row_turn_into_step(row) && takes_step(query, row))
            layout_print_row(layout, row, stdout);
    }
}

static int print_field_names(void) {
    for (size_t i = 0; sacct_fields[i].name; i++)
        printf("%-20s%s", sacct_fields[i].name,
               i % 4 == 3 || !sacct_fields[i + 1].name ? "\n" : "");
    return EXIT_SUCCESS;
}

static int run_sacct(const struct invocation *invocation) {
    if (option_given(invocation, "helpformat"))
        return print_field_names();
    if (invocation->n_arguments > 0)
        return slurm_error("Unknown arguments: %s", invocation->arguments[0]);
    AUTO_LAYOUT struct layout layout = {0};
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    struct window window;
    if (!read_layout(invocation, &layout) || !task_query_take_options(&query, invocation) ||
        query.has_unknown_user || !read_window(invocation, &query, &window))
        return EXIT_FAILURE;
    if (option_given(invocation, "allusers"))
        (void)json_object_del(query.lists, BY_USER);
    else if (getuid() != 0 && !task_query_has(&query, BY_ID) && !task_query_has(&query, BY_USER))
        task_query_add_user(&query, getuid());
    const bool with_steps = !option_given(invocation, "allocations");
    task_query_set(&query, "with_earlier", json_boolean(option_given(invocation, "duplicates")));
    task_query_set(&query, "unfold", json_boolean(option_given(invocation, "array")));
    task_query_need(&query, with_steps ? STEP_MEMBERS : "");
    task_query_need_columns(&query, &layout);
    bool needs_titles = !option_given(invocation, "noheader");
    for (json_t *rows; (rows = task_query_next(&query)); json_decref(rows)) {
        if (needs_titles)
            layout_print_titles(&layout, stdout);
        needs_titles = false;
        print_rows(&query, &window, &layout, rows, with_steps);
    }
    return query.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static const struct slurm_option options[] = {
    {{"accounts", 'A', "LIST", "Only jobs with these accounts"}, .detail = BY_LABEL("account")},
    {.option = {"allocations", 'X', NULL, "Leave out the steps"}},
    {.option = {"allusers", 'a', NULL, "Everyone's jobs"}},
    {.option = {"array", 0, NULL, "A line for each task of an array"}},
    {.option = {"brief", 'b', NULL, "Only the id, the state and the exit code"}},
    {{"constraints", 'C', "LIST", "Only jobs that named these"}, .detail = BY_LABEL("constraint")},
    {.option = {"delimiter", 0, "TEXT", "In place of the bar of -p and -P"}},
    {.option = {"duplicates", 'D', NULL, "Also the earlier attempts of requeued jobs"}},
    {.option = {"endtime", 'E', "TIME", "Only jobs from before then"}},
    {.option = {"format", 'o', "FIELDS", "The columns, as in JobID,JobName%30"}},
    {{"group", 'g', "LIST", "Only jobs of these groups"}, .detail = BY_GROUP},
    {.option = {"helpformat", 'e', NULL, "List the fields"}},
    {{"jobs", 'j', "LIST", "Only these jobs or tasks, of any age"}, .detail = BY_ID},
    {.option = {"long", 'l', NULL, "More columns"}},
    {{"name", 0, "LIST", "Only jobs with these names"}, .detail = BY_NAME},
    {.option = {"noconvert", 0, NULL, "Keep sizes in their least unit"}},
    {{"nodelist", 'N', "LIST", "Only jobs on these nodes"}, .detail = BY_NODE},
    {.option = {"noheader", 'n', NULL, "Leave out the titles"}},
    {.option = {"parsable", 'p', NULL, "A bar after each column"}},
    {.option = {"parsable2", 'P', NULL, "A bar between the columns"}},
    {{"partition", 'r', "LIST", "Only jobs in these queues"}, .detail = BY_PARTITION},
    {{"qos", 'q', "LIST", "Only jobs that named such a QOS"}, .detail = BY_LABEL("qos")},
    {.option = {"starttime", 'S', "TIME", "Only jobs from after then; midnight unless given"}},
    {{"state", 's', "LIST", "Only jobs in these states at that time"}, .detail = BY_STATE},
    {.option = {"truncate", 'T', NULL, "Cut starts and ends to the time that is asked about"}},
    {.option = {"units", 0, "K|M|G|T|P", "The unit of all sizes"}},
    {{"user", 'u', "LIST", "These users' jobs, in place of yours"}, .detail = BY_USER},
    {{"wckeys", 'W', "LIST", "Only jobs with these keys"}, .detail = BY_LABEL("wckey")},
    /* Other spellings. */
    {.option = {"fields", 0, "FIELDS", NULL}},
    {{"gid", 0, "LIST", NULL}, .detail = BY_GROUP},
    {.option = {"help", 'h', NULL, NULL}},
    {{"uid", 0, "LIST", NULL}, .detail = BY_USER},
    /* With one cluster, these change nothing. */
    {.option = {"allclusters", 'L', NULL, NULL}},
    {.option = {"clusters", 'M', "LIST", NULL}},
    {.option = {"federation", 0, NULL, NULL}},
    {.option = {"local", 0, NULL, NULL}},
    {.option = {"use-local-uid", 0, NULL, NULL}},
    {.option = {"verbose", 'v', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_sacct = {
    .name = "sacct",
    .summary = "List jobs with what became of them",
    .options = {options},
    .run = run_sacct,
};
