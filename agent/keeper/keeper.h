/* capsched-keeper is the parent of every task, so that the agent can come and go.
 *
 * It is two processes. The worker serves the agent and starts tasks. The supervisor, its parent,
 * is a subreaper: it restarts a worker that dies, and inherits that worker's tasks. Each writes a
 * child's exit status into its record first and reaps it only then, so that a crash in between
 * leaves the status with the kernel, for the supervisor to find. */
#pragma once

#include "agent/keeper/records.h"
#include "base/macro.h"

#include <limits.h>

#define KEEPER_PROGRAM "capsched-keeper"

enum keeper_role {
    ROLE_SUPERVISOR,
    ROLE_WORKER,
};

struct keeper {
    char **arguments;
    char program[PATH_MAX]; /* where an upgrade puts the new binary */
    const char *state_directory;
    bool is_private; /* started by an agent: it ends when it has neither agent nor task */
    enum keeper_role role;
    pid_t supervisor;
    pid_t worker; /* 0 while there is none */
    int lock_fd;
    int listen_fd;
    struct records *records;
};

/* Both return the process's exit code. A worker's EXIT_SUCCESS means that the keeper is done. */
int supervisor_run(struct keeper *keeper);
int serve_run(struct keeper *keeper);

/* Executes the binary on disk in place of this process. It returns if that fails, or if
 * that binary's --check does. */
void keeper_reexecute(const struct keeper *keeper);
/* Takes up what keeper_reexecute() handed over. False if this is a fresh start. */
bool keeper_resume(struct keeper *keeper);

/* sd_notify(), without loading libsystemd into a process that forks for every task. */
void keeper_notify(const struct keeper *keeper, const char *state);

/* Prints an error with the text of `error`, a negative errno, which it returns. */
int keeper_log_errno(int error, const char *format, ...) PRINTF_LIKE(2);
