/* A pseudo-terminal for an attached task, and the copying between it and the caller's streams. */
#pragma once

#include "base/units.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

/* How often to check, since no signal tells a background job that it is now in the foreground. */
#define PTY_BACKGROUND_INTERVAL (128 * USEC_PER_MSEC)

enum {
    PTY_POLL_FDS = 2,
    PTY_BUFFER_BYTES = 4096,
    /* More than the kernel buffers, so that a writer that outlives the job cannot keep `run` from
     * exiting. */
    PTY_DRAIN_READS_MAX = 256,
};

struct pty {
    int master_fd;
    int task_fd; /* kept open, for the next agent if this one restarts */
    bool is_started;
    bool is_in_background; /* so the keyboard is not ours */
    bool is_raw;
    bool input_ended;
    bool is_mid_line;
    bool was_interrupted; /* the last key was Ctrl-C, which only the task has had */
    struct termios saved_modes;
    char input[PTY_BUFFER_BYTES]; /* typed, and not yet taken by the task's terminal */
    size_t input_bytes;
};

#define PTY_CLOSED ((struct pty){.master_fd = -1, .task_fd = -1})

/* It gets the modes of `model_fd`, if that is a terminal and we are not in its background,
 * where they are those of the shell's line editor. */
int pty_open(struct pty *pty, int model_fd);
/* Copies what output is left. */
void pty_drain(const struct pty *pty);
/* Drains it, and gives the caller's terminal its modes back. */
void pty_close(struct pty *pty);

/* Hands the keyboard to the task, once we are in the foreground. Until then Ctrl-C is the caller's,
 * to give up waiting. */
void pty_start(struct pty *pty);
void pty_restore_modes(struct pty *pty);
void pty_copy_size(const struct pty *pty);
/* Whether the task is reading its terminal while we are in the background. A command typed at the
 * shell would get SIGTTIN for that. */
bool pty_is_read_in_background(const struct pty *pty);
void pty_end_input(struct pty *pty);

/* Returns the moment at which to call pty_copy() even if no descriptor is ready. */
usec_t pty_prepare_poll(const struct pty *pty, struct pollfd fds[PTY_POLL_FDS]);
/* A negative errno if the task's output cannot be written. */
int pty_copy(struct pty *pty, const struct pollfd fds[PTY_POLL_FDS]);
