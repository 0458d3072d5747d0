/* A line of ours at the end of a task's error file. The keeper writes it in a process with the
 * owner's identity, since the path may lead anywhere, or hang. The same process removes the copy of
 * the task's script, if one was made. */
#pragma once

#include "agent/keeper/defaults.h"
#include "agent/keeper/protocol.h"
#include "agent/keeper/records.h"

/* How a note begins whose cause is no limit and no reclaim. */
#define NOTE_STOPPED "The task was stopped."

/* The payload of a KEEPER_NOTE. `target` is an encoded launch with the identity and the path.
 * `opening` is NULL if nothing is to be written. It may be empty, and `message` NULL. */
int note_encode(const struct record *record, const void *target, size_t target_bytes,
                const char *opening, const char *message, void **ret_data, size_t *ret_bytes);
/* In the keeper. An attempt gets one note at most. */
void note_start(const struct keeper_message *request, struct record *record,
                const struct defaults *defaults);
