/* Crash points, for testing recovery. They exist only in builds with -DCAPSCHED_CRASH_POINTS.
 *
 * CAPSCHED_CRASH_AT=NAME makes a process that reaches CRASH_POINT("NAME") kill itself with
 * SIGKILL. With CAPSCHED_CRASH_ONCE=FILE as well, it does so only if it can create FILE: a program
 * that is restarted with the same environment then gets past the point, and the test can tell that
 * the point was reached. */
#pragma once

#ifdef CAPSCHED_CRASH_POINTS

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static inline void crash_if_armed(const char *name) {
    const char *armed = getenv("CAPSCHED_CRASH_AT");
    if (!armed || strcmp(armed, name) != 0)
        return;
    const char *marker = getenv("CAPSCHED_CRASH_ONCE");
    if (!marker || mknod(marker, S_IFREG | 0644, 0) == 0)
        (void)kill(getpid(), SIGKILL);
}

#define CRASH_POINT(name) crash_if_armed(name)

#else

#define CRASH_POINT(name) ((void)0)

#endif
