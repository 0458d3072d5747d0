/* The lock outlasts a `kill -9` in two ways. The signal returns at once, while the agent's threads
 * may be in a sync for seconds. And a child that the agent was just starting has copies of all its
 * descriptors until it executes its program. So the lock's file has the holder's PID, which tells
 * these from a second agent. */
#include "agent/runtime/state-lock.h"

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/file.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

/* For a holder that cannot be seen: such a child, or an agent in another PID namespace. */
#define PATIENCE_USEC (10 * USEC_PER_SEC)
#define PAUSE_USEC (5 * USEC_PER_MSEC)

static unsigned long long status_number(const char *status, const char *key) {
    const char *line = strstr(status, key);
    return line ? strtoull(line + strlen(key), NULL, 16) : 0;
}

enum life agent_life(pid_t pid) {
    char path[32];
    AUTO_FREE char *status = NULL;
    (void)snprintf(path, sizeof(path), "/proc/%d/status", pid);
    /* /proc may hide the processes of other users. */
    if (file_read(AT_FDCWD, path, SIZE_MAX, &status, NULL) < 0)
        return kill(pid, 0) < 0 && errno == ESRCH ? LIFE_OVER : LIFE_RUNNING;
    if (strstr(status, "\nState:\tZ") || strstr(status, "\nState:\tX"))
        return status_number(status, "\nThreads:") > 1 ? LIFE_ENDING : LIFE_OVER;
    const bool is_killed = status_number(status, "\nShdPnd:") >> (SIGKILL - 1) & 1;
    const bool has_lost_memory = !strstr(status, "\nVmSize:");
    return is_killed || has_lost_memory || status_number(status, "\nCoreDumping:") ? LIFE_ENDING
                                                                                   : LIFE_RUNNING;
}

static enum life holder_life(int fd) {
    char text[32];
    const pid_t pid = file_reread(fd, text, sizeof(text)) > 0 ? (pid_t)strtol(text, NULL, 10) : 0;
    return pid > 0 && pid != getpid() ? agent_life(pid) : LIFE_OVER;
}

/* -EBUSY for a second agent. */
static int take_lock(int fd, const char *path) {
    usec_t deadline = USEC_NEVER;
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK)
            return -errno;
        const enum life life = holder_life(fd);
        if (life == LIFE_RUNNING || (life == LIFE_OVER && now_monotonic() > deadline))
            return -EBUSY;
        if (deadline == USEC_NEVER)
            log_message(LOG_INFO, "Waiting for the last agent to let go of %s.", path);
        if (deadline == USEC_NEVER || life == LIFE_ENDING)
            deadline = now_monotonic() + PATIENCE_USEC;
        (void)usleep(PAUSE_USEC);
    }
    /* On a full disk this fails, and a second agent is then refused a little later. */
    (void)dprintf(fd, "%-10d\n", getpid());
    return 0;
}

int state_directory_lock(const char *path, char **ret_absolute_path) {
    int r = directory_make(path, 0700);
    if (r < 0)
        return log_errno(r, "Cannot make the state directory %s (--state-dir names another)", path);
    *ret_absolute_path = realpath(path, NULL);
    AUTO_CLOSE int directory =
        *ret_absolute_path ? open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    AUTO_CLOSE int fd =
        directory >= 0 ? openat(directory, "agent.lock", O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (fd < 0)
        return log_errno(-errno, "Cannot use the state directory %s (--state-dir names another)",
                         path);
    r = take_lock(fd, path);
    if (r == 0)
        return move_fd(&fd);
    if (r != -EBUSY)
        return log_errno(r, "Cannot lock the state directory %s", path);
    log_message(LOG_ERR,
                "Another agent is already using the state directory %s. Stop it, or give this one "
                "its own --state-dir.",
                path);
    return r;
}
