#include "agent/monitor/process.h"

#include "base/cleanup.h"
#include "base/file.h"
#include "base/proc-stat.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static ssize_t read_file(int proc_fd, pid_t pid, const char *name, char *text, size_t size) {
    char path[48];
    (void)snprintf(path, sizeof path, "%d/%s", pid, name);
    return file_read_into(proc_fd, path, text, size);
}

static int read_statm(int proc_fd, pid_t pid, struct process_memory *ret_memory) {
    char text[160];
    const ssize_t length = read_file(proc_fd, pid, "statm", text, sizeof text);
    if (length < 0)
        return (int)length;
    const int64_t page_bytes = getpagesize();
    char *next;
    ret_memory->vmem_bytes = strtoll(text, &next, 10) * page_bytes;
    ret_memory->resident_bytes = strtoll(next, &next, 10) * page_bytes;
    ret_memory->anonymous_bytes = ret_memory->resident_bytes - strtoll(next, NULL, 10) * page_bytes;
    return 0;
}

static DIR *open_threads(pid_t pid) {
    char path[48];
    (void)snprintf(path, sizeof path, "/proc/%d/task", pid);
    return opendir(path);
}

/* Once a process's first thread has exited, only the others show its memory. */
static pid_t other_thread(pid_t pid) {
    DIR *threads = open_threads(pid);
    if (!threads)
        return pid;
    pid_t found = pid;
    for (const struct dirent *entry; found == pid && (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            found = (pid_t)strtol(entry->d_name, NULL, 10);
    (void)closedir(threads);
    return found;
}

int process_read_memory(int proc_fd, pid_t pid, struct process_memory *ret_memory) {
    const int r = read_statm(proc_fd, pid, ret_memory);
    return r == 0 && ret_memory->vmem_bytes == 0
               ? read_statm(proc_fd, other_thread(pid), ret_memory)
               : r;
}

/* Of the signals for a whole process, a thread takes the lowest first, which would be TERM. It
 * takes its own before those. */
void process_stop(pid_t pid) {
    (void)kill(pid, SIGSTOP);
    DIR *threads = open_threads(pid);
    if (!threads)
        return;
    for (const struct dirent *entry; (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            (void)tgkill(pid, (pid_t)strtol(entry->d_name, NULL, 10), SIGSTOP);
    (void)closedir(threads);
}

static bool thread_is_busy(pid_t pid, pid_t thread) {
    struct proc_stat stat;
    return proc_stat_read_thread(pid, thread, &stat) == 0 &&
           (stat.state == 'R' || stat.state == 'D');
}

bool process_is_busy(pid_t pid) {
    DIR *threads = open_threads(pid);
    if (!threads)
        return false;
    bool is_busy = false;
    for (const struct dirent *entry; !is_busy && (entry = readdir(threads));)
        is_busy =
            entry->d_name[0] != '.' && thread_is_busy(pid, (pid_t)strtol(entry->d_name, NULL, 10));
    (void)closedir(threads);
    return is_busy;
}

static int64_t number_after(const char *text, const char *label) {
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

struct process_transfers process_read_transfers(int proc_fd, pid_t pid) {
    char text[256];
    if (read_file(proc_fd, pid, "io", text, sizeof text) < 0)
        return (struct process_transfers){0};
    return (struct process_transfers){.read_bytes = number_after(text, "rchar:"),
                                      .written_bytes = number_after(text, "wchar:")};
}

/* The input is first opened with O_PATH and checked, so that nothing but a pipe is ever really
 * opened. */
struct process_last_input process_read_last_input(int proc_fd, pid_t pid) {
    char path[48];
    char target[32] = "";
    (void)snprintf(path, sizeof path, "%d/fd/0", pid);
    AUTO_CLOSE int pinned_fd = openat(proc_fd, path, O_PATH | O_CLOEXEC);
    (void)snprintf(path, sizeof path, "self/fd/%d", pinned_fd);
    if (readlinkat(proc_fd, path, target, sizeof target - 1) < 0 || !text_after(target, "pipe:["))
        return (struct process_last_input){0};
    AUTO_CLOSE int fd = openat(proc_fd, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    struct pollfd input = {.fd = fd, .events = POLLIN};
    if (poll(&input, 1, 0) <= 0 || !(input.revents & POLLHUP))
        return (struct process_last_input){0};
    return (struct process_last_input){.pipe = (uint64_t)number_after(target, "pipe:["),
                                       .has_unread = input.revents & POLLIN};
}

int64_t process_count_sleeps(int proc_fd, pid_t pid) {
    char text[8192];
    return read_file(proc_fd, pid, "status", text, sizeof text) < 0
               ? 0
               : number_after(text, "\nvoluntary_ctxt_switches:");
}

int process_read_owned_memory(int proc_fd, pid_t pid, bool with_swap, int64_t *ret_bytes) {
    char text[2048];
    ssize_t length = read_file(proc_fd, pid, "smaps_rollup", text, sizeof text);
    if (length == -ESRCH)
        length = read_file(proc_fd, other_thread(pid), "smaps_rollup", text, sizeof text);
    if (length > 0 && strstr(text, "\nPss_Anon:")) {
        *ret_bytes = (number_after(text, "\nPss_Anon:") + number_after(text, "\nPss_Shmem:") +
                      (with_swap ? number_after(text, "\nSwapPss:") : 0)) *
                     KIB;
        return 0;
    }
    /* A process can hide that file from an agent that is not root, but not this figure. */
    struct process_memory memory;
    const int r = process_read_memory(proc_fd, pid, &memory);
    if (r == 0)
        *ret_bytes = memory.anonymous_bytes;
    return r;
}
