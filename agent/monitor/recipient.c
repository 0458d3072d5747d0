#include "agent/monitor/recipient.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "base/units.h"
#include "base/vocabulary.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>

#define STATUS_MAX_BYTES ((size_t)MIB) /* it lists the process's groups */

static const char *const shells[] = {"sh",   "bash", "dash", "ash",  "busybox", "ksh",  "ksh93",
                                     "mksh", "zsh",  "csh",  "tcsh", "bsd-csh", "fish", NULL};
static const char *const runners[] = {"make", "xargs", NULL};
static const char *const runtimes[] = {"node", "nodejs", "java", NULL};
static const char *const tools[] = {"timeout", "gzip", "pigz", "bzip2", "pbzip2",
                                    "xz",      "sort", "pv",   "dd",    NULL};

struct proc_path {
    char text[48];
};

static struct proc_path path_of(pid_t pid, const char *file) {
    struct proc_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/%d/%s", pid, file);
    return path;
}

/* This touches no file system but /proc, so it cannot hang. Empty if the process hides it. */
static void read_link(pid_t pid, const char *file, char *target, size_t size) {
    const ssize_t length = readlink(path_of(pid, file).text, target, size - 1);
    target[MAX(length, 0)] = '\0';
}

static uint64_t read_pipe(pid_t pid, const char *file) {
    char target[32];
    read_link(pid, file, target, sizeof target);
    const char *inode = text_after(target, "pipe:[");
    return inode ? strtoull(inode, NULL, 10) : 0;
}

static bool is_among(const char *const *names, const char *name) {
    while (*names && !text_equal(*names, name))
        names++;
    return *names != NULL;
}

/* A script's process has the script's name, so the executable says more. */
static void read_program(struct recipient *recipient, const char *process_name) {
    char path[PATH_MAX];
    read_link(recipient->pid, "exe", path, sizeof path);
    char *upgraded = strstr(path, " (deleted)");
    if (upgraded)
        *upgraded = '\0';
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : process_name;
    recipient->program_hash = slash ? hash_string(path) : 0;
    recipient->always_catches = is_among(runtimes, name);
    recipient->launches_step = text_equal(process_name, STEP_LAUNCHER_NAME);
    if (is_among(shells, name))
        recipient->kind = RECIPIENT_SHELL;
    else if (is_among(runners, name))
        recipient->kind = RECIPIENT_RUNNER;
    else if (is_among(tools, name) || recipient->launches_step)
        recipient->kind = RECIPIENT_TOOL;
}

static bool mask_has(const char *status, const char *label, int signal) {
    const char *found = strstr(status, label);
    return found && (strtoull(found + strlen(label), NULL, 16) >> (signal - 1) & 1);
}

static int read_signals(struct recipient *recipient, int signal) {
    AUTO_FREE char *status = NULL;
    const int r = file_read(AT_FDCWD, path_of(recipient->pid, "status").text, STATUS_MAX_BYTES,
                            &status, NULL);
    if (r < 0)
        return r;
    char sleeps_in[64] = ""; /* a function of the kernel's */
    (void)file_read_into(AT_FDCWD, path_of(recipient->pid, "wchan").text, sleeps_in,
                         sizeof sleeps_in);
    recipient->only_waits = text_equal(sleeps_in, "do_wait") && strstr(status, "\nThreads:\t1\n");
    const bool is_shell = recipient->kind == RECIPIENT_SHELL;
    recipient->ignores = mask_has(status, "\nSigIgn:", signal);
    /* Shells block signals for a moment at each command. And in sigwait() a thread's mask lacks the
     * very signals that it waits for. */
    recipient->catches =
        mask_has(status, "\nSigCgt:", signal) ||
        (!is_shell && !recipient->ignores &&
         (mask_has(status, "\nSigBlk:", signal) || strstr(sleeps_in, "sigtimedwait")));
    recipient->catches_all =
        mask_has(status, "\nSigCgt:", SIGVTALRM) && mask_has(status, "\nSigCgt:", SIGSYS);
    recipient->always_catches |= recipient->catches_all;
    /* A shell makes a background command ignore INT and QUIT. A program may restore INT, so QUIT is
     * enough there. Bash always ignores QUIT, so a shell must ignore both. */
    recipient->is_background = mask_has(status, "\nSigIgn:", SIGQUIT) &&
                               (!is_shell || mask_has(status, "\nSigIgn:", SIGINT));
    recipient->controls_jobs = is_shell && mask_has(status, "\nSigIgn:", SIGTTOU);
    return 0;
}

static int read_recipient(pid_t pid, int signal, struct recipient *ret) {
    struct proc_stat status;
    const int r = proc_stat_read(pid, &status);
    if (r < 0 || status.ended)
        return r < 0 ? r : -ESRCH;
    *ret = (struct recipient){
        .pid = pid,
        .parent_pid = status.parent,
        .start_ticks = status.start_ticks,
        .is_stopped = status.state == 'T',
        .input_pipe = read_pipe(pid, "fd/0"),
        .output_pipe = read_pipe(pid, "fd/1"),
        .error_pipe = read_pipe(pid, "fd/2"),
    };
    read_program(ret, status.name);
    return read_signals(ret, signal);
}

static int compare_pids(const void *a, const void *b) {
    return ((const struct recipient *)a)->pid - ((const struct recipient *)b)->pid;
}

/* The processes were read at different moments, so a reused PID could make a cycle of parents.
 * Requiring a parent to be older prevents that. */
static bool is_older(const struct recipient *a, const struct recipient *b) {
    return a->start_ticks != b->start_ticks ? a->start_ticks < b->start_ticks : a->pid < b->pid;
}

int recipients_read(const pid_t *pids, size_t n_pids, int signal, struct recipients *ret) {
    AUTO_FREE struct recipient *all = calloc(n_pids + 1, sizeof *all);
    if (!all)
        return -ENOMEM;
    size_t count = 0;
    for (size_t i = 0; i < n_pids; i++) {
        const int r = read_recipient(pids[i], signal, &all[count]);
        if (r == -ENOMEM || r == -EMFILE || r == -ENFILE)
            return r;
        count += r == 0;
    }
    qsort(all, count, sizeof *all, compare_pids);
    for (size_t i = 0; i < count; i++) {
        const struct recipient wanted = {.pid = all[i].parent_pid};
        struct recipient *parent = bsearch(&wanted, all, count, sizeof *all, compare_pids);
        all[i].parent = parent && is_older(parent, &all[i]) ? parent : NULL;
    }
    *ret = (struct recipients){.all = MOVE(all), .count = count};
    return 0;
}
