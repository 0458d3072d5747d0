/* scontrol show job, and show step. */
#include "cli/slurm/report/scontrol.h"

#include <time.h>

#define NONE .absent = "(null)"
#define UNKNOWN_TIME .absent = "Unknown"

static struct cell read_array_job(const json_t *row, const struct field *field) {
    return read_index(row, field).text ? read_member(row, field) : cell_text(NULL);
}

static struct cell read_owner(const json_t *row, UNUSED const struct field *field) {
    return cell_text(scratch_format("%s(%s)", show_member(row, "user"), show_member(row, "uid")));
}

static struct cell read_owner_group(const json_t *row, const struct field *field) {
    return cell_text(
        scratch_format("%s(%s)", read_group(row, field).text, show_member(row, "gid")));
}

/* With a key, for a job that asked for memory by the CPU; without, for the others. */
static struct cell read_asked_memory(const json_t *row, const struct field *field) {
    return !row_label(row, "mem-per-cpu") == !field->key ? read_min_memory(row, field)
                                                         : cell_text(NULL);
}

static struct cell read_input(const json_t *row, UNUSED const struct field *field) {
    return cell_text(member_is_true(row, "attached") ? NULL : "/dev/null");
}

static const struct field *const job_lines[] = {
    RECORD_LINE({"JobId", TASK_PLAIN_ID},
                {"ArrayJobId", FROM_KEY(read_array_job, "job", ID_MEMBERS)},
                {"ArrayTaskId", TASK_INDEX}, {"ArrayTaskThrottle", TASK_MEMBER("at_once")},
                {"JobName", TASK_TEXT("name")}),
    RECORD_LINE({"UserId", FROM(read_owner, "user,uid")},
                {"GroupId", FROM(read_owner_group, "gid")}, {"MCS_label", ALWAYS("N/A")}),
    RECORD_LINE({"Priority", TASK_PRIORITY}, {"Nice", TASK_NICE},
                {"Account", TASK_LABEL("account"), NONE},
                {"QOS", TASK_LABEL("qos"), .absent = "normal"}, {"WCKey", TASK_LABEL("wckey")}),
    RECORD_LINE({"JobState", TASK_STATE}, {"Reason", TASK_REASON},
                {"Dependency", TASK_DEPENDENCY, NONE}),
    RECORD_LINE({"Requeue", TASK_REQUEUE}, {"Restarts", TASK_MEMBER("restarts")},
                {"BatchFlag", TASK_BATCH}, {"Reboot", ALWAYS("0")}, {"ExitCode", TASK_EXIT_CODE}),
    RECORD_LINE({"RunTime", TASK_RUN_TIME}, {"TimeLimit", TASK_TIME_LIMIT},
                {"TimeMin", ALWAYS("N/A")}),
    RECORD_LINE({"SubmitTime", TASK_MOMENT("submitted")}, {"EligibleTime", TASK_ELIGIBLE}),
    RECORD_LINE({"StartTime", TASK_START, UNKNOWN_TIME}, {"EndTime", TASK_END, UNKNOWN_TIME},
                {"Deadline", ALWAYS("N/A")}),
    RECORD_LINE({"Partition", TASK_MEMBER("queue")}),
    RECORD_LINE({"ReqNodeList", NONE}, {"ExcNodeList", NONE}),
    RECORD_LINE({"NodeList", TASK_MEMBER("node"), .absent = ""}),
    RECORD_LINE({"BatchHost", TASK_MEMBER("node")}),
    RECORD_LINE({"NumNodes", ALWAYS("1")}, {"NumCPUs", TASK_CPUS},
                {"NumTasks", TASK_LABEL("ntasks"), .absent = "1"},
                {"CPUs/Task", TASK_LABEL("cpus-per-task"), .absent = "1"}),
    RECORD_LINE({"TRES", TASK_TRES}),
    RECORD_LINE({"MinCPUsNode", TASK_CPUS},
                {"MinMemoryNode", FROM(read_asked_memory, "resources,labels")},
                {"MinMemoryCPU", FROM_KEY(read_asked_memory, "by CPU", "resources,labels")},
                {"MinTmpDiskNode", ALWAYS("0")}),
    RECORD_LINE({"Features", TASK_LABEL("constraint"), NONE},
                {"Reservation", TASK_LABEL("reservation")}),
    RECORD_LINE({"OverSubscribe", TASK_OVERSUBSCRIBE}, {"Contiguous", ALWAYS("0")},
                {"Licenses", NONE}, {"Network", NONE}),
    RECORD_LINE({"Command", TASK_COMMAND, NONE}),
    RECORD_LINE({"WorkDir", TASK_TEXT("directory"), NONE}),
    RECORD_LINE({"Comment", TASK_LABEL("comment")}),
    RECORD_LINE({"StdErr", TASK_TEXT("error")}),
    RECORD_LINE({"StdIn", FROM(read_input, "attached")}),
    RECORD_LINE({"StdOut", TASK_TEXT("output")}),
    RECORD_LINE({"TresPerNode", TASK_GRES}),
    NULL,
};

static const struct field *const step_lines[] = {
    RECORD_LINE({"StepId", TASK_ID}, {"UserId", TASK_MEMBER("uid")},
                {"StartTime", TASK_MOMENT("started")}, {"TimeLimit", TASK_TIME_LIMIT}),
    RECORD_LINE({"State", TASK_STATE}, {"Partition", TASK_MEMBER("queue")},
                {"NodeList", TASK_MEMBER("node")}),
    RECORD_LINE({"Nodes", ALWAYS("1")}, {"CPUs", TASK_CPUS}, {"Tasks", ALWAYS("1")},
                {"Name", TASK_TEXT("name")}, {"Network", NONE}),
    RECORD_LINE({"TRES", TASK_TRES}),
    NULL,
};

/* False after saying why. */
static bool prepare_query(struct task_query *query, const struct field *const *lines,
                          const char *ids) {
    query->operation = LOAD_JOBS;
    for (; *lines; lines++)
        for (const struct field *field = *lines; field->name; field++)
            task_query_need(query, or_else(field->members, ""));
    return !ids || task_query_add_ids(query, ids);
}

int control_show_job(const struct invocation *invocation, char *const *words) {
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    if (!prepare_query(&query, job_lines, words[0]))
        return EXIT_FAILURE;
    task_query_set(&query, "since", json_integer(time(NULL) - MIN_JOB_AGE_SECONDS));
    size_t count = 0;
    for (json_t *rows; (rows = task_query_next(&query)); json_decref(rows))
        for (size_t i = 0; i < json_array_size(rows); i++, count++)
            record_print(invocation, job_lines, json_array_get(rows, i));
    if (query.has_failed || count > 0)
        return query.has_failed ? EXIT_FAILURE : EXIT_SUCCESS;
    if (words[0])
        (void)fputs(LOAD_JOBS " error: Invalid job id specified\n", stderr);
    else
        print_line("No jobs in the system");
    return words[0] ? EXIT_FAILURE : EXIT_SUCCESS;
}

static bool is_step_named(const struct task_query *query, const json_t *row) {
    return !task_query_has(query, BY_ID) || json_member(query->steps, "") ||
           json_member(query->steps, show_member(row, "step"));
}

int control_show_step(const struct invocation *invocation, char *const *words) {
    AUTO_QUERY struct task_query query = task_query_new(invocation);
    if (!prepare_query(&query, step_lines, words[0]))
        return EXIT_FAILURE;
    query.states = STATES_UNFINISHED & ~STATE_BIT(SLURM_PENDING);
    task_query_need(&query, STEP_MEMBERS);
    AUTO_JSON json_t *rows = task_query_all(&query);
    if (!rows)
        return EXIT_FAILURE;
    bool has_shown = false;
    size_t i;
    json_t *row;
    json_array_foreach (rows, i, row) {
        if (row_turn_into_step(row) && is_step_named(&query, row)) {
            record_print(invocation, step_lines, row);
            has_shown = true;
        }
    }
    if (has_shown)
        return EXIT_SUCCESS;
    if (words[0])
        print_line("Job step %s not found", words[0]);
    else
        print_line("No job steps in the system");
    return words[0] ? EXIT_FAILURE : EXIT_SUCCESS;
}
