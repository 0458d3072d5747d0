#include "cli/step/processes.h"

#include "base/array.h"
#include "base/cleanup.h"
#include "base/proc-stat.h"
#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/format/output.h"

#include <dirent.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define AGENT_NAME "capschedd"
#define KEEPER_NAME "capsched-keeper"

struct process {
    pid_t pid;
    pid_t parent;
    bool is_launcher;
};

DEFINE_AUTO(DIR *, closedir);

/* It leads the session of our ancestor below the keeper, even if that is an orphan. */
pid_t find_first_process_of_task(void) {
    pid_t session = getsid(0);
    struct proc_stat status;
    for (pid_t pid = getppid();
         pid > 1 && proc_stat_read(pid, &status) == 0 && !text_equal(status.name, KEEPER_NAME);
         pid = status.parent)
        session = status.session;
    return session;
}

/* The agent uses sigqueue() for a signal that is meant for one process alone. */
bool signal_reached_ranks(const struct signalfd_siginfo *info) {
    if (info->ssi_code != SI_USER)
        return info->ssi_code == SI_KERNEL;
    const pid_t sender = (pid_t)info->ssi_pid;
    struct proc_stat status;
    if (proc_stat_read(sender, &status) == 0)
        return text_equal(status.name, AGENT_NAME) || text_equal(status.name, KEEPER_NAME);
    /* A sender that has ended was a command such as pkill. The agent may be hidden from us, in
     * another namespace or by hidepid. */
    return sender == 0 || (kill(sender, 0) < 0 && errno == EPERM);
}

static size_t list_processes(struct process **ret) {
    size_t count = 0;
    size_t capacity = 0;
    AUTO(closedir) DIR *listing = opendir("/proc");
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct proc_stat status;
        if (pid <= 0 || proc_stat_read(pid, &status) < 0 || status.ended)
            continue;
        if (ARRAY_RESERVE(*ret, capacity, count + 1) < 0)
            (void)must(NULL);
        (*ret)[count++] =
            (struct process){pid, status.parent, text_equal(status.name, STEP_LAUNCHER_NAME)};
    }
    return count;
}

/* Moves the children of `parent` to follow the `n_found` first. Returns how many are found now. */
static size_t gather_children(struct process *all, size_t count, size_t n_found, pid_t parent) {
    for (size_t i = n_found; i < count; i++) {
        const struct process each = all[i];
        if (each.parent != parent)
            continue;
        all[i] = all[n_found];
        all[n_found++] = each;
    }
    return n_found;
}

static bool has_children(void) {
    siginfo_t info;
    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void adopt_orphans(struct strangers *ret) {
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
    ret->count = has_children() ? list_processes(&ret->processes) : 0;
    ret->count = gather_children(ret->processes, ret->count, 0, getpid());
}

void become_launcher(struct strangers *ret) {
    (void)prctl(PR_SET_NAME, STEP_LAUNCHER_NAME);
    adopt_orphans(ret);
}

static bool is_stranger(const struct strangers *strangers, pid_t pid) {
    for (size_t i = 0; i < strangers->count; i++)
        if (strangers->processes[i].pid == pid)
            return true;
    return false;
}

size_t signal_descendants(const struct strangers *strangers, int number) {
    AUTO_FREE struct process *all = NULL;
    const size_t count = has_children() ? list_processes(&all) : 0;
    size_t n_found = gather_children(all, count, 0, getpid());
    size_t n_reached = 0;
    for (size_t i = 0; i < n_found; i++) {
        if (is_stranger(strangers, all[i].pid))
            continue;
        n_reached += kill(all[i].pid, number) == 0;
        /* A launcher below us passes it on by itself. */
        if (!all[i].is_launcher || number == SIGKILL)
            n_found = gather_children(all, count, n_found, all[i].pid);
    }
    return n_reached;
}
