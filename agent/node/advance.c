/* An attempt's life, as steps that are each safe to repeat:
 *
 *     requested -> claimed -> running <-> frozen
 *                             -> warned -> killed -> empty -> settled -> reported
 *
 * It keeps its room until its cgroup is empty, since a process that was signalled still holds its
 * memory. */
#include "agent/monitor/process.h"
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"
#include "systemd/journal.h"

#include <signal.h>

/* A new process needs well under this to get into its cgroups, and says nothing when it has. */
#define LAUNCH_POLL_USEC (2 * USEC_PER_MSEC)
#define FAULT_RETRY_USEC USEC_PER_SEC
/* Freeing hundreds of gigabytes takes seconds. */
#define STUCK_AFTER_USEC (5 * USEC_PER_SEC)
/* How long an outcome waits for its note, so that whoever hears of the end finds it there. */
#define NOTE_WAIT_USEC USEC_PER_SEC
#define NOTE_RETRY_USEC (100 * USEC_PER_MSEC)

static void step_again_at(struct attempt *attempt, usec_t moment) {
    attempt->next_step = MIN(attempt->next_step, moment);
}

static void tell(struct attempt *attempt, void (*event)(void *, const struct attempt_status *)) {
    const struct attempt_status status = attempt_status(attempt);
    event(attempt->node->userdata, &status);
}

static int on_cgroup_event(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *userdata) {
    attempt_advance(userdata);
    return 0;
}

/* Takes the result of one of the cgroup's steps, and arranges to repeat one that is not done. */
static bool is_done(struct attempt *attempt, int result, const struct cgroup_wait *wait,
                    usec_t now) {
    if (result > 0)
        return true;
    if (result == 0 && wait->fd >= 0) {
        if (!attempt->cgroup_source)
            result = sd_event_add_io(attempt->node->event, &attempt->cgroup_source, wait->fd,
                                     EPOLLPRI, on_cgroup_event, attempt);
        if (result >= 0)
            result = sd_event_source_set_enabled(attempt->cgroup_source, SD_EVENT_ONESHOT);
    }
    step_again_at(attempt, usec_add(now, result < 0 ? FAULT_RETRY_USEC : wait->retry_after));
    return false;
}

static void report_fault(struct attempt *attempt, int result, const char *action) {
    if (result >= 0 || attempt->fault_logged)
        return;
    attempt->fault_logged = true;
    (void)log_errno(result, "Cannot %s attempt %s", action, attempt_name(attempt->ledger->id).text);
}

void attempt_stop(struct attempt *attempt, enum end_reason reason, int signal, usec_t kill_at) {
    if (!attempt_is_live(attempt))
        return;
    const bool is_news = attempt->ledger->stopping == END_NONE;
    ledger_stop(attempt->ledger, reason, signal, kill_at, now_monotonic());
    attempt_wake(attempt);
    if (is_news)
        tell(attempt, attempt->node->events.stopping);
}

static void name_leader(struct attempt *attempt, pid_t pid) {
    struct ledger *ledger = attempt->ledger;
    struct process_status status;
    /* The keeper reaps only after it has recorded the end, so a running one is still ours. */
    if (ledger->start_ticks == 0 && cgroup_task_entry(attempt->cgroup)->mark &&
        process_read_status(attempt->node->proc_fd, pid, &status) == 0 &&
        record_is_running(attempt->record))
        ledger->start_ticks = status.start_ticks;
    taskstats_account_add(attempt->account, pid);
    attempt->leader_named =
        cgroup_task_set_leader(attempt->cgroup, pid, ledger->start_ticks, ledger->uid) >= 0;
}

static bool kill_is_due(const struct attempt *attempt, usec_t now) {
    return attempt->ledger->stopping != END_NONE && now >= attempt->ledger->kill_at;
}

/* False while the keeper has yet to answer. */
static bool follow_start(struct attempt *attempt, usec_t now) {
    struct record *record = attempt->record;
    struct ledger *ledger = attempt->ledger;
    if (!attempt->request || kill_is_due(attempt, now) || ledger->stopping == END_CANCELLED)
        (void)record_claim(record, record_serial(record), CLAIMANT_WITHDRAWN);
    const pid_t claimant = record_claimant(record);
    if (claimant == CLAIMANT_NONE)
        return false;
    if (attempt->request) {
        start_request_free(MOVE(attempt->request));
        start_send_waiting(attempt->node);
    }
    if (claimant > 0 && !attempt->cgroup)
        report_fault(attempt, attempt_reopen_cgroup(attempt), "open the cgroup of");
    if (claimant > 0 && !attempt->cgroup) {
        step_again_at(attempt, now + FAULT_RETRY_USEC);
        return false;
    }
    if (claimant > 0 && !attempt->leader_named)
        name_leader(attempt, claimant);
    if (claimant > 0 && !ledger->announced) {
        CRASH_POINT("node-start-answered");
        tell(attempt, attempt->node->events.started);
        ledger->announced = true;
    }
    return true;
}

static void follow_time_limit(struct attempt *attempt, usec_t now) {
    const struct ledger *ledger = attempt->ledger;
    const usec_t kill_at = usec_add(now, ledger->grace);
    if (ledger->frozen)
        return;
    if (now < ledger->time_limit_at)
        step_again_at(attempt, ledger->time_limit_at);
    else if (ledger->stopping == END_NONE || kill_at < ledger->kill_at)
        attempt_stop(attempt, END_TIMEOUT, ledger->warn_signal, kill_at);
}

static void follow_freezing(struct attempt *attempt, usec_t now) {
    struct ledger *ledger = attempt->ledger;
    if (ledger->frozen && !attempt->freeze_done) {
        struct cgroup_wait wait;
        ledger->needs_thaw = true;
        CRASH_POINT("node-freeze-recorded");
        const int r = cgroup_task_freeze(attempt->cgroup, &wait);
        CRASH_POINT("node-freeze-begun");
        report_fault(attempt, r, "freeze");
        attempt->freeze_done = is_done(attempt, r, &wait, now);
    } else if (!ledger->frozen && ledger->needs_thaw) {
        CRASH_POINT("node-thaw-recorded");
        const int r = cgroup_task_thaw(attempt->cgroup);
        report_fault(attempt, r, "thaw");
        attempt->freeze_done = false;
        ledger->needs_thaw = r < 0;
        if (r < 0)
            step_again_at(attempt, now + FAULT_RETRY_USEC);
    }
}

static void send_signals(struct attempt *attempt) {
    struct ledger *ledger = attempt->ledger;
    for (int signal = 1; ledger->group_signals != 0; signal++) {
        const uint64_t bit = UINT64_C(1) << (signal - 1);
        if ((ledger->group_signals & bit) && record_is_running(attempt->record))
            (void)kill(-record_claimant(attempt->record), signal);
        ledger->group_signals &= ~bit;
    }
    if (ledger->stopping != END_NONE && ledger->pending_warning != 0) {
        CRASH_POINT("node-warn-recorded");
        report_fault(attempt, cgroup_task_signal(attempt->cgroup, ledger->pending_warning), "warn");
        ledger->pending_warning = 0;
        CRASH_POINT("node-warn-sent");
    }
}

/* Until it is contained, a new process holds the keeper's descriptors and may be outside its
 * cgroup: freezing it would hang the one, and a signal could miss the other. */
static void steer(struct attempt *attempt, usec_t now) {
    const struct ledger *ledger = attempt->ledger;
    if (attempt->record->contained) {
        follow_freezing(attempt, now);
        send_signals(attempt);
    } else if (ledger->frozen || ledger->group_signals != 0 || ledger->pending_warning != 0) {
        step_again_at(attempt, now + LAUNCH_POLL_USEC);
    }
}

static void watch_for_stuck(struct attempt *attempt, usec_t now) {
    const usec_t stuck_at = attempt->killed_since + STUCK_AFTER_USEC;
    if (now < stuck_at) {
        step_again_at(attempt, stuck_at);
    } else if (!attempt->stuck) {
        attempt->stuck = true;
        tell(attempt, attempt->node->events.stuck);
    }
}

/* True once all its processes are gone. */
static bool kill_all(struct attempt *attempt, usec_t now) {
    if (attempt->killed_since == 0)
        attempt->killed_since = now;
    struct cgroup_wait wait;
    CRASH_POINT("node-kill-due");
    const int r = cgroup_task_kill(attempt->cgroup, &wait);
    CRASH_POINT("node-kill-begun");
    report_fault(attempt, r, "kill");
    /* It may not have reached its cgroup yet or, as root's, have left it. */
    const bool leader_runs = record_is_running(attempt->record);
    if (leader_runs)
        (void)kill(record_claimant(attempt->record), SIGKILL);
    if (is_done(attempt, r, &wait, now) && !leader_runs)
        return true;
    watch_for_stuck(attempt, now);
    return false;
}

/* A warning often ends a wrapping shell at once. The program under it still gets its grace. */
static bool has_grace_left(const struct attempt *attempt, usec_t now) {
    return attempt->ledger->stopping != END_NONE && !kill_is_due(attempt, now) &&
           attempt->record->state != PROCESS_LOST;
}

/* True once all its processes are gone. */
static bool follow_processes(struct attempt *attempt, usec_t now) {
    if (record_claimant(attempt->record) < 0)
        return true;
    follow_time_limit(attempt, now);
    const bool leader_is_gone = attempt_leader_is_gone(attempt);
    if (kill_is_due(attempt, now) || (leader_is_gone && !has_grace_left(attempt, now)))
        return kill_all(attempt, now);
    steer(attempt, now);
    struct cgroup_wait wait;
    return leader_is_gone &&
           is_done(attempt, cgroup_task_is_empty(attempt->cgroup, &wait), &wait, now);
}

static void settle(struct attempt *attempt) {
    CRASH_POINT("node-finish-empty");
    outcome_settle(attempt);
    CRASH_POINT("node-finish-settled");
    if (attempt->cgroup)
        remains_dispose(attempt->node->remains, ledger_queue(attempt->ledger),
                        attempt_name(attempt->ledger->id).text, attempt_detach_cgroup(attempt));
    CRASH_POINT("node-finish-removed");
    shares_on_release(attempt->node->shares);
}

/* The keeper acts on one request only, so asking again is how a lost one is made up for. */
static bool waits_for_note(struct attempt *attempt, usec_t now) {
    if (!note_is_owed(attempt))
        return false;
    if (attempt->note_deadline == 0)
        attempt->note_deadline = now + NOTE_WAIT_USEC;
    if (attempt->record->note_writer == 0)
        (void)note_send(attempt);
    step_again_at(attempt, now + NOTE_RETRY_USEC);
    return now < attempt->note_deadline;
}

static void report(struct attempt *attempt) {
    struct node *node = attempt->node;
    struct outcome_message message;
    const struct attempt_outcome outcome = outcome_describe(attempt, &message);
    attempt->reported = true;
    list_remove(&attempt->awake_link);
    attempt->timer = sd_event_source_disable_unref(attempt->timer);
    node->events.ended(node->userdata, &outcome);
    CRASH_POINT("node-finish-reported");
}

void attempt_advance(struct attempt *attempt) {
    const struct ledger *ledger = attempt->ledger;
    const usec_t now = now_monotonic();
    list_remove(&attempt->awake_link);
    attempt->next_step = USEC_NEVER;
    if (ledger->phase == PHASE_LIVE && follow_start(attempt, now) && follow_processes(attempt, now))
        settle(attempt);
    if (ledger->phase == PHASE_SETTLED && !waits_for_note(attempt, now)) {
        report(attempt);
        return;
    }
    if (ledger->stopping != END_NONE && ledger->kill_at > now)
        step_again_at(attempt, ledger->kill_at);
    timer_set(attempt->timer, attempt->next_step);
}
