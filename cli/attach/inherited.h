/* The descriptors that `run` has inherited, and passes on to its task under the same numbers. */
#pragma once

#include "base/varlink.h"

/* To be sent beside Submit and Attach: the standard streams, and a bundle of the others or -1. */
struct inherited {
    int fds[VARLINK_FDS_MAX];
    int reports_fd; /* gives each enum holder_report; -1 if the task has no terminal */
};

#define INHERITED_STREAMS                                                                          \
    ((struct inherited){.fds = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, -1}, .reports_fd = -1})

/* `terminal_fd`, unless it is -1, becomes the task's controlling terminal, and takes the place of
 * each descriptor that is ours. Returns an exit status, after saying why. */
int inherited_collect(struct inherited *inherited, int terminal_fd);
/* Closes the bundle and the inherited descriptors once the task has them. Our copies would keep a
 * pipe open after the task has closed it. */
void inherited_release(struct inherited *inherited);
