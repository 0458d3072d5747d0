#include "agent/monitor/warning.h"

#include "agent/monitor/process.h"
#include "agent/monitor/recipient.h"
#include "base/array.h"
#include "base/macro.h"
#include "base/proc-stat.h"

#include <signal.h>

#define CHECK_EVERY_USEC (50 * USEC_PER_MSEC)
/* A shell's trap may or may not pass the signal on to a handler below it. So both get it, and the
 * handler is stopped until the shell has come to rest again: the kernel makes one of two signals
 * that are pending together. The least is for a trap that rests while it runs a short command. The
 * most, or a quarter of the grace, is for one that never rests. */
#define PAUSE_MIN_USEC (250 * USEC_PER_MSEC)
#define PAUSE_MAX_USEC (5 * USEC_PER_SEC)

enum warned_role {
    WARNED_HANDLER,
    WARNED_HELD,   /* stopped until the handlers below it have ended */
    WARNED_OVER,   /* a handler that has ended, or one that was held for it */
    WARNED_READER, /* it only seems to handle the signal, and ends when a handler's output does */
};

struct warned_process {
    pid_t pid;
    uint64_t start_ticks;
    uint64_t program_hash; /* of a handler; else 0 */
    enum warned_role role;
    bool is_paused;
    bool may_forward; /* a shell with a handler below it */
};

/* What one round decides about one process. */
struct plan {
    struct warned_process *earlier; /* NULL unless it is remembered */
    bool handles;
    bool has_handler_below;
    bool is_chosen;
    bool wraps_handler;     /* one that is chosen, or was */
    bool waits_for_handler; /* a shell with such a one in its foreground */
    bool reads_from_below;
    bool reads_from_handler;
};

struct round {
    struct warning *warning;
    struct recipients recipients;
    struct plan *plans; /* in the same order */
    bool may_stop;
    bool has_handler;
};

static void round_cleanup(struct round *round) {
    recipients_cleanup(&round->recipients);
    free(round->plans);
}

#define RECIPIENT_FOREACH(each, round)                                                             \
    for (const struct recipient *each = (round)->recipients.all;                                   \
         each < (round)->recipients.all + (round)->recipients.count; each++)

static struct plan *plan_of(const struct round *round, const struct recipient *recipient) {
    return &round->plans[recipient - round->recipients.all];
}

static bool has_role(const struct plan *plan, enum warned_role role) {
    return plan->earlier && plan->earlier->role == role;
}

static bool is_alive(const struct warned_process *process) {
    struct proc_stat status;
    const int r = proc_stat_read(process->pid, &status);
    return r < 0 ? r != -ESRCH : !status.ended && status.start_ticks == process->start_ticks;
}

static struct warned_process *remember(struct warning *warning, const struct recipient *recipient,
                                       enum warned_role role) {
    struct warned_process *process = &warning->processes[warning->n_processes++];
    *process = (struct warned_process){.pid = recipient->pid,
                                       .start_ticks = recipient->start_ticks,
                                       .program_hash =
                                           role == WARNED_HANDLER ? recipient->program_hash : 0,
                                       .role = role};
    return process;
}

/* ---- Choosing ---- */

/* Whether it only starts commands. Stopping such a process does not affect its children, and keeps
 * it from starting the next command when they end. */
static bool runs_commands(const struct recipient *recipient) {
    return recipient->kind == RECIPIENT_SHELL || recipient->kind == RECIPIENT_RUNNER ||
           (!recipient->catches && (recipient->only_waits || recipient->is_stopped));
}

static void apply_earlier_rounds(const struct round *round, const struct recipient *recipient) {
    struct warning *warning = round->warning;
    struct plan *plan = plan_of(round, recipient);
    /* A worker has its parent's handler, and would save stale state over the checkpoint. */
    bool is_worker = false;
    for (size_t i = 0; i < warning->n_processes; i++) {
        struct warned_process *process = &warning->processes[i];
        if (process->pid == recipient->pid && process->start_ticks == recipient->start_ticks)
            plan->earlier = process;
        else if (process->program_hash != 0 && process->program_hash == recipient->program_hash)
            is_worker = true;
    }
    if (warning->is_resumed && recipient->is_stopped && runs_commands(recipient))
        plan->earlier = remember(warning, recipient, WARNED_HELD);
    plan->handles = has_role(plan, WARNED_HANDLER) ||
                    (recipient->catches && (recipient->kind == RECIPIENT_SHELL ||
                                            (recipient->kind == RECIPIENT_PROGRAM && !is_worker)));
}

static void mark_readers(const struct round *round, const struct recipient *writer) {
    if (writer->output_pipe == 0)
        return;
    RECIPIENT_FOREACH (each, round)
        if (each->input_pipe == writer->output_pipe && !plan_of(round, each)->reads_from_handler) {
            plan_of(round, each)->reads_from_handler = true;
            mark_readers(round, each);
        }
}

/* A filter in Go, Java or Node would die of the signal, and break the handler's pipe. */
static void spare_readers(const struct round *round) {
    RECIPIENT_FOREACH (each, round)
        if (each->kind == RECIPIENT_PROGRAM && !each->always_catches &&
            plan_of(round, each)->handles)
            mark_readers(round, each);
    RECIPIENT_FOREACH (each, round) {
        struct plan *plan = plan_of(round, each);
        if (each->kind == RECIPIENT_PROGRAM && each->always_catches && plan->handles &&
            plan->reads_from_handler && !plan->earlier)
            plan->earlier = remember(round->warning, each, WARNED_READER);
        plan->handles &= !has_role(plan, WARNED_READER);
    }
}

static void mark_ancestors(const struct round *round, const struct recipient *recipient) {
    for (const struct recipient *above = recipient->parent; above; above = above->parent) {
        struct plan *plan = plan_of(round, above);
        plan->has_handler_below |=
            plan_of(round, recipient)->handles &&
            (above->kind == RECIPIENT_SHELL || above->program_hash != recipient->program_hash);
        plan->reads_from_below |=
            above->input_pipe != 0 && above->input_pipe == recipient->output_pipe;
    }
}

static bool means_to_handle(const struct round *round, const struct recipient *recipient) {
    const struct plan *plan = plan_of(round, recipient);
    return plan->handles && !(recipient->catches_all && plan->has_handler_below);
}

/* A program that handles the signal is responsible for its descendants. So is a shell that was
 * already warned, for what its trap has started. */
static bool is_left_to_another(const struct round *round, const struct recipient *recipient) {
    for (const struct recipient *above = recipient->parent; above; above = above->parent)
        if (has_role(plan_of(round, above), WARNED_HANDLER) ||
            (above->kind == RECIPIENT_PROGRAM && means_to_handle(round, above)))
            return true;
    return false;
}

static bool is_in_foreground(const struct recipient *child) {
    return !child->is_background || child->parent->is_background;
}

static void choose(struct round *round, const struct recipient *recipient) {
    struct plan *plan = plan_of(round, recipient);
    const bool was_chosen = has_role(plan, WARNED_HANDLER);
    plan->is_chosen =
        !was_chosen && means_to_handle(round, recipient) && !is_left_to_another(round, recipient);
    if (!plan->is_chosen && !was_chosen)
        return;
    round->has_handler = true;
    for (const struct recipient *child = recipient; child->parent; child = child->parent) {
        plan_of(round, child->parent)->wraps_handler = true;
        plan_of(round, child->parent)->waits_for_handler |= is_in_foreground(child);
    }
}

/* ---- Sending ---- */

static void hold(const struct round *round, const struct recipient *recipient) {
    struct plan *plan = plan_of(round, recipient);
    if (!round->may_stop || !runs_commands(recipient) || !plan->wraps_handler || plan->is_chosen ||
        plan->earlier || plan->reads_from_below || recipient->ignores)
        return;
    (void)kill(recipient->pid, SIGSTOP);
    plan->earlier = remember(round->warning, recipient, WARNED_HELD);
}

static bool may_get_it_twice(const struct round *round, const struct recipient *recipient) {
    for (const struct recipient *child = recipient; child->parent; child = child->parent)
        if (plan_of(round, child->parent)->is_chosen && child->is_background)
            return true;
    return false;
}

static void prepare_handler(const struct round *round, const struct recipient *recipient,
                            usec_t now) {
    struct warning *warning = round->warning;
    struct plan *plan = plan_of(round, recipient);
    if (!plan->is_chosen)
        return;
    struct warned_process *process =
        plan->earlier ? plan->earlier : remember(warning, recipient, WARNED_HANDLER);
    process->is_paused =
        round->may_stop && !warning->is_resumed && may_get_it_twice(round, recipient);
    process->may_forward = recipient->kind == RECIPIENT_SHELL && plan->wraps_handler;
    plan->earlier = process;
    if (process->is_paused) {
        process_stop(recipient->pid);
        warning->pause_may_end = now + PAUSE_MIN_USEC;
        warning->pause_must_end = now + MIN(PAUSE_MAX_USEC, warning->grace / 4);
    }
}

/* A reader of a pipe inside the task needs no signal: it exits at the end of its input, having
 * passed all of it on. */
static bool drains_pipe(const struct round *round, const struct recipient *recipient) {
    return round->warning->n_processes > 0 && recipient->input_pipe != 0 &&
           recipient->input_pipe != round->warning->task_input_pipe;
}

/* A shell runs its trap only once the command in its foreground has ended. */
static bool delays_trap(const struct round *round, const struct recipient *recipient) {
    for (const struct recipient *child = recipient; child->parent; child = child->parent) {
        const struct recipient *shell = child->parent;
        const struct plan *plan = plan_of(round, shell);
        if (!plan->is_chosen)
            continue;
        const uint64_t pipe = child->input_pipe;
        const bool is_log = pipe != 0 && (pipe == shell->output_pipe || pipe == shell->error_pipe);
        const bool follows_handler = round->warning->has_begun || round->warning->is_resumed;
        return shell->kind == RECIPIENT_SHELL && !plan->waits_for_handler &&
               is_in_foreground(child) && !is_log &&
               !(follows_handler && drains_pipe(round, recipient));
    }
    return false;
}

static bool gets_signal(const struct round *round, const struct recipient *recipient) {
    const struct plan *plan = plan_of(round, recipient);
    if (has_role(plan, WARNED_HELD))
        return plan->is_chosen || !plan->wraps_handler;
    if (plan->is_chosen)
        return !round->warning->is_resumed;
    if (recipient->kind == RECIPIENT_PROGRAM && recipient->catches)
        return false;
    if (round->has_handler)
        return !round->warning->is_resumed && !plan->handles && !plan->wraps_handler &&
               delays_trap(round, recipient);
    return !drains_pipe(round, recipient);
}

static void deliver(const struct round *round, const struct recipient *recipient) {
    const struct plan *plan = plan_of(round, recipient);
    const bool is_due = gets_signal(round, recipient);
    if (is_due)
        (void)kill(recipient->pid, round->warning->signal);
    if (!is_due && !plan->is_chosen)
        return;
    const bool is_paused = plan->earlier && plan->earlier->is_paused;
    if (!is_paused && (recipient->is_stopped || has_role(plan, WARNED_HELD)))
        (void)kill(recipient->pid, SIGCONT);
    if (plan->earlier)
        plan->earlier->role = plan->is_chosen ? WARNED_HANDLER : WARNED_OVER;
}

/* The pipe, if any, through which the task is fed from outside. */
static uint64_t find_task_input(const struct round *round) {
    const struct recipient *oldest = round->recipients.all;
    RECIPIENT_FOREACH (each, round)
        if (each->start_ticks < oldest->start_ticks)
            oldest = each;
    return round->recipients.count > 0 && !plan_of(round, oldest)->reads_from_below
               ? oldest->input_pipe
               : 0;
}

int warning_send_round(struct warning *warning, const pid_t *pids, size_t n_pids, usec_t now) {
    AUTO(round) struct round round = {.warning = warning, .may_stop = true};
    round.plans = calloc(n_pids + 1, sizeof *round.plans);
    if (!round.plans ||
        ARRAY_RESERVE(warning->processes, warning->capacity, warning->n_processes + n_pids) < 0)
        return -ENOMEM;
    const int r = recipients_read(pids, n_pids, warning->signal, &round.recipients);
    if (r < 0)
        return r;
    for (size_t i = 0; i < warning->n_processes; i++)
        if (warning->processes[i].role == WARNED_HANDLER && !is_alive(&warning->processes[i]))
            warning->processes[i].role = WARNED_OVER;

    RECIPIENT_FOREACH (each, &round) {
        apply_earlier_rounds(&round, each);
        round.may_stop &= !each->controls_jobs;
    }
    spare_readers(&round);
    RECIPIENT_FOREACH (each, &round)
        mark_ancestors(&round, each);
    if (!warning->has_begun)
        warning->task_input_pipe = find_task_input(&round);
    RECIPIENT_FOREACH (each, &round)
        choose(&round, each);
    RECIPIENT_FOREACH (each, &round) {
        hold(&round, each);
        prepare_handler(&round, each, now);
    }
    RECIPIENT_FOREACH (each, &round)
        deliver(&round, each);
    warning->has_begun = true;
    warning->is_resumed = false;
    warning->is_complete = !round.has_handler;
    return 0;
}

static void end_pause(struct warning *warning) {
    for (size_t i = 0; i < warning->n_processes; i++) {
        struct warned_process *process = &warning->processes[i];
        if (process->is_paused && is_alive(process))
            (void)kill(process->pid, SIGCONT);
        process->is_paused = false;
    }
    warning->pause_may_end = 0;
}

/* Sending a signal wakes the shell at once, so if it sleeps now it has taken the signal. */
static bool is_shell_busy(const struct warned_process *process) {
    struct proc_stat status;
    return process->may_forward && proc_stat_read(process->pid, &status) == 0 &&
           status.start_ticks == process->start_ticks &&
           (status.state == 'R' || status.state == 'D');
}

static bool is_pause_over(const struct warning *warning, usec_t now) {
    if (warning->pause_may_end == 0 || now < warning->pause_may_end)
        return false;
    for (size_t i = 0; now < warning->pause_must_end && i < warning->n_processes; i++)
        if (is_shell_busy(&warning->processes[i]))
            return false;
    return true;
}

bool warning_is_round_due(struct warning *warning, usec_t now) {
    if (warning->signal == 0 || warning->is_complete)
        return false;
    if (is_pause_over(warning, now))
        end_pause(warning);
    for (size_t i = 0; i < warning->n_processes; i++)
        if (warning->processes[i].role == WARNED_HANDLER && !is_alive(&warning->processes[i]))
            return true;
    return !warning->has_begun;
}

usec_t warning_next_check(const struct warning *warning, usec_t now) {
    return warning->signal == 0 || warning->is_complete ? USEC_NEVER : now + CHECK_EVERY_USEC;
}

bool warning_has_ended_handler(const struct warning *warning) {
    for (size_t i = 0; i < warning->n_processes; i++) {
        const struct warned_process *process = &warning->processes[i];
        if (process->role == WARNED_OVER || (process->role == WARNED_HANDLER && !is_alive(process)))
            return true;
    }
    return false;
}

void warning_clear(struct warning *warning) {
    free(warning->processes);
    *warning = (struct warning){0};
}

void warning_call_off(struct warning *warning) {
    end_pause(warning);
    for (size_t i = 0; i < warning->n_processes; i++)
        if (warning->processes[i].role == WARNED_HELD && is_alive(&warning->processes[i]))
            (void)kill(warning->processes[i].pid, SIGCONT);
    warning_clear(warning);
}
