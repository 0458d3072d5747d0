/* A pseudo-terminal for an attached task, and the copying between it and the caller's streams. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

enum {
    PTY_POLL_FDS = 2,
    PTY_BUFFER_BYTES = 4096,
};

struct pty {
    int master_fd;
    int task_fd; /* kept open, for the next agent if this one restarts */
    bool is_started;
    bool is_raw;
    bool input_ended;
    bool is_mid_line;
    struct termios saved_modes;
    char input[PTY_BUFFER_BYTES]; /* typed, and not yet taken by the task's terminal */
    size_t input_bytes;
};

#define PTY_CLOSED ((struct pty){.master_fd = -1, .task_fd = -1})

int pty_open(struct pty *pty);
/* Copies what output is left, and gives the caller's terminal its modes back. */
void pty_close(struct pty *pty);

/* Hands the keyboard to the task. Until then Ctrl-C is the caller's, to give up waiting. */
void pty_start(struct pty *pty);
void pty_restore_modes(struct pty *pty);
void pty_copy_size(const struct pty *pty);

void pty_prepare_poll(const struct pty *pty, struct pollfd fds[PTY_POLL_FDS]);
/* A negative errno if the task's output cannot be written. */
int pty_copy(struct pty *pty, const struct pollfd fds[PTY_POLL_FDS]);
