#include "agent/keeper/child.h"
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/oom-score.h"
#include "base/proc-stat.h"

#include <stdarg.h>
#include <stdio.h>

#define BRIEF_USEC (100 * USEC_PER_MSEC)

/* Every source writes an unknown figure as -1, which loses to any known one in MAX(). */
static int64_t first_known(int64_t best, int64_t second_best) {
    return best != FIGURE_UNKNOWN ? best : second_best;
}

/* Reads from /proc the figures that the cgroup has no counter for. */
static void add_live_processes(const struct execution *execution, struct attempt_usage *usage) {
    pid_t *pids = NULL;
    size_t n_pids = 0;
    if (cgroup_task_list(execution->cgroup, &pids, &n_pids) < 0)
        return;
    const int proc_fd = execution->node->proc_fd;
    struct process_set processes = process_set_from(pids, n_pids);
    const struct sample sample = sample_take(proc_fd, &processes, &processes);
    usec_t cpu_time = 0;
    for (size_t i = 0; usage->cpu_time == FIGURE_UNKNOWN && i < processes.count; i++) {
        struct proc_stat status;
        if (proc_stat_read(processes.pids[i], &status) == 0)
            cpu_time += status.cpu_time;
    }
    if (processes.count > 0) {
        usage->cpu_time = first_known(usage->cpu_time, cpu_time);
        usage->memory_bytes = first_known(usage->memory_bytes, sample.anonymous_bytes);
        usage->peak_vmem_bytes = MAX(usage->peak_vmem_bytes, sample.vmem.all_bytes);
        usage->peak_memory_without_cache_bytes =
            MAX(usage->peak_memory_without_cache_bytes, sample.largest_anonymous_bytes);
    }
    process_set_clear(&processes);
}

static void add_exit_records(const struct execution *execution,
                             const struct taskstats_totals *totals, struct attempt_usage *usage) {
    usage->peak_vmem_bytes = MAX(usage->peak_vmem_bytes, totals->peak_vmem_bytes);
    usage->peak_memory_without_cache_bytes =
        MAX(usage->peak_memory_without_cache_bytes, totals->peak_resident_bytes);
    /* The sums lack whatever still runs. */
    if (record_is_running(execution->record))
        return;
    usage->read_bytes = first_known(usage->read_bytes, totals->read_bytes);
    usage->written_bytes = first_known(usage->written_bytes, totals->written_bytes);
    usage->cpu_wait = first_known(usage->cpu_wait, totals->cpu_wait);
    usage->disk_wait = first_known(usage->disk_wait, totals->disk_wait);
}

static void add_leader(const struct process_end *end, struct attempt_usage *usage) {
    usage->cpu_time = first_known(usage->cpu_time, end->cpu_time);
    usage->read_bytes = first_known(usage->read_bytes, end->read_bytes);
    usage->written_bytes = first_known(usage->written_bytes, end->written_bytes);
    usage->peak_memory_without_cache_bytes =
        MAX(usage->peak_memory_without_cache_bytes, end->peak_resident_bytes);
}

/* Read as few files as possible: each adds a percent or two to the cost of a brief task. */
static unsigned counters_to_read(const struct execution *execution,
                                 const struct taskstats_totals *totals) {
    if (record_is_running(execution->record))
        return CGROUP_COUNT_ALL;
    const unsigned of_ended = CGROUP_COUNT_CPU | CGROUP_COUNT_PEAK | CGROUP_COUNT_IO;
    const bool is_brief = now_monotonic() - execution->ledger->started < BRIEF_USEC;
    const bool exit_records_suffice = is_brief && totals->cpu_wait != FIGURE_UNKNOWN;
    return exit_records_suffice ? of_ended : of_ended | CGROUP_COUNT_STALLS;
}

/* The cgroup's counters are the authority. The rest fills their gaps. */
struct attempt_usage outcome_usage(struct execution *execution) {
    struct attempt_usage usage = execution->ledger->usage;
    if (!execution->cgroup || record_claimant(execution->record) <= 0)
        return usage;
    const bool is_running = record_is_running(execution->record);
    const struct taskstats_totals totals = taskstats_account_totals(execution->account);
    const struct cgroup_usage counted =
        cgroup_task_usage(execution->cgroup, counters_to_read(execution, &totals));
    usage.cpu_time = counted.cpu_time;
    usage.memory_bytes = counted.memory_bytes;
    usage.read_bytes = counted.read_bytes;
    usage.written_bytes = counted.written_bytes;
    usage.cpu_wait = counted.cpu_stall;
    usage.disk_wait = counted.io_stall;
    usage.peak_memory_without_cache_bytes =
        MAX(usage.peak_memory_without_cache_bytes, counted.memory_without_cache_bytes);
    if (is_running && execution_has_executed(execution))
        add_live_processes(execution, &usage);
    if (execution->record->failure[0] == '\0')
        add_exit_records(execution, &totals, &usage);
    if (execution->record->state == PROCESS_ENDED)
        add_leader(&execution->record->end, &usage);

    /* The keeper counts at a shutdown, after which there may be no cgroup. */
    usage.cpu_time = MAX(usage.cpu_time, execution->ledger->usage.cpu_time);

    /* A resident size includes libraries that were charged to whoever read them first. */
    usage.peak_memory_bytes =
        first_known(counted.peak_memory_bytes, usage.peak_memory_without_cache_bytes);
    usage.peak_memory_without_cache_bytes =
        MIN(usage.peak_memory_without_cache_bytes, usage.peak_memory_bytes);
    return usage;
}

static void ask_kernel_about_memory(struct execution *execution) {
    const enum cgroup_oom oom =
        execution->cgroup ? cgroup_task_oom(execution->cgroup) : CGROUP_OOM_NONE;
    if (oom == CGROUP_OOM_NONE)
        return;
    /* v1 also signals a task for a limit that someone has put on its queue. */
    struct ledger *ledger = execution->ledger;
    const bool was_far_below = cgroup_task_oom_fd(execution->cgroup) >= 0 &&
                               ledger->usage.peak_memory_bytes < ledger->memory_bytes / 2;
    ledger->memory_verdict =
        oom == CGROUP_OOM_OWN_LIMIT && !was_far_below ? MEMORY_KERNEL_LIMIT : MEMORY_OUTSIDE;
}

static enum end_reason find_reason(const struct execution *execution) {
    const struct record *record = execution->record;
    const struct ledger *ledger = execution->ledger;
    if (ledger->stopping != END_NONE)
        return (enum end_reason)ledger->stopping;
    if (record_claimant(record) == CLAIMANT_REFUSED)
        return END_LAUNCH_FAILED;
    if (record_claimant(record) == CLAIMANT_WITHDRAWN || record->state == PROCESS_LOST)
        return END_NODE_LOST;
    if (ledger->memory_verdict == MEMORY_OUTSIDE && ledger->oom_score == OOM_SCORE_BORROWED)
        return END_NODE_PRESSURE;
    if (ledger->memory_verdict != MEMORY_FINE)
        return END_OUT_OF_MEMORY;
    if (record->failure[0] != '\0')
        return END_LAUNCH_FAILED;
    return record->end.signal != 0 ? END_SIGNALED : END_EXITED;
}

/* An attempt that ended while no agent ran ended then, not when the next agent noticed. */
static usec_t find_end_realtime(const struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    const usec_t first_ended = execution->record->end.realtime;
    if (first_ended == 0 || execution->was_seen_outlasting)
        return now_realtime();
    return MAX(MAX(first_ended, ledger->outlasted_realtime), ledger->started_realtime);
}

void outcome_settle(struct execution *execution) {
    struct ledger *ledger = execution->ledger;
    ledger->usage = outcome_usage(execution);
    ask_kernel_about_memory(execution);
    ledger->reason = find_reason(execution);
    ledger->ended_realtime = find_end_realtime(execution);
    ledger->phase = PHASE_SETTLED;
}

static PRINTF_LIKE(2) const char *say(struct outcome_message *message, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message->text, sizeof message->text, format, arguments);
    va_end(arguments);
    return message->text;
}

/* A task that was stopped at its limit may have wanted any amount more, so this is a first try:
 * twice the limit, or a quarter above what was seen, as a round number. */
static struct formatted size_to_ask_for(int64_t limit_bytes, int64_t seen_bytes) {
    const int64_t by_limit = mul_div(limit_bytes, 2, 1);
    const int64_t by_reading = mul_div(seen_bytes, 5, 4);
    const int64_t bytes = MIN(MAX(by_limit, by_reading), INT64_MAX - GIB);
    const int64_t unit = bytes > GIB ? GIB : MIB;
    return format_size((bytes + unit - 1) / unit * unit);
}

static const char *explain_memory(const struct ledger *ledger, struct outcome_message *message) {
    const int64_t peak_bytes = ledger->usage.peak_memory_bytes;
    const struct formatted limit = format_size(ledger->memory_bytes);
    struct formatted peak = {"unknown"};
    if (peak_bytes != FIGURE_UNKNOWN)
        peak = format_size(peak_bytes);
    if (ledger->memory_verdict == MEMORY_OUTSIDE)
        return say(message,
                   "Killed by the kernel because the node ran out of memory, not for passing its "
                   "own limit of %s (peak %s). Run it again; if this recurs, ask the administrator "
                   "to check the node's memory and reserved-memory settings.",
                   limit.text, peak.text);
    return say(message,
               "Out of memory: the task %s its limit of %s (peak %s). Ask for more, such as "
               "--mem %s.",
               ledger->memory_verdict == MEMORY_POLLED_LIMIT ? "was measured above"
                                                             : "needed more than",
               limit.text, peak.text, size_to_ask_for(ledger->memory_bytes, peak_bytes).text);
}

static const char *explain(const struct execution *execution, struct outcome_message *message) {
    const struct ledger *ledger = execution->ledger;
    const struct record *record = execution->record;
    const char *cause = ledger_cause(ledger);
    switch (ledger->reason) {
    case END_LAUNCH_FAILED:
        return record->failure[0] == '\0'
                   ? NULL
                   : say(message, "%.*s", (int)sizeof record->failure, record->failure);
    case END_OUT_OF_MEMORY:
        return cause ? say(message, "%s", cause) : explain_memory(ledger, message);
    case END_OVER_VMEM:
        return say(message,
                   "Over its virtual memory limit: the task's processes had mapped %s, and may map "
                   "%s. Ask for more, such as --vmem %s.",
                   format_size(ledger->breach_bytes).text, format_size(ledger->vmem_bytes).text,
                   size_to_ask_for(ledger->vmem_bytes, ledger->breach_bytes).text);
    case END_TIMEOUT:
        return say(message,
                   "Out of time: the task reached its limit of %s. Ask for more with --time.%s%s",
                   format_duration(ledger->time_limit).text, cause ? " " : "", cause ? cause : "");
    case END_LEFT_RUNNING:
        return say(message,
                   "Left running: processes had not finished %s after the task's first one exited, "
                   "and were killed. Have the task wait for them, or end them.%s%s",
                   format_duration(LINGERING_MAX_USEC).text, cause ? " " : "", cause ? cause : "");
    case END_NODE_PRESSURE:
        return say(message, "%s",
                   cause ? cause : "It ran on borrowed capacity, and the node ran out of memory.");
    case END_EXITED:
    case END_SIGNALED:
        return NULL;
    default:
        if (cause)
            return say(message, "%s", cause);
        return ledger->reason == END_NODE_LOST && record->state == PROCESS_LOST
                   ? KEEPER_LOST_MESSAGE
                   : NULL;
    }
}

static enum obstacle find_obstacle(const struct record *record) {
    switch (record->state == PROCESS_ENDED ? record->end.exit_code : 0) {
    case EXIT_NO_DIRECTORY:
        return OBSTACLE_DIRECTORY;
    case EXIT_NO_OUTPUT:
        return OBSTACLE_OUTPUT;
    case EXIT_NOT_FOUND:
        return OBSTACLE_COMMAND;
    default:
        return OBSTACLE_NONE;
    }
}

struct attempt_outcome outcome_describe(const struct execution *execution,
                                        struct outcome_message *ret_message) {
    const struct ledger *ledger = execution->ledger;
    const struct record *record = execution->record;
    const bool has_status =
        record->state == PROCESS_ENDED &&
        (record->failure[0] == '\0' || record->end.exit_code >= EXIT_NOT_EXECUTABLE);
    return (struct attempt_outcome){
        .reason = (enum end_reason)ledger->reason,
        .never_ran = record_claimant(record) == CLAIMANT_WITHDRAWN && ledger->stopping == END_NONE,
        .obstacle = ledger->reason == END_LAUNCH_FAILED ? find_obstacle(record) : OBSTACLE_NONE,
        .ended_realtime = ledger->ended_realtime,
        .exit_code = has_status ? record->end.exit_code : -1,
        .signal = has_status ? record->end.signal : 0,
        .message = explain(execution, ret_message),
        .usage = ledger->usage,
    };
}
