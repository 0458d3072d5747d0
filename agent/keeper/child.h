/* The keeper's children, from fork to exec. They may block for ever on a user's path, so nobody
 * waits for them: each leaves the cause of a failure in its record, and exits. */
#pragma once

#include "agent/keeper/defaults.h"
#include "agent/keeper/protocol.h"
#include "agent/keeper/records.h"

/* The exit codes of a child that has a `failure`. The last two are the shell's. */
enum {
    EXIT_LAUNCH_FAILED = 1,
    EXIT_NO_DIRECTORY = 2, /* or a file system that it needs is not mounted */
    EXIT_NO_OUTPUT = 3,
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_FOUND = 127,
};

/* Both return the child's ID. A task's child runs only if it claims the record. */
pid_t child_start_task(const struct keeper_message *request, struct record *record,
                       const struct defaults *defaults);
pid_t child_start_note(const struct keeper_message *request, const struct defaults *defaults);

/* For a process that the keeper has forked. */
struct launch;
int child_become_user(const struct launch *launch);
