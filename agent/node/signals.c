/* The signals that a task's users send it, and the one that it asked for before its time limit. */
#include "agent/monitor/recipient.h"
#include "agent/node/internal.h"

#include <limits.h>
#include <signal.h>

/* A signal that is due at the start would end a program that has no handler yet. */
#define START_UP_USEC (30 * USEC_PER_SEC)

static _Atomic uint64_t *pending_for(struct execution *execution, enum signal_target target) {
    return target == SIGNAL_TO_COMMAND ? &execution->ledger->group_signals
                                       : &execution->other_signals[target];
}

static uint64_t bit_of(int signal) {
    return UINT64_C(1) << (signal - 1);
}

void signals_queue(struct execution *execution, int signal, enum signal_target target) {
    if (signal < 1 || (size_t)signal > sizeof(uint64_t) * CHAR_BIT || target >= SIGNAL_TARGET_COUNT)
        return;
    _Atomic uint64_t *pending = pending_for(execution, target);
    /* They go out in the order of their numbers, which would put an earlier STOP last. */
    if (signal == SIGCONT)
        *pending &= ~bit_of(SIGSTOP);
    *pending |= bit_of(signal);
    execution_wake(execution);
}

bool signals_are_pending(struct execution *execution) {
    for (int target = 0; target < SIGNAL_TARGET_COUNT; target++)
        if (*pending_for(execution, target) != 0)
            return true;
    return false;
}

static bool is_in_step(const struct recipient *recipient) {
    const struct recipient *above = recipient->parent;
    while (above && !above->launches_step)
        above = above->parent;
    return above && !recipient->launches_step;
}

static void signal_steps(const struct execution *execution, int signal) {
    AUTO_FREE pid_t *pids = NULL;
    size_t n_pids = 0;
    AUTO(recipients) struct recipients recipients = {0};
    if (cgroup_task_list(execution->cgroup, &pids, &n_pids) < 0 ||
        recipients_read(pids, n_pids, signal, &recipients) < 0)
        return;
    for (size_t i = 0; i < recipients.count; i++)
        if (is_in_step(&recipients.all[i]))
            (void)kill(recipients.all[i].pid, signal);
}

static void send_one(const struct execution *execution, int signal, enum signal_target target) {
    const bool leader_runs = record_is_running(execution->record);
    if (target == SIGNAL_TO_STEPS)
        signal_steps(execution, signal);
    else if (target == SIGNAL_TO_ALL || (target == SIGNAL_TO_COMMAND && !leader_runs))
        (void)cgroup_task_signal(execution->cgroup, signal);
    else if (target == SIGNAL_TO_COMMAND)
        record_signal_group(execution->record, signal);
    else if (leader_runs)
        record_signal_command(execution->record, signal);
}

void signals_send(struct execution *execution) {
    for (int target = 0; target < SIGNAL_TARGET_COUNT; target++) {
        _Atomic uint64_t *pending = pending_for(execution, target);
        while (*pending != 0) {
            const int signal = __builtin_ctzll(*pending) + 1;
            send_one(execution, signal, target);
            *pending &= ~bit_of(signal);
        }
    }
}

static usec_t limit_lead(const struct ledger *ledger) {
    const usec_t asked = ledger->limit_signal_before_sec * USEC_PER_SEC;
    return asked < ledger->time_limit
               ? asked
               : MAX(ledger->time_limit / 2, ledger->time_limit - START_UP_USEC);
}

void signals_follow_raised_limit(struct execution *execution, usec_t now) {
    struct ledger *ledger = execution->ledger;
    if ((ledger->frozen ? ledger->time_left : ledger->time_limit_at - now) > limit_lead(ledger))
        ledger->limit_signal &= (uint8_t)~LEDGER_SIGNAL_SENT;
}

usec_t signals_follow_limit(struct execution *execution, usec_t now) {
    struct ledger *ledger = execution->ledger;
    if (ledger->limit_signal == 0 || ledger->limit_signal & LEDGER_SIGNAL_SENT ||
        ledger->time_limit == USEC_NEVER || ledger->stopping != END_NONE)
        return USEC_NEVER;
    const usec_t lead = limit_lead(ledger);
    if (now < ledger->time_limit_at - lead)
        return ledger->time_limit_at - lead;
    signals_queue(execution, ledger->limit_signal, ledger->limit_signal_to);
    ledger->limit_signal |= LEDGER_SIGNAL_SENT;
    return USEC_NEVER;
}
