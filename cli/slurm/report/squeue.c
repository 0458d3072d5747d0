#include "cli/slurm/report/listing.h"
#include "cli/slurm/report/query.h"
#include "cli/slurm/report/tables.h"

#include <time.h>

static const char *default_format(const struct invocation *invocation) {
    if (option_given(invocation, "steps"))
        return "%.15i %.8j %.9P %.8u %.9M %N";
    if (option_given(invocation, "start"))
        return "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
    if (option_given(invocation, "long"))
        return "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
    return "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
}

/* -j and -s take their list as the next word too, though it is optional. */
static bool take_ids(struct task_query *query, const struct invocation *invocation) {
    const bool takes_list = option_given(invocation, "jobs") || option_given(invocation, "steps");
    if (invocation->n_arguments > (takes_list ? 1 : 0))
        return !slurm_error("Unrecognized option: %s", invocation->arguments[takes_list]);
    return invocation->n_arguments == 0 || task_query_add_ids(query, invocation->arguments[0]);
}

static json_t *recently(void) {
    return json_integer(time(NULL) - MIN_JOB_AGE_SECONDS);
}

/* One job that was asked for by its id is an error once it is forgotten, whatever the filters. */
static bool check_known(const struct task_query *query, const struct invocation *invocation) {
    if (query->n_ids_given != 1)
        return true;
    AUTO_QUERY struct task_query any = task_query_new(invocation);
    any.operation = LOAD_JOBS;
    (void)task_query_add_ids(&any, show_json(json_object_iter_value(json_object_iter(query->ids))));
    task_query_set(&any, "since", recently());
    AUTO_JSON json_t *rows = task_query_all(&any);
    if (rows && json_array_size(rows) == 0)
        (void)fputs(LOAD_JOBS " error: Invalid job id specified\n", stderr);
    return json_array_size(rows) > 0;
}

static void turn_into_steps(struct layout *layout, json_t *rows) {
    static const struct field step_id = {"StepID", 'i', "STEPID", TASK_ID};
    for (size_t i = 0; i < layout->n_columns; i++)
        if (layout->columns[i].field->letter == step_id.letter)
            layout->columns[i].field = &step_id;
    for (size_t i = json_array_size(rows); i-- > 0;)
        if (!row_turn_into_step(json_array_get(rows, i)))
            (void)json_array_remove(rows, i);
}

static int list_jobs(const struct invocation *invocation) {
    const bool shows_start = option_given(invocation, "start");
    const bool shows_steps = option_given(invocation, "steps");
    const struct listing_formats formats = {squeue_fields, "job", default_format(invocation),
                                            shows_start ? "S" : "P,t,-Q"};
    AUTO_LAYOUT struct layout layout = {0};
    AUTO_LAYOUT struct layout order = {0};
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    query.operation = LOAD_JOBS;
    if (!listing_read_formats(invocation, &formats, &layout, &order) ||
        !task_query_take_options(&query, invocation) || !take_ids(&query, invocation))
        return EXIT_FAILURE;
    if (shows_steps)
        query.states = STATES_UNFINISHED & ~STATE_BIT(SLURM_PENDING);
    else if (!task_query_has(&query, BY_STATE))
        query.states = shows_start ? STATE_BIT(SLURM_PENDING) : STATES_UNFINISHED;
    if (query.states & ~STATES_UNFINISHED)
        task_query_set(&query, "since", recently());
    task_query_set(&query, "unfold", json_boolean(option_given(invocation, "array")));
    task_query_need(&query, shows_steps ? STEP_MEMBERS : "");
    task_query_need_columns(&query, &layout);
    task_query_need_columns(&query, &order);
    AUTO_JSON json_t *rows = task_query_all(&query);
    if (!rows || (json_array_size(rows) == 0 && !check_known(&query, invocation)))
        return EXIT_FAILURE;
    if (shows_steps)
        turn_into_steps(&layout, rows);
    layout_sort(&order, rows);
    listing_print(invocation, &layout, rows);
    return EXIT_SUCCESS;
}

static int run_squeue(const struct invocation *invocation) {
    return listing_repeat(invocation, list_jobs);
}

static const struct slurm_option options[] = {
    {{"account", 'A', "LIST", "Only jobs with these accounts"}, "ACCOUNT", BY_LABEL("account")},
    {{"array", 'r', NULL, "A line for each task of an array"}, .variable = "ARRAY"},
    {{"format", 'o', "FORMAT", "Columns by letter, as in '%.18i %j'"}, .variable = "FORMAT"},
    {{"Format", 'O', "FORMAT", "Columns by name, as in JobID:18,Name"}, .variable = "FORMAT2"},
    {.option = {"iterate", 'i', "SECONDS", "List again and again"}},
    {{"jobs", 'j', "[LIST]", "Only these jobs or tasks, as in 7,8_3"}, .detail = BY_ID},
    {.option = {"long", 'l', NULL, "More columns"}},
    {.option = {"me", 0, NULL, "Only your jobs"}},
    {{"name", 'n', "LIST", "Only jobs with these names"}, "NAMES", BY_NAME},
    {.option = {"noconvert", 0, NULL, "Keep sizes in megabytes"}},
    {{"nodelist", 'w', "LIST", "Only jobs on these nodes"}, .detail = BY_NODE},
    {.option = {"noheader", 'h', NULL, "Leave out the titles"}},
    {{"partition", 'p', "LIST", "Only jobs in these queues"}, "PARTITION", BY_PARTITION},
    {{"qos", 'q', "LIST", "Only jobs that named such a QOS"}, "QOS", BY_LABEL("qos")},
    {{"reservation", 'R', "NAME", "Only jobs that named it"}, .detail = BY_LABEL("reservation")},
    {{"sort", 'S', "FIELDS", "The order, as in P,-t"}, .variable = "SORT"},
    {.option = {"start", 0, NULL, "Pending jobs, with their start times"}},
    {{"states", 't', "LIST", "Only jobs in these states, or all"}, "STATES", BY_STATE},
    {{"steps", 's', "[LIST]", "The scripts of running jobs"}, .detail = BY_ID},
    {{"user", 'u', "LIST", "Only these users' jobs"}, "USERS", BY_USER},
    /* Other spellings. */
    {{"accounts", 0, "LIST", NULL}, .detail = BY_LABEL("account")},
    {{"names", 0, "LIST", NULL}, .detail = BY_NAME},
    {{"nodes", 0, "LIST", NULL}, .detail = BY_NODE},
    {{"partitions", 0, "LIST", NULL}, .detail = BY_PARTITION},
    {{"users", 0, "LIST", NULL}, .detail = BY_USER},
    {.option = {"clusters", 'M', "LIST", NULL}},
    /* With one cluster and nothing hidden, these change nothing. */
    {.option = {"all", 'a', NULL, NULL}},
    {.option = {"array-unique", 0, NULL, NULL}},
    {.option = {"federation", 0, NULL, NULL}},
    {.option = {"hide", 0, NULL, NULL}},
    {.option = {"local", 0, NULL, NULL}},
    {.option = {"only-job-state", 0, NULL, NULL}},
    {.option = {"priority", 'P', NULL, NULL}},
    {.option = {"sibling", 0, NULL, NULL}},
    {.option = {"verbose", 'v', NULL, NULL}},
    {{0}, NULL, NULL},
};

const struct slurm_command command_squeue = {
    .name = "squeue",
    .summary = "List the jobs that wait or run",
    .variable_prefix = "SQUEUE_",
    .options = {options},
    .run = run_squeue,
};
