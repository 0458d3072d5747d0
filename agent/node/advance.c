/* An attempt's life, as steps that are each safe to repeat:
 *
 *     requested -> claimed -> running <-> frozen
 *                             -> lingering or warned -> killed -> empty -> settled -> reported
 *
 * It keeps its resources until its cgroup is empty, since a process that was signalled still holds
 * its memory. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"
#include "base/proc-stat.h"
#include "systemd/journal.h"

#include <assert.h>
#include <signal.h>

/* A new process enters its cgroups in well under this time, and sends no notice when it has. */
#define LAUNCH_POLL_USEC (2 * USEC_PER_MSEC)
#define FAULT_RETRY_USEC USEC_PER_SEC
/* Freeing hundreds of gigabytes takes seconds. */
#define STUCK_AFTER_USEC (5 * USEC_PER_SEC)
/* How long an outcome waits for its note, so that whoever hears of the end finds it there. */
#define NOTE_WAIT_USEC USEC_PER_SEC
/* A claim waits for these resources, and a slow disk must not make it miss its deadline. */
#define NOTE_WAIT_RECLAIMED_USEC (100 * USEC_PER_MSEC)
#define NOTE_RETRY_USEC (100 * USEC_PER_MSEC)

static void step_again_at(struct execution *execution, usec_t moment) {
    execution->next_step = MIN(execution->next_step, moment);
}

static int on_cgroup_event(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *userdata) {
    execution_advance(userdata);
    return 0;
}

/* Takes the result of one of the cgroup's steps, and arranges to repeat one that is not done. */
static bool is_done(struct execution *execution, int result, const struct cgroup_wait *wait,
                    usec_t now) {
    if (result > 0)
        return true;
    if (result == 0 && wait->fd >= 0) {
        if (!execution->cgroup_source)
            result = sd_event_add_io(execution->node->event, &execution->cgroup_source, wait->fd,
                                     EPOLLPRI, on_cgroup_event, execution);
        if (result >= 0)
            result = sd_event_source_set_enabled(execution->cgroup_source, SD_EVENT_ONESHOT);
    }
    step_again_at(execution, usec_add(now, result < 0 ? FAULT_RETRY_USEC : wait->retry_after));
    return false;
}

static void report_fault(struct execution *execution, int result, const char *action) {
    if (result >= 0 || execution->fault_logged)
        return;
    execution->fault_logged = true;
    (void)log_errno(result, "Cannot %s attempt %s", action,
                    attempt_name(execution->ledger->id).text);
}

void execution_stop(struct execution *execution, enum end_reason reason, int signal,
                    usec_t kill_at) {
    if (!execution_is_live(execution))
        return;
    const bool is_first = execution->ledger->stopping == END_NONE;
    ledger_stop(execution->ledger, reason, signal, kill_at, now_monotonic());
    if (is_first && execution->lingering_verdict == ACTIVITY_AT_WORK &&
        (reason == END_TIMEOUT || reason == END_LEFT_RUNNING))
        lingering_name_processes(execution);
    execution_wake(execution);
    if (is_first)
        execution_send_report(execution);
}

static void name_leader(struct execution *execution, pid_t pid) {
    struct ledger *ledger = execution->ledger;
    struct proc_stat status;
    /* The keeper reaps only after it has recorded the end, so a running one is still ours. */
    if (ledger->start_ticks == 0 && cgroup_task_entry(execution->cgroup)->mark &&
        proc_stat_read(pid, &status) == 0 && record_is_running(execution->record))
        ledger->start_ticks = status.start_ticks;
    taskstats_account_add(execution->account, pid);
    execution->leader_named =
        cgroup_task_set_leader(execution->cgroup, pid, ledger->start_ticks, ledger->uid) >= 0;
}

static bool kill_is_due(const struct execution *execution, usec_t now) {
    return execution->ledger->stopping != END_NONE && now >= execution->ledger->kill_at;
}

/* False while the keeper has yet to answer. */
static bool follow_start(struct execution *execution, usec_t now) {
    struct record *record = execution->record;
    struct ledger *ledger = execution->ledger;
    if (!execution->request || kill_is_due(execution, now) || ledger->stopping == END_CANCELLED)
        (void)record_claim(record, record_serial(record), CLAIMANT_WITHDRAWN);
    step_again_at(execution, hooks_follow_prolog(execution, now));
    const pid_t claimant = record_claimant(record);
    if (claimant == CLAIMANT_NONE)
        return false;
    if (execution->request) {
        if (claimant == CLAIMANT_WITHDRAWN && record->start_error < 0)
            fault_note_shortage(execution->node, record->start_error);
        start_request_free(MOVE(execution->request));
        start_send_waiting(execution->node);
    }
    if (claimant > 0 && !execution->cgroup)
        report_fault(execution, execution_reopen_cgroup(execution), "open the cgroup of");
    if (claimant > 0 && !execution->cgroup) {
        step_again_at(execution, now + FAULT_RETRY_USEC);
        return false;
    }
    if (claimant > 0 && !execution->leader_named)
        name_leader(execution, claimant);
    if (claimant > 0 && !ledger->announced) {
        CRASH_POINT("node-start-answered");
        execution_send_report(execution);
        ledger->announced = true;
    }
    return true;
}

static bool must_be_frozen(const struct execution *execution) {
    return execution->ledger->frozen || execution->is_at_fence;
}

static void follow_time_limit(struct execution *execution, usec_t now) {
    const struct ledger *ledger = execution->ledger;
    const usec_t kill_at = usec_add(now, ledger->grace);
    const bool may_be_done = ledger->stopping == END_NONE && execution_leader_is_gone(execution) &&
                             execution->lingering_verdict != ACTIVITY_AT_WORK;
    if (must_be_frozen(execution) || may_be_done)
        return;
    step_again_at(execution, signals_follow_limit(execution, now));
    if (now < ledger->time_limit_at)
        step_again_at(execution, ledger->time_limit_at);
    else if (ledger->stopping == END_NONE || kill_at < ledger->kill_at)
        execution_stop(execution, END_TIMEOUT, ledger->warn_signal, kill_at);
}

static void follow_freezing(struct execution *execution, usec_t now) {
    struct ledger *ledger = execution->ledger;
    if (must_be_frozen(execution) && !execution->freeze_done) {
        struct cgroup_wait wait;
        ledger->needs_thaw = true;
        CRASH_POINT("node-freeze-recorded");
        const int r = cgroup_task_freeze(execution->cgroup, &wait);
        CRASH_POINT("node-freeze-begun");
        report_fault(execution, r, "freeze");
        execution->freeze_done = is_done(execution, r, &wait, now);
    } else if (!must_be_frozen(execution) && ledger->needs_thaw) {
        CRASH_POINT("node-thaw-recorded");
        int r = cgroup_task_close_swap(execution->cgroup);
        if (r >= 0 || r == -ENOENT)
            r = cgroup_task_thaw(execution->cgroup);
        report_fault(execution, r, "thaw");
        execution->freeze_done = false;
        ledger->needs_thaw = r < 0;
        if (r < 0)
            step_again_at(execution, now + FAULT_RETRY_USEC);
    }
}

static void follow_page_out(struct execution *execution, usec_t now) {
    if (!page_out_is_wanted(execution)) {
        page_out_leave_line(execution);
    } else if (execution->freeze_done) {
        report_fault(execution, page_out_follow(execution, now), "page out");
        if (execution->next_page_out > now)
            step_again_at(execution, execution->next_page_out);
    }
}

usec_t execution_follow_warning(struct execution *execution, usec_t now) {
    if (must_be_frozen(execution) || records_is_shutting_down(execution->node->records))
        return USEC_NEVER;
    if (ledger_is_warning_due(execution->ledger, &execution->warning, now)) {
        CRASH_POINT("node-warn-recorded");
        AUTO_FREE pid_t *pids = NULL;
        size_t n_pids = 0;
        int r = cgroup_task_list(execution->cgroup, &pids, &n_pids);
        if (r >= 0)
            r = ledger_send_warning(execution->ledger, &execution->warning, pids, n_pids, now);
        report_fault(execution, r, "warn");
        CRASH_POINT("node-warn-sent");
    }
    return warning_next_check(&execution->warning, now);
}

/* Until it is contained, a new process holds the keeper's descriptors and may be outside its
 * cgroup: freezing it could hang the keeper, and a signal to the cgroup could miss it. */
static void act_on_ledger(struct execution *execution, usec_t now) {
    const struct ledger *ledger = execution->ledger;
    step_again_at(execution, growth_follow(execution, now));
    step_again_at(execution, precedence_follow(execution, now));
    if (execution->record->contained) {
        follow_freezing(execution, now);
        follow_page_out(execution, now);
        signals_send(execution);
        step_again_at(execution, execution_follow_warning(execution, now));
    } else if (must_be_frozen(execution) || signals_are_pending(execution) ||
               ledger->pending_warning != 0) {
        step_again_at(execution, now + LAUNCH_POLL_USEC);
    }
}

static void watch_for_stuck(struct execution *execution, usec_t now) {
    const usec_t stuck_at = execution->killed_since + STUCK_AFTER_USEC;
    if (now < stuck_at) {
        step_again_at(execution, stuck_at);
    } else if (!execution->stuck) {
        execution->stuck = true;
        execution_send_report(execution);
    }
}

/* True once all its processes are gone. */
static bool kill_all(struct execution *execution, usec_t now) {
    if (execution->killed_since == 0)
        execution->killed_since = now;
    page_out_leave_line(execution);
    struct cgroup_wait wait;
    CRASH_POINT("node-kill-due");
    const int r = cgroup_task_kill(execution->cgroup, &wait);
    CRASH_POINT("node-kill-begun");
    report_fault(execution, r, "kill");
    /* It may not have reached its cgroup yet or, as root's, have left it. */
    const bool leader_runs = record_is_running(execution->record);
    if (leader_runs)
        (void)kill(record_claimant(execution->record), SIGKILL);
    if (is_done(execution, r, &wait, now) && !leader_runs)
        return true;
    if (execution->ledger->stopping != END_NONE)
        execution_note_outlasting(execution);
    watch_for_stuck(execution, now);
    return false;
}

/* Processes that outlast the first still get the grace of a stop, or else time to finish. */
static bool may_outlast(const struct execution *execution) {
    return execution->ledger->stopping != END_NONE ? execution->record->state != PROCESS_LOST
                                                   : lingering_is_allowed(execution);
}

static void follow_outlasting(struct execution *execution, usec_t now) {
    if (execution->ledger->stopping != END_NONE)
        execution_note_outlasting(execution);
    else if (must_be_frozen(execution))
        lingering_pause(execution);
    else
        step_again_at(execution, lingering_follow(execution, now));
}

/* True once all its processes are gone. */
static bool follow_processes(struct execution *execution, usec_t now) {
    if (record_claimant(execution->record) < 0)
        return true;
    execution->is_at_fence = execution_follow_fence(execution, now);
    follow_time_limit(execution, now);
    const bool leader_is_gone = execution_leader_is_gone(execution);
    if (kill_is_due(execution, now) || (leader_is_gone && !may_outlast(execution)))
        return kill_all(execution, now);
    act_on_ledger(execution, now);
    if (!leader_is_gone)
        return false;
    struct cgroup_wait wait;
    const bool is_empty =
        is_done(execution, cgroup_task_is_empty(execution->cgroup, &wait), &wait, now);
    if (is_empty)
        lingering_check_keeper(execution);
    else
        follow_outlasting(execution, now);
    return is_empty;
}

static void settle(struct execution *execution) {
    CRASH_POINT("node-finish-empty");
    execution->record->fenced_name[0] = '\0';
    outcome_settle(execution);
    CRASH_POINT("node-finish-settled");
    if (execution->cgroup && !page_out_take_cgroup(execution))
        leftover_cgroups_dispose(execution->node->leftover_cgroups, ledger_queue(execution->ledger),
                                 attempt_name(execution->ledger->id).text,
                                 execution_detach_cgroup(execution));
    CRASH_POINT("node-finish-removed");
    shares_on_release(execution->node->shares);
    outside_note_bookings(execution->node->outside);
}

/* The request is repeated in case it was lost. The keeper acts on only one. */
static bool waits_for_note(struct execution *execution, usec_t now) {
    if (!note_is_owed(execution))
        return false;
    if (execution->note_deadline == 0)
        execution->note_deadline =
            now + (execution->ledger->reason == END_RECLAIMED ? NOTE_WAIT_RECLAIMED_USEC
                                                              : NOTE_WAIT_USEC);
    if (execution->record->note_writer == 0)
        (void)note_send(execution);
    step_again_at(execution, now + NOTE_RETRY_USEC);
    return now < execution->note_deadline;
}

static bool waits_for_epilog(struct execution *execution, usec_t now) {
    step_again_at(execution, hooks_follow_epilog(execution, now));
    return hooks_await_epilog(execution);
}

static void report_end(struct execution *execution) {
    assert(!execution->reported);
    struct node *node = execution->node;
    struct outcome_message message;
    struct report report = execution_report(execution);
    report.has_ended = true;
    report.outcome = outcome_describe(execution, &message);
    execution->reported = true;
    list_remove(&execution->awake_link);
    execution->timer = sd_event_source_disable_unref(execution->timer);
    status_review_health(node);
    node->events.report(node->userdata, &report);
    CRASH_POINT("node-finish-reported");
}

void execution_advance(struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    const usec_t now = now_monotonic();
    list_remove(&execution->awake_link);
    execution->next_step = USEC_NEVER;
    if (ledger->phase == PHASE_LIVE && follow_start(execution, now) &&
        follow_processes(execution, now))
        settle(execution);
    if (ledger->phase == PHASE_SETTLED && !waits_for_note(execution, now) &&
        !waits_for_epilog(execution, now)) {
        report_end(execution);
        return;
    }
    if (ledger->stopping != END_NONE && ledger->kill_at > now)
        step_again_at(execution, ledger->kill_at);
    timer_arm(execution->timer, execution->next_step);
}
