/* Sums /proc by account, where no cgroup counts for each user. The keeper adopts every orphan of a
 * task, so the tasks are its descendants. */
#include "agent/monitor/process.h"
#include "agent/outside/meters.h"
#include "agent/outside/survey.h"
#include "base/array.h"
#include "base/macro.h"
#include "base/proc-stat.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#define V1_USER_SLICE CGROUP_MOUNT "/systemd/user.slice"

struct process {
    pid_t pid;
    pid_t parent;
    uid_t uid;
    usec_t cpu_time;
    int64_t memory_bytes;
};

struct processes {
    struct process *items; /* by PID, as /proc lists them */
    size_t count;
    size_t capacity;
};

static int add_process(struct processes *all, int proc_fd, const char *name) {
    const pid_t pid = (pid_t)strtol(name, NULL, 10);
    struct proc_stat stat;
    struct process_memory memory;
    struct stat directory;
    if (pid <= 0 || proc_stat_read(pid, &stat) < 0 || stat.kernel_thread ||
        process_read_memory(proc_fd, pid, &memory) < 0 || fstatat(proc_fd, name, &directory, 0) < 0)
        return 0;
    if (ARRAY_RESERVE(all->items, all->capacity, all->count + 1) < 0)
        return -ENOMEM;
    all->items[all->count++] =
        (struct process){pid, stat.parent, directory.st_uid, stat.cpu_time, memory.anonymous_bytes};
    return 0;
}

static int list_processes(struct processes *all) {
    DIR *entries = opendir("/proc");
    if (!entries)
        return -errno;
    int r = 0;
    for (const struct dirent *entry; r == 0 && (entry = readdir(entries));)
        r = add_process(all, dirfd(entries), entry->d_name);
    (void)closedir(entries);
    return r;
}

static int compare_pids(const void *a, const void *b) {
    return COMPARE(((const struct process *)a)->pid, ((const struct process *)b)->pid);
}

static bool descends_from(const struct processes *all, const struct process *process, pid_t pid) {
    /* PIDs that were used again during the listing could form a circle. */
    for (size_t steps = 0; process && steps < all->count; steps++) {
        if (process->pid == pid)
            return true;
        process = bsearch(&(struct process){.pid = process->parent}, all->items, all->count,
                          sizeof(*process), compare_pids);
    }
    return false;
}

static int add_to_account(struct survey *survey, const struct process *process) {
    size_t i = 0;
    while (i < survey->n_samples && survey->samples[i].uid != process->uid)
        i++;
    if (i == survey->n_samples &&
        survey_add(survey, (struct survey_sample){.uid = process->uid}) < 0)
        return -ENOMEM;
    survey->samples[i].cpu_time += process->cpu_time;
    survey->samples[i].memory_bytes += process->memory_bytes;
    return 0;
}

int survey_processes(const struct survey_options *options, struct survey *survey,
                     usec_t *ret_tasks_cpu_time) {
    struct stat slice;
    survey->wakes = survey_watch(options, V1_USER_SLICE);
    /* A directory has two links, and one more for each directory in it. */
    survey->has_logins = stat(V1_USER_SLICE, &slice) == 0 && slice.st_nlink > 2;

    struct processes all = {0};
    int r = list_processes(&all);
    for (size_t i = 0; r == 0 && i < all.count; i++) {
        const struct process *process = &all.items[i];
        if (descends_from(&all, process, options->tasks.keeper_pid)) {
            *ret_tasks_cpu_time += process->cpu_time;
            survey->tasks_memory_bytes += process->memory_bytes;
        } else if (uid_is_person(process->uid) && process->pid != getpid()) {
            survey->has_logins = true;
            r = add_to_account(survey, process);
        }
    }
    free(all.items);
    survey->n_items_read = all.count;
    const char *cgroup = options->tasks.cpu_cgroup;
    const usec_t by_cgroup = *cgroup ? meter_cpu_time(AT_FDCWD, cgroup) : -1;
    if (by_cgroup >= 0)
        *ret_tasks_cpu_time = by_cgroup;
    return r;
}
