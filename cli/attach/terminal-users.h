/* What the processes on a task's pseudo-terminal are doing, which the kernel tells only in
 * roundabout ways. `terminal_fd` is from terminal_open_probe(). */
#pragma once

#include <stdbool.h>

/* Opens the side that programs use once more, so that it never blocks. -1 on failure. */
int terminal_open_probe(int master_fd);
/* Whether the command is a shell that has put a job of its own in the foreground. */
bool terminal_has_inner_job(int master_fd);
/* Whether the leader of the terminal's foreground group is stopped. */
bool terminal_is_stopped(int master_fd);
/* Whether a process is blocked in read(). This is cheap. */
bool terminal_has_reader(int terminal_fd);
/* Whether a process sleeps in select(), poll() or epoll_wait() for it. This reads /proc, and takes
 * some milliseconds. */
bool terminal_has_poller(int terminal_fd);
