#include "agent/outside/processes.h"

#include "agent/monitor/process.h"
#include "base/text.h"
#include "cgroup/group.h"
#include "cgroup/ownership.h"

#include <fcntl.h>
#include <linux/major.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

void holder_processes_clear(struct holder_processes *processes) {
    free(processes->items);
    *processes = (struct holder_processes){0};
}

static bool belongs(pid_t pid, const char *cgroup, char *const *inner) {
    AUTO_FREE char *path = NULL;
    if (proc_read_cgroup(pid, &path) < 0)
        return false;
    for (; inner && *inner; inner++)
        if (cgroup_path_is_within(path, *inner))
            return false;
    return cgroup_path_is_within(path, cgroup);
}

int holder_processes_find(const char *cgroup, char *const *inner,
                          struct holder_processes *ret_processes) {
    AUTO_CLOSE int top_fd = open("/sys/fs/cgroup", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (top_fd < 0)
        return -errno;
    const struct hierarchy unified = {.top = GROUP_TOP, .base_fd = top_fd};
    AUTO(pid_list) struct pid_list list = {0};
    const int r = group_list_all(&unified, cgroup, &list);
    if (r < 0)
        return r;
    struct holder_processes found = {calloc(list.count + 1, sizeof(*found.items)), 0};
    if (!found.items)
        return -ENOMEM;
    /* The cgroup is read after the start time, so a PID that was reused meanwhile gets no signal.
     */
    for (size_t i = 0; i < list.count; i++) {
        struct holder_process process = {.pid = list.pids[i]};
        if (proc_stat_read(process.pid, &process.stat) == 0 && !process.stat.ended &&
            belongs(process.pid, cgroup, inner))
            found.items[found.count++] = process;
    }
    *ret_processes = found;
    return 0;
}

/* To end a process frees none of the memory that it has in swap. */
void holder_processes_measure(struct holder_processes *processes) {
    AUTO_CLOSE int proc_fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < processes->count; i++)
        (void)process_read_owned_memory(proc_fd, processes->items[i].pid, false,
                                        &processes->items[i].memory_bytes);
}

/* ---- Terminals ---- */

/* A container numbers its terminals by itself, so ours of that number must be the same user's. */
static bool write_to_terminal(const struct holder_process *process, const char *line) {
    const dev_t terminal = process->stat.terminal;
    char path[32];
    (void)snprintf(path, sizeof(path), "/dev/%s%u", major(terminal) == TTY_MAJOR ? "tty" : "pts/",
                   minor(terminal));
    struct stat status;
    uid_t uid;
    if (stat(path, &status) < 0 || status.st_rdev != terminal ||
        proc_real_uid(process->pid, &uid) < 0 || uid != status.st_uid || uid == 0)
        return false;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd >= 0 && write(fd, line, strlen(line)) > 0;
}

void holder_processes_tell(const struct holder_processes *processes, const char *text) {
    AUTO_FREE char *escaped = text_escape(text);
    AUTO_FREE char *line = escaped ? text_format("\r\ncapsched: %s\r\n", escaped) : NULL;
    AUTO_FREE dev_t *told = calloc(processes->count + 1, sizeof(*told));
    size_t n_told = 0;
    for (size_t i = 0; line && told && i < processes->count; i++) {
        const dev_t terminal = processes->items[i].stat.terminal;
        bool is_new = terminal != 0;
        for (size_t j = 0; is_new && j < n_told; j++)
            is_new = told[j] != terminal;
        if (is_new && write_to_terminal(&processes->items[i], line))
            told[n_told++] = terminal;
    }
}

/* ---- Ending them ---- */

static bool is_among(const char *name, const char *const *names) {
    while (*names && !text_equal(name, *names))
        names++;
    return *names != NULL;
}

/* Whether to end it would end a login, or all that runs in one. */
static bool carries_session(const struct holder_process *process) {
    static const char *const servers[] = {"sshd",     "sshd-session", "systemd",
                                          "(sd-pam)", "login",        "tmux: server",
                                          "screen",   "mosh-server",  NULL};
    static const char *const shells[] = {"sh",  "bash", "dash", "zsh", "fish",
                                         "ksh", "csh",  "tcsh", NULL};
    return is_among(process->stat.name, servers) ||
           (process->stat.session == process->pid && is_among(process->stat.name, shells));
}

static int compare_precedence(const void *first, const void *second) {
    const struct holder_process *a = first;
    const struct holder_process *b = second;
    return COMPARE(b->is_on_wanted_gpu, a->is_on_wanted_gpu)
               ?: COMPARE(b->memory_bytes, a->memory_bytes);
}

/* A cgroup is also charged for what the kernel keeps for its processes, so they may seem to fall
 * short. If they fall far short, the memory is in files, and ending them would not help. */
void holder_processes_choose(struct holder_processes *processes, int64_t excess_bytes) {
    int64_t all_bytes = 0;
    int64_t ordinary_bytes = 0;
    for (size_t i = 0; i < processes->count; i++) {
        const struct holder_process *process = &processes->items[i];
        all_bytes += process->memory_bytes;
        ordinary_bytes += carries_session(process) ? 0 : process->memory_bytes;
    }
    const bool spares_sessions = ordinary_bytes >= excess_bytes / 2;
    if (!spares_sessions && all_bytes < excess_bytes)
        excess_bytes = 0;

    qsort(processes->items, processes->count, sizeof(*processes->items), compare_precedence);
    size_t n_chosen = 0;
    for (size_t i = 0; i < processes->count; i++) {
        const struct holder_process process = processes->items[i];
        const bool helps = excess_bytes > 0 && process.memory_bytes > 0 &&
                           !(spares_sessions && carries_session(&process));
        if (!process.is_on_wanted_gpu && !helps)
            continue;
        excess_bytes -= process.memory_bytes;
        processes->items[n_chosen++] = process;
    }
    processes->count = n_chosen;
}

int holder_process_signal(const struct holder_process *process, int signal) {
    AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, process->pid, 0);
    struct proc_stat stat;
    if (proc_stat_read(process->pid, &stat) < 0 || stat.ended ||
        stat.start_ticks != process->stat.start_ticks)
        return -ESRCH;
    const long r =
        fd >= 0 ? syscall(SYS_pidfd_send_signal, fd, signal, NULL, 0) : kill(process->pid, signal);
    return r < 0 ? -errno : 0;
}
