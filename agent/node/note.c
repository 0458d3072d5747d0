/* Which ends of a task are also told in its error file, where its owner looks first. */
#include "agent/keeper/note.h"

#include "agent/keeper/launch.h"
#include "agent/node/internal.h"
#include "agent/node/link.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

/* Every attempt of a task gets the same name, so the next one clears up after a power cut. The hash
 * keeps apart the jobs of unrelated machines that share the directory. */
struct copy_name note_copy_name(const struct order *order) {
    const struct job_launch *launch = order->start->launch;
    struct copy_name name = {""};
    if (!launch->script)
        return name;
    uint64_t hash = hash_string(launch->script);
    for (char *const *variable = launch->environment; variable && *variable; variable++)
        hash = hash_u64(hash ^ hash_string(*variable));
    (void)snprintf(name.text, sizeof name.text, "capsched-%" PRId64 ".%" PRIu32 "-%08" PRIx32,
                   order->id.job, order->id.task, (uint32_t)hash);
    return name;
}

void note_remember_target(struct execution *execution, const struct order *order) {
    const struct order_start *start = order->start;
    const struct job_launch *launch = start->launch;
    const char *command = launch->command[0];
    AUTO_FREE char *script = !launch->script     ? NULL
                             : command[0] == '/' ? strdup(command)
                                                 : text_format("%s/%s", launch->directory, command);
    const struct copy_name copy_name = note_copy_name(order);
    const struct launch target = {.uid = start->credentials.uid,
                                  .gid = start->credentials.gid,
                                  .groups = start->credentials.groups,
                                  .n_groups = start->credentials.n_groups,
                                  .error_path = start->error_path,
                                  .command = (char *[]){script, NULL},
                                  .copy_name = copy_name.text};
    struct ledger *ledger = execution->ledger;
    AUTO_FREE void *encoded = NULL;
    size_t bytes = 0;
    if ((!start->error_path && !script) || launch_encode(&target, &encoded, &bytes) < 0)
        return;
    if (bytes <= ledger_free_bytes(ledger)) {
        memcpy(ledger->data + ledger->note_offset, encoded, bytes);
        ledger->note_bytes = (uint16_t)bytes;
    } else {
        execution->large_note_target = MOVE(encoded);
        execution->large_note_target_bytes = bytes;
    }
}

/* What comes before the outcome's message, or NULL if there is nothing to tell. */
static const char *opening(const struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    switch (ledger->reason) {
    case END_OUT_OF_MEMORY:
    case END_OVER_VMEM:
    case END_TIMEOUT:
    case END_LEFT_RUNNING:
        return "";
    case END_RECLAIMED:
        return "The task was reclaimed.";
    case END_NODE_PRESSURE:
        return "The task was evicted.";
    case END_REQUEUED:
        return "The task was requeued.";
    case END_CANCELLED:
        return ledger_cause(ledger) ? NOTE_STOPPED : NULL;
    case END_NODE_LOST:
        return ledger_cause(ledger) || execution->record->state == PROCESS_LOST ? NOTE_STOPPED
                                                                                : NULL;
    case END_EXITED:
    case END_SIGNALED:
        return ledger->suspension.count > 0 ? "" : NULL;
    default:
        return NULL;
    }
}

/* A suspension is told only at the end, since a line could otherwise come in the middle of one of
 * the task's own. */
static const char *describe(const struct execution *execution, struct outcome_message *message) {
    const struct suspension *suspension = &execution->ledger->suspension;
    const char *text = outcome_describe(execution, message).message;
    if (text || suspension->count == 0 || *opening(execution))
        return text;
    static const char *const purposes[SUSPENSION_PURPOSE_COUNT] = {
        [SUSPENDED_FOR_GUARANTEE] = "to give back what it had borrowed",
        [SUSPENDED_FOR_PART] = "to give a teammate their part of the queue",
        [SUSPENDED_FOR_TURN] = "to give someone else their turn",
        [SUSPENDED_FOR_UNIT] = "to make room for another queue's one whole unit of a resource",
    };
    char times[32] = "once";
    if (suspension->count > 1)
        (void)snprintf(times, sizeof(times), "%" PRIu32 " times", suspension->count);
    (void)snprintf(message->text, sizeof(message->text),
                   "The task was suspended %s, for %s in all, %s%s. It kept its %s of work.", times,
                   format_duration(suspension_time(suspension, now_monotonic())).text,
                   suspension->count > 1 ? "the last time " : "",
                   purposes[suspension->purpose % SUSPENSION_PURPOSE_COUNT],
                   format_duration(suspension->kept).text);
    return message->text;
}

bool note_is_owed(const struct execution *execution) {
    return (opening(execution) || execution->record->has_script_copy) &&
           record_claimant(execution->record) > 0 &&
           (execution->ledger->note_bytes > 0 || execution->large_note_target) &&
           execution->record->note_writer >= 0;
}

static int encode_note(const struct execution *execution, void **ret_data, size_t *ret_bytes) {
    const struct ledger *ledger = execution->ledger;
    const void *large = execution->large_note_target;
    struct outcome_message message;
    return note_encode(
        execution->record, large ? large : ledger->data + ledger->note_offset,
        large ? execution->large_note_target_bytes : ledger->note_bytes, opening(execution),
        opening(execution) ? describe(execution, &message) : NULL, ret_data, ret_bytes);
}

int note_send(const struct execution *execution) {
    struct keeper_message request = KEEPER_MESSAGE(KEEPER_NOTE);
    AUTO_FREE void *payload = NULL;
    const int r = encode_note(execution, &payload, &request.payload_bytes);
    if (r < 0)
        return r;
    request.slot = execution->slot;
    request.serial = record_serial(execution->record);
    request.payload = payload;
    return link_send(execution->node->link, &request);
}
