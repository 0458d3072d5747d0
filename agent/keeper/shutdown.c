#include "agent/keeper/shutdown.h"

#include "agent/keeper/fence.h"
#include "agent/keeper/ledger.h"
#include "agent/keeper/note.h"
#include "agent/monitor/activity.h"
#include "base/clock.h"
#include "base/proc-stat.h"

#include <signal.h>
#include <string.h>

#define CAUSE "Its node was shut down, or capsched-tasks.service was stopped."

#define STEP_EVERY_USEC (50 * USEC_PER_MSEC)
/* How long to wait for killed processes to go, and then again for a note to be written. */
#define WAIT_MAX_USEC (5 * USEC_PER_SEC)

struct shutdown_task {
    struct attempt_name name;
    struct record *record;
    uint32_t serial;
    char *group;                      /* its directory in the freezer's hierarchy, or NULL */
    struct process_tree process_tree; /* its processes, if it has no such group */
    struct warning warning;
    usec_t killed_since;
    usec_t gone_since;
};

static bool is_live(struct record *record) {
    return ledger_of(record)->phase == PHASE_LIVE && record_claimant(record) > 0;
}

static void stop_attempt(struct ledger *ledger, usec_t now) {
    ledger_stop(ledger, END_NODE_LOST, ledger->warn_signal, usec_add(now, ledger->grace), now);
    if (ledger->stopping == END_NODE_LOST)
        ledger_set_cause(ledger, CAUSE);
}

usec_t shutdown_order(const struct records *records) {
    const usec_t now = now_monotonic();
    usec_t longest_grace = 0;
    records_set_shutting_down(records, true);
    for (uint32_t slot = 0; slot < records_count(records); slot++) {
        struct record *record = records_get(records, slot);
        if (!is_live(record))
            continue;
        longest_grace = MAX(longest_grace, ledger_of(record)->grace);
        if (record_is_running(record))
            stop_attempt(ledger_of(record), now);
    }
    return usec_add(now + 3 * WAIT_MAX_USEC, longest_grace);
}

/* ---- Finding the tasks and their processes ---- */

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct shutdown_task *)a)->name.text,
                  ((const struct shutdown_task *)b)->name.text);
}

static int note_group(void *userdata, const char *name, const char *path) {
    const struct shutdown *shutdown = userdata;
    struct shutdown_task wanted = {0};
    if (strlen(name) >= sizeof wanted.name.text)
        return 0;
    memcpy(wanted.name.text, name, strlen(name));
    struct shutdown_task *task =
        bsearch(&wanted, shutdown->tasks, shutdown->n_tasks, sizeof wanted, compare_names);
    if (task && !task->group)
        task->group = strdup(path);
    return 0;
}

static void follow_process_tree(struct shutdown *shutdown, struct shutdown_task *task,
                                const struct cgroup_freezer *freezer) {
    const struct ledger *ledger = ledger_of(task->record);
    const struct group_path mark =
        group_path_format(CGROUP_MARK_VARIABLE "=%s/%s", freezer->directory, task->name.text);
    process_tree_begin(&task->process_tree, &shutdown->process_table, mark.text);
    task->process_tree.owns_leader_session = record_is_running(task->record);
    struct proc_stat status = {.start_ticks = ledger->start_ticks};
    if (task->process_tree.owns_leader_session)
        (void)proc_stat_read(record_claimant(task->record), &status);
    process_tree_set_leader(&task->process_tree, record_claimant(task->record), status.start_ticks,
                            ledger->uid);
}

static int find_tasks(struct shutdown *shutdown, const struct records *records) {
    const uint32_t n_records = records_count(records);
    shutdown->tasks = calloc(n_records, sizeof *shutdown->tasks);
    if (!shutdown->tasks)
        return -ENOMEM;
    for (uint32_t slot = 0; slot < n_records; slot++) {
        struct record *record = records_get(records, slot);
        if (is_live(record))
            shutdown->tasks[shutdown->n_tasks++] =
                (struct shutdown_task){.name = attempt_name(ledger_of(record)->id),
                                       .record = record,
                                       .serial = record_serial(record)};
    }
    qsort(shutdown->tasks, shutdown->n_tasks, sizeof *shutdown->tasks, compare_names);
    const struct cgroup_freezer *freezer = &records_fence(records)->freezer;
    if (freezer->version != 0)
        (void)cgroup_freezer_each(freezer, note_group, shutdown);
    for (size_t i = 0; i < shutdown->n_tasks; i++)
        if (!shutdown->tasks[i].group)
            follow_process_tree(shutdown, &shutdown->tasks[i], freezer);
    return 0;
}

/* ---- Ending one task ---- */

static void signal_all(const struct pid_list *members, int signal) {
    for (size_t i = 0; i < members->count; i++)
        (void)kill(members->pids[i], signal);
}

/* systemd removes the cgroups when we have gone, and their counters with them. */
static void record_usage(struct record *record, const struct pid_list *members) {
    struct ledger *ledger = ledger_of(record);
    usec_t cpu_time = 0;
    for (size_t i = 0; i < members->count; i++) {
        struct proc_stat status;
        if (proc_stat_read(members->pids[i], &status) == 0)
            cpu_time += status.cpu_time;
    }
    ledger->usage.cpu_time = MAX(ledger->usage.cpu_time, cpu_time);
    ledger->outlasted_realtime = now_realtime();
}

/* A task whose first process has exited, and whose others are idle, keeps its result. */
static bool has_work_to_lose(struct record *record, const struct pid_list *members) {
    const struct ledger *ledger = ledger_of(record);
    return record_is_running(record) ||
           (!ledger->lingering_is_idle &&
            (ledger_may_hide_work(ledger) || activity_is_any_busy(members->pids, members->count)));
}

static void thaw(const struct shutdown_task *task, const struct pid_list *members,
                 const struct records *records) {
    if (task->group)
        (void)cgroup_freezer_thaw(&records_fence(records)->freezer, task->group);
    else
        signal_all(members, SIGCONT);
    ledger_of(task->record)->needs_thaw = false;
}

/* A task that the fence has frozen may be running elsewhere by now, so it gets no grace. */
static bool kill_is_due(const struct shutdown_task *task, const struct records *records,
                        usec_t now) {
    const struct ledger *ledger = ledger_of(task->record);
    return ledger->stopping == END_NONE || now >= ledger->kill_at ||
           fence_holds(records, task->record);
}

/* True once its processes are gone, or will not go. */
static bool end_processes(struct shutdown_task *task, const struct records *records, usec_t now) {
    struct record *record = task->record;
    struct ledger *ledger = ledger_of(record);
    const bool is_round_due =
        record->contained && ledger_is_warning_due(ledger, &task->warning, now);
    const bool is_running = record_is_running(record);
    if (is_running && !is_round_due && !ledger->needs_thaw && !kill_is_due(task, records, now))
        return false;

    AUTO(pid_list) struct pid_list members = {0};
    const int r = task->group ? cgroup_freezer_list(task->group, &members)
                              : process_tree_list(&task->process_tree, now, &members);
    if (r < 0)
        return false;
    if (members.count == 0 && !is_running)
        return task->group || process_tree_is_empty(&task->process_tree) > 0;
    if (ledger->stopping == END_NONE && task->killed_since == 0 &&
        has_work_to_lose(record, &members)) {
        stop_attempt(ledger, now);
        return false;
    }
    if (ledger->stopping != END_NONE)
        record_usage(record, &members);

    if (kill_is_due(task, records, now)) {
        if (task->killed_since == 0)
            task->killed_since = now;
        signal_all(&members, SIGKILL);
        if (is_running)
            (void)kill(record_claimant(record), SIGKILL);
        thaw(task, &members, records); /* on v1 a frozen process cannot even die */
        return now >= task->killed_since + WAIT_MAX_USEC;
    }
    if (ledger->needs_thaw)
        thaw(task, &members, records);
    if (is_round_due)
        (void)ledger_send_warning(ledger, &task->warning, members.pids, members.count, now);
    return false;
}

/* The keeper writes the note now, because after a reboot nothing knows the path of the error
 * file. */
static void start_note(struct record *record, const struct defaults *defaults) {
    const struct ledger *ledger = ledger_of(record);
    struct keeper_message request = KEEPER_MESSAGE(KEEPER_NOTE);
    AUTO_FREE void *payload = NULL;
    if (ledger->stopping != END_NODE_LOST || !ledger_cause(ledger) ||
        note_encode(record, ledger->data + ledger->note_offset, ledger->note_bytes, NOTE_STOPPED,
                    ledger_cause(ledger), &payload, &request.payload_bytes) < 0)
        return;
    request.payload = payload;
    note_start(&request, record, defaults);
}

static bool is_done(struct shutdown_task *task, const struct records *records,
                    const struct defaults *defaults, usec_t now) {
    if (record_serial(task->record) != task->serial)
        return true;
    if (task->gone_since == 0) {
        if (is_live(task->record) && !end_processes(task, records, now))
            return false;
        task->gone_since = now;
        start_note(task->record, defaults);
    }
    return task->record->note_writer <= 0 || now >= task->gone_since + WAIT_MAX_USEC;
}

usec_t shutdown_step(struct shutdown *shutdown, const struct records *records,
                     const struct defaults *defaults, usec_t now) {
    if (!shutdown->tasks && find_tasks(shutdown, records) < 0)
        return now + STEP_EVERY_USEC;
    bool are_all_done = true;
    for (size_t i = 0; i < shutdown->n_tasks; i++)
        are_all_done &= is_done(&shutdown->tasks[i], records, defaults, now);
    return are_all_done ? USEC_NEVER : now + STEP_EVERY_USEC;
}

void shutdown_clear(struct shutdown *shutdown) {
    for (size_t i = 0; i < shutdown->n_tasks; i++) {
        free(shutdown->tasks[i].group);
        process_tree_end(&shutdown->tasks[i].process_tree);
        warning_clear(&shutdown->tasks[i].warning);
    }
    process_table_clear(&shutdown->process_table);
    free(shutdown->tasks);
    *shutdown = (struct shutdown){0};
}
