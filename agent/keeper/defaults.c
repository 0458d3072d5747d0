#include "agent/keeper/defaults.h"

#include "base/file.h"
#include "base/macro.h"
#include "base/oom-score.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define OOM_SCORE_FILE "/proc/self/oom_score_adj"

enum {
    IOPRIO_WHO_PROCESS = 1,
    IOPRIO_CLASS_SHIFT = 13,
};

static long read_number(const char *path, long fallback) {
    char text[32];
    return file_read_into(AT_FDCWD, path, text, sizeof text) > 0 ? strtol(text, NULL, 10)
                                                                 : fallback;
}

/* The kernel's initial limits. */
static struct rlimit default_limit(int resource, rlim_t max_threads) {
    switch (resource) {
    case RLIMIT_MSGQUEUE:
        return (struct rlimit){819200, 819200};
    case RLIMIT_NPROC:
    case RLIMIT_SIGPENDING:
        return (struct rlimit){max_threads / 2, max_threads / 2};
    case RLIMIT_NICE:
    case RLIMIT_RTPRIO:
        return (struct rlimit){0, 0};
    default:
        return (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
    }
}

/* Raising our own hard limit shows whether a task's can be that high. */
static struct rlimit attainable(int resource, struct rlimit wanted, struct rlimit ours) {
    if (wanted.rlim_max <= ours.rlim_max ||
        setrlimit(resource, &(struct rlimit){ours.rlim_cur, wanted.rlim_max}) == 0)
        return wanted;
    return (struct rlimit){MIN(wanted.rlim_cur, ours.rlim_max), ours.rlim_max};
}

static bool is_the_submitters(int resource) {
    for (size_t i = 0; i < ULIMIT_COUNT; i++)
        if (ulimit_resources[i] == resource)
            return true;
    return false;
}

/* A keeper that may not raise a hard limit, as in a container, gives as much as it has. */
static int apply_ulimit(int resource, struct rlimit wanted) {
    struct rlimit ours;
    if (setrlimit(resource, &wanted) == 0)
        return 0;
    if (resource == RLIMIT_NOFILE) {
        const rlim_t most = (rlim_t)read_number("/proc/sys/fs/nr_open", 0);
        wanted = (struct rlimit){MIN(wanted.rlim_cur, most), MIN(wanted.rlim_max, most)};
    }
    if (getrlimit(resource, &ours) < 0)
        return -errno;
    wanted = attainable(resource, wanted, ours);
    return setrlimit(resource, &wanted) < 0 ? -errno : 0;
}

static void stop_ignoring_signals(void) {
    for (int signal_number = 1; signal_number < NSIG; signal_number++) {
        struct sigaction action;
        /* glibc refuses to touch the two that it keeps for itself, which posix_spawn() leaves
         * ignored. All zeroes is SIG_DFL in each architecture's layout. */
        const unsigned long default_action[8] = {0};
        if (sigaction(signal_number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
            (void)syscall(SYS_rt_sigaction, signal_number, default_action, NULL, (size_t)NSIG / 8);
    }
}

void defaults_prepare(struct defaults *ret_defaults) {
    stop_ignoring_signals();
    const int policy = sched_getscheduler(0);
    const int nice = getpriority(PRIO_PROCESS, 0);
    *ret_defaults = (struct defaults){
        .reset_nice = nice > 0 || (nice < 0 && !(policy & SCHED_RESET_ON_FORK)),
        .reset_scheduler = (policy & ~SCHED_RESET_ON_FORK) != SCHED_OTHER,
        .reset_io_priority =
            syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0) >= 1 << IOPRIO_CLASS_SHIFT,
        .reset_oom_score = read_number(OOM_SCORE_FILE, 0) != 0,
    };
    const rlim_t max_threads = (rlim_t)read_number("/proc/sys/kernel/threads-max", 65536);
    for (int resource = 0; resource < RLIM_NLIMITS; resource++) {
        struct rlimit ours;
        if (is_the_submitters(resource) || getrlimit(resource, &ours) < 0)
            continue;
        const struct rlimit wanted =
            attainable(resource, default_limit(resource, max_threads), ours);
        ret_defaults->limits[resource].wanted = wanted;
        ret_defaults->limits[resource].differs =
            ours.rlim_cur != wanted.rlim_cur || ours.rlim_max != wanted.rlim_max;
    }
}

int defaults_apply(const struct defaults *defaults, const struct ulimits *ulimits, int oom_score) {
    /* Lowering a priority is always allowed. Raising one may fail, which is harmless: the task then
     * keeps the keeper's lower one. */
    if (defaults->reset_scheduler)
        (void)sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    if (defaults->reset_nice)
        (void)setpriority(PRIO_PROCESS, 0, 0);
    if (defaults->reset_io_priority)
        (void)syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, 0);
    const bool has_score = oom_score != 0 && oom_score_write(getpid(), oom_score) == 0;
    int r = defaults->reset_oom_score && !has_score ? file_write(AT_FDCWD, OOM_SCORE_FILE, "0") : 0;
    if (r == -EACCES)
        r = 0;
    for (int resource = 0; r == 0 && resource < RLIM_NLIMITS; resource++)
        if (defaults->limits[resource].differs &&
            setrlimit(resource, &defaults->limits[resource].wanted) < 0)
            r = -errno;
    for (size_t i = 0; r == 0 && i < ULIMIT_COUNT; i++)
        r = apply_ulimit(ulimit_resources[i], ulimits->of[i]);
    return r;
}
