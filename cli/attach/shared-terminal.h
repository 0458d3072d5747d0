/* Lets an attached task use the caller's terminal as a command typed there would.
 *
 * A terminal serves one session, and the task is in another. So the task gets a pseudo-terminal,
 * whose output and modes go to the caller's. Echo, line editing and Ctrl-C stay the work of the
 * caller's terminal. Input is taken from it only when the task waits for some, so that the rest is
 * left for the shell or for others in the pipeline. */
#pragma once

#include "base/units.h"
#include "cli/attach/pty.h"

struct shared_terminal {
    struct pty pty;  /* only its descriptors are used */
    int probe_fd;    /* the task's side again, which never blocks */
    int keyboard_fd; /* the caller's terminal, which never blocks; -1 once it has hung up */
    int screen_fd;   /* the same, for writing */
    struct termios first_modes; /* of the task's side */
    struct termios task_modes;
    struct termios caller_modes; /* while `has_task_modes` */
    bool has_task_modes;         /* the caller's terminal is set to the task's modes */
    bool is_foreground;
    bool holds_return;    /* a carriage return that a newline may follow */
    bool is_cut_off;      /* the task has no way to the keyboard any more */
    usec_t look_at;       /* monotonic: when to see again whether the task waits; or USEC_NEVER */
    usec_t look_interval; /* doubles while the task is not waiting for input */
    usec_t search_at;     /* monotonic: no search for pollers before this */
};

#define SHARED_TERMINAL_CLOSED                                                                     \
    ((struct shared_terminal){.pty = PTY_CLOSED,                                                   \
                              .probe_fd = -1,                                                      \
                              .keyboard_fd = -1,                                                   \
                              .screen_fd = -1,                                                     \
                              .look_at = USEC_NEVER})

/* Stays closed if the caller has no controlling terminal. The other calls then do nothing. */
int shared_terminal_open(struct shared_terminal *terminal);
/* Copies what output is left. */
void shared_terminal_drain(struct shared_terminal *terminal);
/* Drains it. With `keeps_modes`, those that the task has set stay, as stty's must.
 */
void shared_terminal_close(struct shared_terminal *terminal, bool keeps_modes);

/* Gives the caller's terminal its own modes back, until the next step in the foreground. */
void shared_terminal_restore_modes(struct shared_terminal *terminal);
/* Call this after being stopped and continued. It makes the next step due at once. */
void shared_terminal_resume(struct shared_terminal *terminal);
void shared_terminal_copy_size(const struct shared_terminal *terminal);
/* For the signal of a key such as Ctrl-C. False unless it has gone to a job of a shell in the task.
 */
bool shared_terminal_signal_inner_job(const struct shared_terminal *terminal, int number);
/* For a caller in the background that no shell will bring back: reads find the end of the input. */
void shared_terminal_cut_off(struct shared_terminal *terminal);

/* Returns the moment at which the next step is due even if no descriptor is ready. */
usec_t shared_terminal_prepare_poll(const struct shared_terminal *terminal,
                                    struct pollfd fds[PTY_POLL_FDS]);
/* Returns 0, or SIGTTIN or SIGTTOU if a command typed at the terminal would now be stopped. */
int shared_terminal_step(struct shared_terminal *terminal, const struct pollfd fds[PTY_POLL_FDS]);
