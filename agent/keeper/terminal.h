/* A task's controlling terminal.
 *
 * When a session's leader exits, the kernel sends HUP to the terminal's foreground group, and with
 * it to whatever is still writing the command's output. A command that is typed at a shell is not
 * the leader. So here too the task's first process only holds the terminal, as a shell would, and
 * the command is its child. */
#pragma once

#include "agent/keeper/records.h"

#define TERMINAL_HOLD_OPTION "--hold-terminal"

/* For the leader of a session that has a terminal. Returns 0 in a new process, which leads the
 * foreground group and is to run the command. The caller goes on to
 * terminal_hold(), or gets a negative errno. `reports_fd` is BUNDLE_REPORTS, or -1. */
int terminal_fork_command(struct record *record, int reports_fd);
/* Waits for that process, and ends as it did. */
_Noreturn void terminal_hold(const char *command_pid);
