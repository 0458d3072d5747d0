/* What a task's processes would do with a signal, and how they are related, as far as /proc shows.
 */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

enum recipient_kind {
    RECIPIENT_PROGRAM,
    RECIPIENT_SHELL,
    /* These two catch signals only to pass them on, or to tidy up and exit. */
    RECIPIENT_RUNNER, /* like a shell, it starts a command when the last has ended */
    RECIPIENT_TOOL,
};

struct recipient {
    pid_t pid;
    pid_t parent_pid;
    uint64_t start_ticks;
    struct recipient *parent; /* NULL if that is not among them */
    enum recipient_kind kind;
    uint64_t program_hash; /* of the path of what it runs; 0 if that is hidden */
    uint64_t input_pipe;   /* inode numbers; 0 for a stream that is no pipe */
    uint64_t output_pipe;
    uint64_t error_pipe;

    bool catches; /* or blocks the signal, or waits for it */
    /* It catches signals that nobody has a use for, as bash does for an EXIT trap and Go always, so
     * catching this one proves nothing. */
    bool catches_all;
    bool always_catches; /* that, or its runtime catches TERM whatever the program asks for */
    bool ignores;
    bool is_stopped;
    bool launches_step;
    bool only_waits;    /* its one thread waits for a child to end */
    bool is_background; /* a script started it, or one above it, with & */
    bool controls_jobs; /* a shell that would notice if a child were stopped */
};

struct recipients {
    struct recipient *all; /* by PID */
    size_t count;
};

static inline void recipients_cleanup(struct recipients *recipients) {
    free(recipients->all);
}

/* Leaves out the processes that have ended. */
int recipients_read(const pid_t *pids, size_t n_pids, int signal, struct recipients *ret);
