#include "cli/attach/terminal-users.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/proc-stat.h"
#include "base/text.h"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>

enum {
    /* A thread counts as polling the terminal if it sleeps for QUIET_MSEC and then wakes when the
     * modes are set, ROUNDS times running. That rules out chance. */
    QUIET_MSEC = 3,
    ROUNDS = 3,
    THREADS_MAX = 4096,
};

struct sleeper {
    char status_path[48];
    long n_sleeps;
};

struct sleepers {
    struct sleeper threads[THREADS_MAX];
    size_t count;
};

int terminal_open_probe(int master_fd) {
    return ioctl(master_fd, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

/* The kernel lets one reader in at a time, so even a read of zero bytes gives EAGAIN while another
 * is blocked. */
bool terminal_has_reader(int terminal_fd) {
    char nothing;
    return read(terminal_fd, &nothing, 0) < 0 && errno == EAGAIN;
}

/* How often the thread has gone to sleep, or -1 unless it sleeps now. */
static long count_sleeps(const char *status_path) {
    static const char key[] = "\nvoluntary_ctxt_switches:";
    char status[8192];
    if (file_read_into(AT_FDCWD, status_path, status, sizeof status) <= 0 ||
        !strstr(status, "\nState:\tS"))
        return -1;
    const char *line = strstr(status, key);
    return line ? strtol(line + strlen(key), NULL, 10) : -1;
}

bool terminal_has_inner_job(int master_fd) {
    const pid_t group = tcgetpgrp(master_fd);
    const pid_t session = tcgetsid(master_fd);
    struct proc_stat stat;
    return group > 0 && group != session &&
           (proc_stat_read(group, &stat) < 0 || stat.parent != session);
}

bool terminal_is_stopped(int master_fd) {
    struct proc_stat stat;
    return proc_stat_read(tcgetpgrp(master_fd), &stat) == 0 && stat.state == 'T';
}

static void add_threads(struct sleepers *sleepers, pid_t pid) {
    char pattern[48];
    (void)snprintf(pattern, sizeof pattern, "/proc/%d/task/*/status", pid);
    __attribute__((cleanup(globfree))) glob_t paths = {0};
    (void)glob(pattern, GLOB_NOSORT, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc && sleepers->count < THREADS_MAX; i++) {
        struct sleeper *thread = &sleepers->threads[sleepers->count++];
        (void)snprintf(thread->status_path, sizeof thread->status_path, "%s", paths.gl_pathv[i]);
    }
}

static void list_threads(struct sleepers *sleepers, dev_t terminal) {
    __attribute__((cleanup(globfree))) glob_t paths = {0};
    (void)glob("/proc/[0-9]*", GLOB_NOSORT, NULL, &paths);
    sleepers->count = 0;
    for (size_t i = 0; i < paths.gl_pathc; i++) {
        const pid_t pid = (pid_t)strtol(text_after(paths.gl_pathv[i], "/proc/"), NULL, 10);
        struct proc_stat stat;
        if (proc_stat_read(pid, &stat) == 0 && stat.terminal == terminal)
            add_threads(sleepers, pid);
    }
}

/* Keeps those that have woken since they were last counted, or else those that have slept on. */
static void keep(struct sleepers *sleepers, bool has_woken) {
    size_t n_kept = 0;
    for (size_t i = 0; i < sleepers->count; i++) {
        const struct sleeper thread = sleepers->threads[i];
        if (thread.n_sleeps >= 0 &&
            (count_sleeps(thread.status_path) != thread.n_sleeps) == has_woken)
            sleepers->threads[n_kept++] = thread;
    }
    sleepers->count = n_kept;
}

/* Setting a terminal's modes, even to what they are, wakes all that wait for its input. They find
 * none and sleep again without leaving the kernel, which counts that. */
bool terminal_has_poller(int terminal_fd) {
    static struct sleepers sleepers;
    struct stat status;
    if (fstat(terminal_fd, &status) < 0)
        return false;
    list_threads(&sleepers, status.st_rdev);
    for (int round = 0; round < ROUNDS && sleepers.count > 0; round++) {
        (void)poll(NULL, 0, QUIET_MSEC); /* for those that the last round woke */
        for (size_t i = 0; i < sleepers.count; i++)
            sleepers.threads[i].n_sleeps = count_sleeps(sleepers.threads[i].status_path);
        (void)poll(NULL, 0, QUIET_MSEC);
        keep(&sleepers, false);
        struct termios modes;
        if (tcgetattr(terminal_fd, &modes) < 0 || tcsetattr(terminal_fd, TCSANOW, &modes) < 0)
            return false;
        keep(&sleepers, true);
    }
    return sleepers.count > 0;
}
