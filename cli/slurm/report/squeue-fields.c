#include "cli/slurm/report/tables.h"
#include "cli/slurm/report/task-fields.h"

#define NONE .absent = "(null)"
#define NOT_AVAILABLE .absent = "N/A"

static struct cell read_state_code(const json_t *row, UNUSED const struct field *field) {
    return cell_text(slurm_state_code(row_state(row)));
}

static struct cell read_place(const json_t *row, UNUSED const struct field *field) {
    const unsigned with_reason = STATE_BIT(SLURM_PENDING) | STATE_BIT(SLURM_FAILED) |
                                 STATE_BIT(SLURM_TIMEOUT) | STATE_BIT(SLURM_OUT_OF_MEMORY);
    return cell_text(with_reason & STATE_BIT(row_state(row))
                         ? scratch_format("(%s)", row_reason(row))
                         : member_text(row, "node"));
}

static struct cell read_used(const json_t *row, UNUSED const struct field *field) {
    return cell_duration(row_elapsed_seconds(row));
}

/* With a key, what is left of it. */
static struct cell read_limit(const json_t *row, const struct field *field) {
    const int64_t used = field->key ? row_elapsed_seconds(row) : 0;
    return json_member(row, "time_limit")
               ? cell_duration(MAX(member_integer(row, "time_limit") - used, 0))
               : (struct cell){.text = "UNLIMITED", .rank = __builtin_inf()};
}

static struct cell read_priority_fraction(const json_t *row, const struct field *field) {
    struct cell cell = read_priority(row, field);
    cell.text = scratch_format("%.14f", cell.rank / UINT32_MAX);
    return cell;
}

const struct field squeue_fields[] = {
    {"Account", 'a', "ACCOUNT", TASK_LABEL("account"), NONE},
    {"ArrayJobID", 'F', "ARRAY_JOB_ID", TASK_MEMBER("job")},
    {"ArrayTaskID", 'K', "ARRAY_TASK_ID", TASK_INDEX, NOT_AVAILABLE},
    {"BatchFlag", 0, "BATCH_FLAG", TASK_BATCH},
    {"BatchHost", 'B', "EXEC_HOST", TASK_MEMBER("node"), .absent = "n/a"},
    {"Cluster", 0, "CLUSTER", ALWAYS(SLURM_CLUSTER)},
    {"Command", 'o', "COMMAND", TASK_COMMAND, NONE},
    {"Comment", 'k', "COMMENT", TASK_LABEL("comment"), NONE},
    {"Contiguous", 'O', "CONTIGUOUS", ALWAYS("0")},
    {"Cores", 'I', "CORES_PER_SOCKET", ALWAYS("*")},
    {"CoreSpec", 'X', "CORE_SPEC", NOT_AVAILABLE},
    {"cpus-per-task", 0, "CPUS_PER_TASK", TASK_LABEL("cpus-per-task"), .absent = "1"},
    {"Deadline", 0, "DEADLINE", NOT_AVAILABLE},
    {"Dependency", 'E', "DEPENDENCY", TASK_DEPENDENCY, NONE},
    {"EligibleTime", 0, "ELIGIBLE_TIME", TASK_ELIGIBLE},
    {"EndTime", 'e', "END_TIME", TASK_END, NOT_AVAILABLE},
    {"ExcNodes", 'x', "EXC_NODES", ALWAYS("")},
    {"exit_code", 0, "EXIT_CODE", TASK_EXIT_CODE},
    {"Feature", 'f', "FEATURES", TASK_LABEL("constraint"), NONE},
    {"Gres", 0, "TRES_PER_NODE", TASK_GRES, NOT_AVAILABLE},
    {"GroupID", 'G', "GROUP", TASK_MEMBER("gid")},
    {"GroupName", 'g', "GROUP", TASK_GROUP},
    {"JobArrayID", 'i', "JOBID", TASK_ID},
    {"JobID", 'A', "JOBID", TASK_PLAIN_ID},
    {"Licenses", 'W', "LICENSES", NONE},
    {"MaxCPUs", 0, "MAX_CPUS", TASK_CPUS},
    {"MaxNodes", 0, "MAX_NODES", ALWAYS("1")},
    {"MinCpus", 'c', "MIN_CPUS", TASK_CPUS},
    {"MinMemory", 'm', "MIN_MEMORY", TASK_MIN_MEMORY},
    {"MinTmpDisk", 'd', "MIN_TMP_DISK", ALWAYS("0")},
    {"Name", 'j', "NAME", TASK_TEXT("name")},
    {"Nice", 'y', "NICE", TASK_NICE},
    {"NodeList", 'N', "NODELIST", TASK_MEMBER("node")},
    {"Nodes", 0, "NODELIST", TASK_MEMBER("node")},
    {"NumCPUs", 'C', "CPUS", TASK_CPUS},
    {"NumNodes", 'D', "NODES", ALWAYS("1")},
    {"NumTasks", 0, "TASKS", TASK_LABEL("ntasks"), .absent = "1"},
    {"OverSubscribe", 'h', "OVER_SUBSCRIBE", TASK_OVERSUBSCRIBE},
    {"Partition", 'P', "PARTITION", TASK_MEMBER("queue")},
    {"Priority", 'p', "PRIORITY", FROM(read_priority_fraction, "priority,state")},
    {"PriorityLong", 'Q', "PRIORITY", TASK_PRIORITY},
    {"QOS", 'q', "QOS", TASK_LABEL("qos"), .absent = "normal"},
    {"Reason", 'r', "REASON", TASK_REASON},
    {"ReasonList", 'R', "NODELIST(REASON)", FROM(read_place, "node," STATE_MEMBERS)},
    {"ReqNodes", 'n', "REQ_NODES", ALWAYS("")},
    {"Requeue", 0, "REQUEUE", TASK_REQUEUE},
    {"Reservation", 'v', "RESERVATION", TASK_LABEL("reservation"), NONE},
    {"RestartCnt", 0, "RESTART_COUNT", TASK_MEMBER("restarts")},
    {"SchedNodes", 'Y', "SCHEDNODES", NONE},
    {"SCT", 'z', "S:C:T", ALWAYS("*:*:*")},
    {"Sockets", 'H', "SOCKETS_PER_NODE", ALWAYS("*")},
    {"StartTime", 'S', "START_TIME", TASK_START, NOT_AVAILABLE},
    {"State", 'T', "STATE", TASK_STATE},
    {"StateCompact", 't', "ST", FROM(read_state_code, STATE_MEMBERS)},
    {"STDERR", 0, "STDERR", TASK_TEXT("error"), NOT_AVAILABLE},
    {"STDIN", 0, "STDIN", ALWAYS("/dev/null")},
    {"STDOUT", 0, "STDOUT", TASK_TEXT("output"), NOT_AVAILABLE},
    {"StepID", 0, "STEPID", TASK_ID},
    {"SubmitTime", 'V', "SUBMIT_TIME", TASK_MOMENT("submitted")},
    {"Threads", 'J', "THREADS_PER_CORE", ALWAYS("*")},
    {"TimeLeft", 'L', "TIME_LEFT", FROM_KEY(read_limit, "left", "time_limit," ELAPSED_MEMBERS)},
    {"TimeLimit", 'l', "TIME_LIMIT", FROM(read_limit, "time_limit")},
    {"TimeUsed", 'M', "TIME", FROM(read_used, ELAPSED_MEMBERS)},
    {"tres", 0, "TRES_ALLOC", TASK_TRES},
    {"tres-alloc", 0, "TRES_ALLOC", TASK_TRES},
    {"tres-per-job", 0, "TRES_PER_JOB", NOT_AVAILABLE},
    {"tres-per-node", 'b', "TRES_PER_NODE", TASK_GRES, NOT_AVAILABLE},
    {"tres-per-task", 0, "TRES_PER_TASK", NOT_AVAILABLE},
    {"UserID", 'U', "UID", TASK_MEMBER("uid")},
    {"UserName", 'u', "USER", TASK_MEMBER("user")},
    {"WCKey", 'w', "WCKEY", TASK_LABEL("wckey"), NONE},
    {"WorkDir", 'Z', "WORK_DIR", TASK_TEXT("directory"), NONE},
    {0},
};
