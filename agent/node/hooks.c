#include "agent/node/internal.h"
#include "agent/runtime/verdict.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/requeue.h"
#include "systemd/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <sysexits.h>

#define RETRY_USEC (200 * USEC_PER_MSEC)
#define PAUSE_MIN_USEC (5 * USEC_PER_SEC)
#define PAUSE_MAX_USEC (300 * USEC_PER_SEC)

void hook_run_clear(struct hook_run *run) {
    sd_event_source_disable_unref(run->verdict);
    *run = (struct hook_run){0};
}

static int on_pause_over(UNUSED sd_event_source *source, UNUSED uint64_t due, void *userdata) {
    struct node *node = userdata;
    node->prolog_fault.text[0] = '\0';
    deferred_arm(node->wake_source);
    return 0;
}

int hooks_init(struct node *node) {
    return timer_new(node->event, on_pause_over, node, &node->prolog_fault.timer);
}

void hooks_forget_fault(struct node *node) {
    node->prolog_fault.pause = 0;
    if (node->prolog_fault.text[0])
        timer_arm(node->prolog_fault.timer, 0);
}

/* Tasks that were placed together fail together, which counts once. */
static void note_fault(struct node *node, const char *failure) {
    struct prolog_fault *fault = &node->prolog_fault;
    if (fault->text[0])
        return;
    (void)snprintf(fault->text, sizeof fault->text, "its prolog %s", failure);
    fault->pause = MIN(MAX(2 * fault->pause, PAUSE_MIN_USEC), PAUSE_MAX_USEC);
    timer_arm(fault->timer, now_monotonic() + fault->pause);
    deferred_arm(node->wake_source);
}

static void end_prolog(struct execution *execution, const struct errand_verdict *verdict) {
    struct record *record = execution->record;
    if (!verdict->failure[0]) {
        execution->node->prolog_fault.pause = 0;
        if (execution->ledger->stopping == END_NONE) {
            start_queue_request(execution);
            return;
        }
    } else if (verdict->exit_code != EX_NOPERM) {
        note_fault(execution->node, verdict->failure);
    } else if (record_claim(record, record_serial(record), CLAIMANT_REFUSED)) {
        (void)snprintf(record->failure, sizeof record->failure,
                       "The node's prolog refused the task. It %.210s", verdict->failure);
    }
    (void)record_claim(record, record_serial(record), CLAIMANT_WITHDRAWN);
}

static void end_run(struct execution *execution, const struct errand_verdict *verdict) {
    const struct ledger *ledger = execution->ledger;
    const bool is_prolog = execution->hook.is_prolog_due;
    const struct log_fields fields = {.job = ledger->id.job,
                                      .has_task = true,
                                      .task = ledger->id.task,
                                      .queue = ledger_queue(ledger)};
    if (verdict->failure[0])
        log_event(EVENT_HOOK_FAILED, &fields, "The %s of attempt %s %s.",
                  is_prolog ? "prolog" : "epilog", attempt_name(ledger->id).text, verdict->failure);
    hook_run_clear(&execution->hook);
    if (is_prolog)
        end_prolog(execution, verdict);
    else
        execution->record->is_epilog_due = false;
}

static void retry_or_end(struct execution *execution, const struct errand_verdict *verdict) {
    execution->hook.next_try = now_monotonic() + RETRY_USEC;
    if (execution->hook.next_try > execution->hook.give_up_at)
        end_run(execution, verdict);
}

static int on_verdict(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                      void *userdata) {
    struct execution *execution = userdata;
    struct errand_verdict verdict;
    const bool is_whole = verdict_read(fd, &verdict);
    execution->hook.verdict = sd_event_source_disable_unref(execution->hook.verdict);
    if (is_whole)
        end_run(execution, &verdict);
    else
        retry_or_end(execution, &verdict);
    execution_wake(execution);
    return 0;
}

/* Not CUDA's and ROCm's variables, whose numbers hold only inside the task. */
static bool add_devices(char ***variables, const struct execution *execution) {
    const struct attempt_booking booking = execution_booking(execution);
    AUTO(strings_free) char **all = NULL;
    if (!devices_add_variables(execution->node, &booking.devices, &all))
        return false;
    for (size_t i = 0; all && all[i]; i++)
        if (text_after(all[i], "CAPSCHED_") && strings_append(variables, all[i]) < 0)
            return false;
    return true;
}

/* All come from the record, which is what the next agent has. */
static bool add_facts(char ***variables, const struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    return environment_add(variables, text_format("CAPSCHED_JOB_ID=%" PRId64, ledger->id.job)) &&
           environment_add(variables,
                           text_format("CAPSCHED_TASK_INDEX=%" PRIu32, ledger->id.task)) &&
           environment_add(variables,
                           text_format("CAPSCHED_ATTEMPT=%" PRIu32, ledger->id.attempt)) &&
           environment_add(variables, text_format("CAPSCHED_UID=%" PRIu32, ledger->uid)) &&
           environment_add(variables, text_format("CAPSCHED_QUEUE=%s", ledger_queue(ledger))) &&
           environment_add(variables,
                           text_format("CAPSCHED_NODE=%s", execution->node->config->node.name)) &&
           environment_add(
               variables, text_format("CAPSCHED_CPUS=%s", format_milli(ledger->cpus_milli).text)) &&
           environment_add(variables,
                           text_format("CAPSCHED_MEMORY=%" PRId64, ledger->memory_bytes)) &&
           add_devices(variables, execution);
}

static bool add_outcome(char ***variables, const struct execution *execution) {
    struct outcome_message message;
    const struct attempt_outcome outcome = outcome_describe(execution, &message);
    const enum end_reason ended_as = end_reason_for_people(outcome.reason, outcome.message);
    const char *reason = outcome.never_ran ? "not-started" : end_reason_names[ended_as];
    return environment_add(variables, text_format("CAPSCHED_REASON=%s", reason)) &&
           (outcome.exit_code < 0 ||
            environment_add(variables, text_format("CAPSCHED_EXIT_CODE=%d", outcome.exit_code))) &&
           (outcome.signal == 0 ||
            environment_add(variables, text_format("CAPSCHED_SIGNAL=%d", outcome.signal)));
}

static int send_hook(struct execution *execution, enum errand_kind kind, char *program) {
    const struct node *node = execution->node;
    AUTO(strings_free) char **variables = NULL;
    if (!add_facts(&variables, execution) ||
        (kind == ERRAND_EPILOG && !add_outcome(&variables, execution)))
        return -ENOMEM;
    const struct errand errand = {.kind = kind,
                                  .time_limit = node->config->node.hook_timeout,
                                  .command = (char *[]){program, NULL},
                                  .environment = variables,
                                  .owner.uid = execution->ledger->uid};
    const int fd = errands_send(node, &errand, execution);
    return fd < 0 ? fd
                  : verdict_watch(node->event, fd, on_verdict, execution, &execution->hook.verdict);
}

/* `program` is NULL if a reload has taken it away. */
static usec_t follow(struct execution *execution, enum errand_kind kind, char *program,
                     usec_t now) {
    struct hook_run *run = &execution->hook;
    if (run->verdict)
        return USEC_NEVER;
    if (now < run->next_try)
        return run->next_try;
    if (run->give_up_at == 0)
        run->give_up_at = usec_add(now, execution->node->config->node.hook_timeout);
    const int r = program ? send_hook(execution, kind, program) : 0;
    const struct errand_verdict verdict = r < 0 ? verdict_of_error(r) : (struct errand_verdict){0};
    if (!program || r == -EOPNOTSUPP)
        end_run(execution, &verdict);
    else if (r < 0)
        retry_or_end(execution, &verdict);
    return run->verdict ? USEC_NEVER : MAX(run->next_try, now);
}

bool hooks_begin(struct execution *execution) {
    const struct node_config *config = &execution->node->config->node;
    execution->record->is_epilog_due = config->epilog != NULL;
    execution->hook.is_prolog_due = config->prolog != NULL;
    if (config->prolog)
        execution_wake(execution);
    return config->prolog != NULL;
}

usec_t hooks_follow_prolog(struct execution *execution, usec_t now) {
    struct record *record = execution->record;
    if (!execution->hook.is_prolog_due)
        return USEC_NEVER;
    /* A task that has not started has no work to save, and so needs no grace. */
    if (execution->ledger->stopping != END_NONE)
        (void)record_claim(record, record_serial(record), CLAIMANT_WITHDRAWN);
    if (record_claimant(record) == CLAIMANT_NONE)
        return follow(execution, ERRAND_PROLOG, execution->node->config->node.prolog, now);
    hook_run_clear(&execution->hook);
    return USEC_NEVER;
}

usec_t hooks_follow_epilog(struct execution *execution, usec_t now) {
    return hooks_await_epilog(execution)
               ? follow(execution, ERRAND_EPILOG, execution->node->config->node.epilog, now)
               : USEC_NEVER;
}

/* The record is cleared just before the verdict is sent. */
bool hooks_await_epilog(const struct execution *execution) {
    return execution->record->is_epilog_due || execution->hook.verdict;
}
