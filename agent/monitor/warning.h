/* Passing a warning to a task's processes so that it does not destroy the checkpoint that it asks
 * for. It goes in rounds. The first reaches the handlers: the processes that catch the signal, less
 * their own workers. The shells around them are stopped, so that none goes on to its next command.
 * Whenever a handler has ended there is another round, and the one that finds no handler left sends
 * the signal to the rest. The agent and the keeper both use this. */
#pragma once

#include "base/units.h"

#include <stddef.h>
#include <sys/types.h>

struct warned_process;

/* All zeroes is no warning. */
struct warning {
    int signal;
    bool is_resumed; /* someone else has sent the first round */
    bool has_begun;
    bool is_complete;
    uint64_t task_input_pipe;
    usec_t grace;         /* what is left of it; the caller sets it before each round */
    usec_t pause_may_end; /* 0 if no handler is paused */
    usec_t pause_must_end;
    struct warned_process *processes;
    size_t n_processes;
    size_t capacity;
};

/* Leaves the processes as they are. */
void warning_clear(struct warning *warning);

/* Whether warning_send_round() has something to do. This is cheap. */
bool warning_is_round_due(struct warning *warning, usec_t now);
/* `pids` are all the task's processes. After a failure nothing has been sent. */
int warning_send_round(struct warning *warning, const pid_t *pids, size_t n_pids, usec_t now);
/* When to ask again, or USEC_NEVER. */
usec_t warning_next_check(const struct warning *warning, usec_t now);
/* Whether a process that got the signal has ended since. */
bool warning_has_ended_handler(const struct warning *warning);
/* Lets those run on that it has stopped, and clears it. */
void warning_call_off(struct warning *warning);
