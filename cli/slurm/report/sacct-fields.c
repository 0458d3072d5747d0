#include "cli/slurm/report/tables.h"
#include "cli/slurm/report/task-fields.h"

/* Accounting has some figures only for a job, and others only for its steps. */
static bool is_step(const json_t *row) {
    return json_member(row, "step");
}

#define FOR_JOBS(function)                                                                         \
    static struct cell function##_of_job(const json_t *row, const struct field *field) {           \
        return is_step(row) ? cell_text("") : function(row, field);                                \
    }

FOR_JOBS(read_member)
FOR_JOBS(read_users_member)
FOR_JOBS(read_label)
FOR_JOBS(read_group)
FOR_JOBS(read_memory)
FOR_JOBS(read_priority)
FOR_JOBS(read_reason)
FOR_JOBS(read_time_limit)

/* A job that was stopped has the reason in its state, and its step has the signal. */
static bool was_stopped(const json_t *row) {
    const enum slurm_state state = row_state(row);
    return state == SLURM_CANCELLED || state == SLURM_TIMEOUT || state == SLURM_PREEMPTED ||
           state == SLURM_NODE_FAIL || state == SLURM_REQUEUED;
}

static struct cell read_account_state(const json_t *row, UNUSED const struct field *field) {
    enum slurm_state state = row_state(row);
    if (state == SLURM_COMPLETING)
        state = SLURM_RUNNING;
    else if (is_step(row) && state != SLURM_OUT_OF_MEMORY &&
             (was_stopped(row) || json_member(row, "signal")))
        state = SLURM_CANCELLED;
    return cell_text(slurm_state_name(state));
}

static struct cell read_account_exit(const json_t *row, const struct field *field) {
    return !is_step(row) && was_stopped(row) ? cell_text("0:0") : read_exit_code(row, field);
}

static struct cell read_elapsed_raw(const json_t *row, UNUSED const struct field *field) {
    return cell_number(row_elapsed_seconds(row));
}

/* With a key, in seconds. */
static struct cell read_booked_time(const json_t *row, const struct field *field) {
    const int64_t seconds = row_elapsed_seconds(row) * whole_cpus(json_member(row, "resources"));
    return field->key ? cell_number(seconds) : cell_clock(seconds);
}

static struct cell read_clock_member(const json_t *row, const struct field *field) {
    return cell_clock(member_integer(row, field->key));
}

static struct cell read_cpu_time(const json_t *row, UNUSED const struct field *field) {
    return cell_cpu_time(member_number(row, "cpu_seconds"));
}

static struct cell read_step_cpu_time(const json_t *row, const struct field *field) {
    return is_step(row) && json_member(row, field->key) ? read_clock_member(row, field)
                                                        : cell_text(NULL);
}

static struct cell read_limit_minutes(const json_t *row, UNUSED const struct field *field) {
    if (is_step(row) || !json_member(row, "time_limit"))
        return cell_text(is_step(row) ? "" : "UNLIMITED");
    return cell_number((member_integer(row, "time_limit") + 59) / 60);
}

static struct cell read_waited(const json_t *row, UNUSED const struct field *field) {
    return is_step(row) ? cell_text(NULL) : cell_clock(row_waited_seconds(row));
}

/* With a key, in seconds. */
static struct cell read_waited_cpu_time(const json_t *row, const struct field *field) {
    const int64_t seconds = row_waited_seconds(row) * whole_cpus(json_member(row, "resources"));
    if (is_step(row))
        return cell_text(NULL);
    return field->key ? cell_number(seconds) : cell_clock(seconds);
}

static struct cell read_step_size(const json_t *row, const struct field *field) {
    return is_step(row) && json_member(row, field->key)
               ? cell_size(member_number(row, field->key), 'K')
               : cell_text(NULL);
}

static struct cell read_step_rss(const json_t *row, UNUSED const struct field *field) {
    return is_step(row) && json_member(row, "ended") ? cell_size(row_peak_bytes(row), 'K')
                                                     : cell_text(NULL);
}

static struct cell read_step_node(const json_t *row, UNUSED const struct field *field) {
    return cell_text(is_step(row) && json_member(row, "ended") ? member_text(row, "node") : NULL);
}

static struct cell read_step_text(const json_t *row, const struct field *field) {
    return cell_text(is_step(row) ? field->key : NULL);
}

static struct cell read_billed_tres(const json_t *row, const struct field *field) {
    return cell_text(is_step(row) ? NULL
                                  : scratch_format("billing=%s,%s", read_cpus(row, field).text,
                                                   read_tres(row, field).text));
}

static struct cell read_allocated_tres(const json_t *row, const struct field *field) {
    if (!json_member(row, "started"))
        return cell_text(NULL);
    return is_step(row) ? read_tres(row, field) : read_billed_tres(row, field);
}

#define JOB_MEMBER(name) FROM_KEY(read_member_of_job, name, name)
#define JOB_LABEL(name) FROM_KEY(read_label_of_job, name, "labels")
#define STEP_SIZE(name) FROM_KEY(read_step_size, name, name)
#define STEP_RSS FROM(read_step_rss, "ended," PEAK_MEMBERS)
#define STEP_NODE FROM(read_step_node, "ended,node")
#define STEP_TEXT(text) FROM_KEY(read_step_text, text, "")
#define STEP_CPU FROM_KEY(read_step_cpu_time, "cpu_seconds", "cpu_seconds")
#define BOOKED_MEMBERS "resources," ELAPSED_MEMBERS
#define UNKNOWN_TIME .absent = "Unknown"
#define NOT_MEASURED ALWAYS("")

/* An abbreviation stands for the first that it fits. */
const struct field sacct_fields[] = {
    {"Account", .width = 10, TASK_LABEL("account")},
    {"AdminComment", .width = 14, NOT_MEASURED},
    {"AllocCPUS", .width = 10, TASK_CPUS},
    {"AllocNodes", .width = 10, ALWAYS("1")},
    {"AllocTRES", .width = 10, FROM(read_allocated_tres, "resources,started")},
    {"AssocID", .width = 7, NOT_MEASURED},
    {"AveCPU", .width = 10, STEP_CPU},
    {"AveCPUFreq", .width = 10, NOT_MEASURED},
    {"AveDiskRead", .width = 14, STEP_SIZE("read_bytes")},
    {"AveDiskWrite", .width = 14, STEP_SIZE("written_bytes")},
    {"AvePages", .width = 10, NOT_MEASURED},
    {"AveRSS", .width = 10, STEP_RSS},
    {"AveVMSize", .width = 10, STEP_SIZE("peak_vmem")},
    {"BlockID", .width = 16, NOT_MEASURED},
    {"Cluster", .width = 10, ALWAYS(SLURM_CLUSTER)},
    {"Comment", .width = 14, JOB_LABEL("comment")},
    {"Constraints", .width = 19, JOB_LABEL("constraint")},
    {"ConsumedEnergy", .width = 14, NOT_MEASURED},
    {"ConsumedEnergyRaw", .width = 17, NOT_MEASURED},
    {"Container", .width = 19, NOT_MEASURED},
    {"CPUTime", .width = 10, FROM(read_booked_time, BOOKED_MEMBERS)},
    {"CPUTimeRAW", .width = 10, FROM_KEY(read_booked_time, "raw", BOOKED_MEMBERS)},
    {"DBIndex", .width = 10, NOT_MEASURED},
    {"DerivedExitCode", .width = 15, FROM_KEY(read_member_of_job, "", ""), .absent = "0:0"},
    {"Elapsed", .width = 10, TASK_RUN_TIME},
    {"ElapsedRaw", .width = 10, FROM(read_elapsed_raw, ELAPSED_MEMBERS)},
    {"Eligible", .width = 19, TASK_ELIGIBLE},
    {"End", .width = 19, TASK_MOMENT("ended"), UNKNOWN_TIME},
    {"ExitCode", .width = 8, FROM(read_account_exit, "exit_code,signal," STATE_MEMBERS)},
    {"Flags", .width = 19, NOT_MEASURED},
    {"GID", .width = 6, JOB_MEMBER("gid")},
    {"Group", .width = 9, FROM(read_group_of_job, "gid")},
    {"JobID", .width = -12, TASK_ID},
    {"JobIDRaw", .width = -12, TASK_PLAIN_ID},
    {"JobName", .width = 10, TASK_TEXT("name")},
    {"Layout", .width = 9, NOT_MEASURED},
    {"MaxDiskRead", .width = 12, STEP_SIZE("read_bytes")},
    {"MaxDiskReadNode", .width = 15, STEP_NODE},
    {"MaxDiskReadTask", .width = 15, STEP_TEXT("0")},
    {"MaxDiskWrite", .width = 12, STEP_SIZE("written_bytes")},
    {"MaxDiskWriteNode", .width = 16, STEP_NODE},
    {"MaxDiskWriteTask", .width = 16, STEP_TEXT("0")},
    {"MaxPages", .width = 8, NOT_MEASURED},
    {"MaxPagesNode", .width = 12, NOT_MEASURED},
    {"MaxPagesTask", .width = 14, NOT_MEASURED},
    {"MaxRSS", .width = 10, STEP_RSS},
    {"MaxRSSNode", .width = 10, STEP_NODE},
    {"MaxRSSTask", .width = 10, STEP_TEXT("0")},
    {"MaxVMSize", .width = 10, STEP_SIZE("peak_vmem")},
    {"MaxVMSizeNode", .width = 14, STEP_NODE},
    {"MaxVMSizeTask", .width = 14, STEP_TEXT("0")},
    {"McsLabel", .width = 12, NOT_MEASURED},
    {"MinCPU", .width = 10, STEP_CPU},
    {"MinCPUNode", .width = 10, STEP_NODE},
    {"MinCPUTask", .width = 10, STEP_TEXT("0")},
    {"NCPUS", .width = 10, TASK_CPUS},
    {"NNodes", .width = 8, ALWAYS("1")},
    {"NodeList", .width = 15, TASK_MEMBER("node"), .absent = "None assigned"},
    {"NTasks", .width = 8, STEP_TEXT("1")},
    {"Partition", .width = 10, JOB_MEMBER("queue")},
    {"Planned", .width = 10, FROM(read_waited, WAITED_MEMBERS)},
    {"Priority", .width = 10, FROM(read_priority_of_job, "priority,state")},
    {"QOS", .width = 10, JOB_LABEL("qos"), .absent = "normal"},
    {"QOSRAW", .width = 6, NOT_MEASURED},
    {"Reason", .width = 22, FROM(read_reason_of_job, STATE_MEMBERS)},
    {"ReqCPUS", .width = 8, TASK_CPUS},
    {"ReqCPUFreq", .width = 10, NOT_MEASURED},
    {"ReqCPUFreqGov", .width = 13, NOT_MEASURED},
    {"ReqCPUFreqMax", .width = 13, NOT_MEASURED},
    {"ReqCPUFreqMin", .width = 13, NOT_MEASURED},
    {"ReqMem", .width = 10, FROM(read_memory_of_job, "resources")},
    {"ReqNodes", .width = 8, ALWAYS("1")},
    {"ReqTRES", .width = 10, FROM(read_billed_tres, "resources")},
    {"Reservation", .width = 20, JOB_LABEL("reservation")},
    {"ReservationId", .width = 13, NOT_MEASURED},
    {"Reserved", .width = 10, FROM(read_waited, WAITED_MEMBERS)},
    {"Restarts", .width = 8, JOB_MEMBER("restarts")},
    {"ResvCPU", .width = 10, FROM(read_waited_cpu_time, "resources," WAITED_MEMBERS)},
    {"ResvCPURAW", .width = 10, FROM_KEY(read_waited_cpu_time, "raw", "resources," WAITED_MEMBERS)},
    {"Start", .width = 19, TASK_MOMENT("started"), UNKNOWN_TIME},
    {"State", .width = 10, FROM(read_account_state, "signal," STATE_MEMBERS)},
    {"StdErr", .width = 20, FROM_KEY(read_users_member_of_job, "error", "error")},
    {"StdOut", .width = 20, FROM_KEY(read_users_member_of_job, "output", "output")},
    {"Submit", .width = 19, TASK_MOMENT("submitted")},
    {"SubmitLine", .width = 20, NOT_MEASURED},
    {"Suspended", .width = 10,
     FROM_KEY(read_clock_member, "suspended_seconds", "suspended_seconds")},
    {"SystemCPU", .width = 10, NOT_MEASURED},
    {"SystemComment", .width = 15, NOT_MEASURED},
    {"Timelimit", .width = 10, FROM(read_time_limit_of_job, "time_limit"), .absent = "UNLIMITED"},
    {"TimelimitRaw", .width = 10, FROM(read_limit_minutes, "time_limit")},
    {"TotalCPU", .width = 10, FROM(read_cpu_time, "cpu_seconds")},
    {"TRESUsageInAve", .width = 14, NOT_MEASURED},
    {"TRESUsageInMax", .width = 14, NOT_MEASURED},
    {"TRESUsageInMaxNode", .width = 18, NOT_MEASURED},
    {"TRESUsageInMaxTask", .width = 18, NOT_MEASURED},
    {"TRESUsageInMin", .width = 14, NOT_MEASURED},
    {"TRESUsageInMinNode", .width = 18, NOT_MEASURED},
    {"TRESUsageInMinTask", .width = 18, NOT_MEASURED},
    {"TRESUsageInTot", .width = 14, NOT_MEASURED},
    {"TRESUsageOutAve", .width = 15, NOT_MEASURED},
    {"TRESUsageOutMax", .width = 15, NOT_MEASURED},
    {"TRESUsageOutMaxNode", .width = 19, NOT_MEASURED},
    {"TRESUsageOutMaxTask", .width = 19, NOT_MEASURED},
    {"TRESUsageOutMin", .width = 15, NOT_MEASURED},
    {"TRESUsageOutMinNode", .width = 19, NOT_MEASURED},
    {"TRESUsageOutMinTask", .width = 19, NOT_MEASURED},
    {"TRESUsageOutTot", .width = 15, NOT_MEASURED},
    {"User", .width = 9, JOB_MEMBER("user")},
    {"UID", .width = 6, JOB_MEMBER("uid")},
    {"UserCPU", .width = 10, NOT_MEASURED},
    {"WCKey", .width = 10, JOB_LABEL("wckey")},
    {"WCKeyID", .width = 10, NOT_MEASURED},
    {"WorkDir", .width = 20, FROM_KEY(read_users_member_of_job, "directory", "directory")},
    {0},
};
