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

static struct cell read_pending_time(const json_t *row, UNUSED const struct field *field) {
    return cell_number(row_waited_seconds(row));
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
    {"AccrueTime", 0, "ACCRUE_TIME", TASK_ELIGIBLE},
    {"admin_comment", 0, "ADMIN_COMMENT", ALWAYS("")},
    {"AllocNodes", 0, "ALLOC_NODES", ALWAYS("")},
    {"AllocSID", 0, "ALLOC_SID", ALWAYS("")},
    {"ArrayJobID", 'F', "ARRAY_JOB_ID", TASK_MEMBER("job")},
    {"ArrayTaskID", 'K', "ARRAY_TASK_ID", TASK_INDEX, NOT_AVAILABLE},
    {"AssocID", 0, "ASSOC_ID", ALWAYS("")},
    {"BatchFlag", 0, "BATCH_FLAG", TASK_BATCH},
    {"BatchHost", 'B', "EXEC_HOST", TASK_MEMBER("node"), .absent = "n/a"},
    {"BoardsPerNode", 0, "BOARDS_PER_NODE", ALWAYS("")},
    {"BurstBuffer", 0, "BURST_BUFFER", ALWAYS("")},
    {"BurstBufferState", 0, "BURST_BUFFER_STATE", ALWAYS("")},
    {"Cluster", 0, "CLUSTER", ALWAYS(SLURM_CLUSTER)},
    {"ClusterFeature", 0, "CLUSTER_FEATURES", ALWAYS("")},
    {"Command", 'o', "COMMAND", TASK_COMMAND, NONE},
    {"Comment", 'k', "COMMENT", TASK_LABEL("comment"), NONE},
    {"Container", 0, "CONTAINER", ALWAYS("")},
    {"Contiguous", 'O', "CONTIGUOUS", ALWAYS("0")},
    {"Cores", 'I', "CORES_PER_SOCKET", ALWAYS("*")},
    {"CoreSpec", 'X', "CORE_SPEC", NOT_AVAILABLE},
    {"CPUFreq", 0, "CPU_FREQ", ALWAYS("")},
    {"cpus-per-task", 0, "CPUS_PER_TASK", TASK_LABEL("cpus-per-task"), .absent = "1"},
    {"cpus-per-tres", 0, "CPUS_PER_TRES", ALWAYS("")},
    {"Deadline", 0, "DEADLINE", NOT_AVAILABLE},
    {"DelayBoot", 0, "DELAY_BOOT", ALWAYS("")},
    {"Dependency", 'E', "DEPENDENCY", TASK_DEPENDENCY, NONE},
    {"DerivedEC", 0, "DERIVED_EC", ALWAYS("")},
    {"EligibleTime", 0, "ELIGIBLE_TIME", TASK_ELIGIBLE},
    {"EndTime", 'e', "END_TIME", TASK_END, NOT_AVAILABLE},
    {"ExcNodes", 'x', "EXC_NODES", ALWAYS("")},
    {"exit_code", 0, "EXIT_CODE", TASK_EXIT_CODE},
    {"Feature", 'f', "FEATURES", TASK_LABEL("constraint"), NONE},
    {"Gres", 0, "TRES_PER_NODE", TASK_GRES, NOT_AVAILABLE},
    {"GroupID", 'G', "GROUP", TASK_MEMBER("gid")},
    {"GroupName", 'g', "GROUP", TASK_GROUP},
    {"HetJobID", 0, "HET_JOB_ID", ALWAYS("")},
    {"HetJobIDSet", 0, "HET_JOB_ID_SET", ALWAYS("")},
    {"HetJobOffset", 0, "HET_JOB_OFFSET", ALWAYS("")},
    {"JobArrayID", 'i', "JOBID", TASK_ID},
    {"JobID", 'A', "JOBID", TASK_PLAIN_ID},
    {"LastSchedEval", 0, "LAST_SCHED_EVAL", ALWAYS("")},
    {"Licenses", 'W', "LICENSES", NONE},
    {"MaxCPUs", 0, "MAX_CPUS", TASK_CPUS},
    {"MaxNodes", 0, "MAX_NODES", ALWAYS("1")},
    {"MCSLabel", 0, "MCSLABEL", ALWAYS("")},
    {"mem-per-tres", 0, "MEM_PER_TRES", ALWAYS("")},
    {"MinCpus", 'c', "MIN_CPUS", TASK_CPUS},
    {"MinMemory", 'm', "MIN_MEMORY", TASK_MIN_MEMORY},
    {"MinTime", 0, "TIME_MIN", ALWAYS("")},
    {"MinTmpDisk", 'd', "MIN_TMP_DISK", ALWAYS("0")},
    {"Name", 'j', "NAME", TASK_TEXT("name")},
    {"Network", 0, "NETWORK", ALWAYS("")},
    {"Nice", 'y', "NICE", TASK_NICE},
    {"NodeList", 'N', "NODELIST", TASK_MEMBER("node")},
    {"Nodes", 0, "NODELIST", TASK_MEMBER("node")},
    {"NTPerBoard", 0, "NTASKS_PER_BOARD", ALWAYS("")},
    {"NTPerCore", 0, "NTASKS_PER_CORE", ALWAYS("")},
    {"NTPerNode", 0, "NTASKS_PER_NODE", TASK_LABEL("ntasks")},
    {"NTPerSocket", 0, "NTASKS_PER_SOCKET", ALWAYS("")},
    {"NumCPUs", 'C', "CPUS", TASK_CPUS},
    {"NumNodes", 'D', "NODES", ALWAYS("1")},
    {"NumTasks", 0, "TASKS", TASK_LABEL("ntasks"), .absent = "1"},
    {"Origin", 0, "ORIGIN", ALWAYS("")},
    {"OriginRaw", 0, "ORIGIN_RAW", ALWAYS("")},
    {"OverSubscribe", 'h', "OVER_SUBSCRIBE", TASK_OVERSUBSCRIBE},
    {"Partition", 'P', "PARTITION", TASK_MEMBER("queue")},
    {"PendingTime", 0, "PENDING_TIME", FROM(read_pending_time, WAITED_MEMBERS)},
    {"PreemptTime", 0, "PREEMPT_TIME", ALWAYS("")},
    {"Prefer", 0, "PREFER", ALWAYS("")},
    {"Priority", 'p', "PRIORITY", FROM(read_priority_fraction, "priority,state")},
    {"PriorityLong", 'Q', "PRIORITY", TASK_PRIORITY},
    {"Profile", 0, "PROFILE", ALWAYS("")},
    {"QOS", 'q', "QOS", TASK_LABEL("qos"), .absent = "normal"},
    {"Reason", 'r', "REASON", TASK_REASON},
    {"ReasonList", 'R', "NODELIST(REASON)", FROM(read_place, "node," STATE_MEMBERS)},
    {"Reboot", 0, "REBOOT", ALWAYS("0")},
    {"ReqNodes", 'n', "REQ_NODES", ALWAYS("")},
    {"ReqSwitch", 0, "REQ_SWITCH", ALWAYS("")},
    {"Requeue", 0, "REQUEUE", TASK_REQUEUE},
    {"Reservation", 'v', "RESERVATION", TASK_LABEL("reservation"), NONE},
    {"ResizeTime", 0, "RESIZE_TIME", ALWAYS("")},
    {"RestartCnt", 0, "RESTART_COUNT", TASK_MEMBER("restarts")},
    {"ResvPort", 0, "RESERVED_PORTS", ALWAYS("")},
    {"SchedNodes", 'Y', "SCHEDNODES", NONE},
    {"SCT", 'z', "S:C:T", ALWAYS("*:*:*")},
    {"SelectJobInfo", 's', "SELECT_JOBINFO", ALWAYS("")},
    {"SiblingsActive", 0, "ACTIVE_SIBLINGS", ALWAYS("")},
    {"SiblingsActiveRaw", 0, "ACTIVE_SIBLINGS_RAW", ALWAYS("")},
    {"SiblingsViable", 0, "VIABLE_SIBLINGS", ALWAYS("")},
    {"SiblingsViableRaw", 0, "VIABLE_SIBLINGS_RAW", ALWAYS("")},
    {"Sockets", 'H', "SOCKETS_PER_NODE", ALWAYS("*")},
    {"SPerBoard", 0, "SOCKETS_PER_BOARD", ALWAYS("")},
    {"StartTime", 'S', "START_TIME", TASK_START, NOT_AVAILABLE},
    {"State", 'T', "STATE", TASK_STATE},
    {"StateCompact", 't', "ST", FROM(read_state_code, STATE_MEMBERS)},
    {"STDERR", 0, "STDERR", TASK_TEXT("error"), NOT_AVAILABLE},
    {"STDIN", 0, "STDIN", ALWAYS("/dev/null")},
    {"STDOUT", 0, "STDOUT", TASK_TEXT("output"), NOT_AVAILABLE},
    {"StepID", 0, "STEPID", TASK_ID},
    {"StepName", 0, "NAME", TASK_TEXT("name")},
    {"StepState", 0, "STATE", TASK_STATE},
    {"SubmitTime", 'V', "SUBMIT_TIME", TASK_MOMENT("submitted")},
    {"system_comment", 0, "SYSTEM_COMMENT", ALWAYS("")},
    {"Threads", 'J', "THREADS_PER_CORE", ALWAYS("*")},
    {"TimeLeft", 'L', "TIME_LEFT", FROM_KEY(read_limit, "left", "time_limit," ELAPSED_MEMBERS)},
    {"TimeLimit", 'l', "TIME_LIMIT", FROM(read_limit, "time_limit")},
    {"TimeUsed", 'M', "TIME", FROM(read_used, ELAPSED_MEMBERS)},
    {"tres", 0, "TRES_ALLOC", TASK_TRES},
    {"tres-alloc", 0, "TRES_ALLOC", TASK_TRES},
    {"tres-bind", 0, "TRES_BIND", ALWAYS("")},
    {"tres-freq", 0, "TRES_FREQ", ALWAYS("")},
    {"tres-per-job", 0, "TRES_PER_JOB", NOT_AVAILABLE},
    {"tres-per-node", 'b', "TRES_PER_NODE", TASK_GRES, NOT_AVAILABLE},
    {"tres-per-socket", 0, "TRES_PER_SOCKET", ALWAYS("")},
    {"tres-per-step", 0, "TRES_PER_STEP", ALWAYS("")},
    {"tres-per-task", 0, "TRES_PER_TASK", NOT_AVAILABLE},
    {"UserID", 'U', "UID", TASK_MEMBER("uid")},
    {"UserName", 'u', "USER", TASK_MEMBER("user")},
    {"Wait4Switch", 0, "WAIT4SWITCH", ALWAYS("")},
    {"WCKey", 'w', "WCKEY", TASK_LABEL("wckey"), NONE},
    {"WorkDir", 'Z', "WORK_DIR", TASK_TEXT("directory"), NONE},
    {0},
};
