/* Containing, sharing, limiting, freezing, killing and measuring processes: one interface over
 * cgroup v2, v1, a mixture of the two, and no cgroups at all.
 *
 *     <top>/keeper/                      the process that starts tasks
 *     <top>/queues/<queue>/<queue>/      shares
 *     <top>/queues/<queue>/.../<task>/   limits; made afresh for each task
 *
 * Every call works on every layout: a setting that nothing here can enforce is skipped, and
 * cgroup_tree_ability() says which those are. Every call is safe to repeat. Faults are negative
 * errnos. Nothing here logs or, unless it says so, blocks. A tree belongs to one thread. */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"

#include <stddef.h>
#include <sys/types.h>

struct cgroup_tree;
struct cgroup_task;

/* The tree */

struct cgroup_tree_options {
    /* The tree goes below this process's cgroup, in each hierarchy that was handed to us. With a
     * keeper of two processes, either will do. 0 is the caller. */
    pid_t keeper_pid;
    /* NULL for the machine's own agent: a cgroup that systemd delegated is then <top> itself, and
     * all its processes move into keeper/. Otherwise <top> is a new group named after this
     * directory. Only if v2 cannot otherwise give it controllers, and the cgroup holds nothing but
     * the caller and the keeper's processes, do those move into keeper/. */
    const char *private_state_directory;
    /* The `cgroup-root` setting, or NULL. */
    const char *root;
    /* Use no cgroup, whatever there is. */
    bool process_tree_only;
};

/* Probes, and makes or reopens the tree. A lack of cgroups is no failure. This may block. */
int cgroup_tree_open(const struct cgroup_tree_options *options, struct cgroup_tree **ret_tree);
/* Leaves the groups as they are. Free the tasks first. */
void cgroup_tree_free(struct cgroup_tree *tree);
DEFINE_AUTO(struct cgroup_tree *, cgroup_tree_free);
/* Removes every group, for a private agent's end; -EBUSY if a task still has processes. Only
 * cgroup_tree_free() may follow. This may block. */
int cgroup_tree_remove(struct cgroup_tree *tree);

/* What is in use: "v2", "v1", "hybrid" or "none". */
const char *cgroup_tree_layout(const struct cgroup_tree *tree);

enum cgroup_ability_id {
    CGROUP_CONTAINMENT,
    CGROUP_CPU_SHARES,
    CGROUP_CPU_CEILING,
    CGROUP_MEMORY_GUARANTEE,
    CGROUP_MEMORY_LIMIT,
    CGROUP_PROCESS_LIMIT,
    CGROUP_DEVICES,
    CGROUP_ABILITY_COUNT,
};

/* The strings live as long as the tree. */
struct cgroup_ability {
    const char *name; /* "containment", "cpu-shares", ... */
    bool by_kernel;
    /* NULL if the kernel does not enforce it, except that containment is then "process tree". */
    const char *mechanism;
    const char *advice; /* why there is nothing better and how to get it; NULL if best */
};

struct cgroup_ability cgroup_tree_ability(const struct cgroup_tree *tree,
                                          enum cgroup_ability_id id);

/* Limits all tasks together; UNLIMITED lifts the limit. Lowering it BLOCKS while the kernel
 * reclaims, so this call alone may run on another thread, beside any other but the tree's removal.
 * Below what is in use, v2 kills and v1 returns -EBUSY. */
int cgroup_tree_set_memory_limit(const struct cgroup_tree *tree, int64_t memory_bytes);

/* Queues */

struct cgroup_queue {
    const char *path; /* "research.vision" */
    int64_t guaranteed_cpus_milli;
    int64_t guaranteed_memory_bytes;
    int64_t ceiling_cpus_milli; /* or UNLIMITED */
    int64_t cpu_weight;         /* 1 to 10000, or 0 to go by the guarantee */
    int64_t io_weight;          /* 1 to 10000, or 0 for the kernel's default */
};

/* The complete list, parents before their children. This only notes it, for the next function to
 * write. A task that is made meanwhile gets its queue's groups at once. */
int cgroup_tree_set_queues(struct cgroup_tree *tree, const struct cgroup_queue *queues,
                           size_t n_queues);
/* Writes what has changed, for `max_queues` queues at most, since the kernel takes seconds over
 * thousands. A queue that was left out goes with its last task. Returns 1 while more is to be
 * written, and then 0 or the first failure. */
int cgroup_tree_write_queues(struct cgroup_tree *tree, size_t max_queues);

/* Tasks. A task's name holds a dot, begins with a digit and is unique in the tree: "7.0.1". */

/* The devices that have one major number and a run of minor numbers. */
struct cgroup_device_range {
    bool is_block;
    unsigned major_number;
    unsigned first_minor;
    unsigned last_minor;
};

struct cgroup_devices {
    struct cgroup_device_range *ranges;
    size_t n_ranges;
};

struct cgroup_limits {
    int64_t cpus_milli;           /* its weight among the tasks of its queue */
    int64_t memory_bytes;         /* 0 or UNLIMITED for none */
    bool is_elastic;              /* that is no limit, but a booking that may grow */
    int64_t max_processes;        /* threads count; 0 or UNLIMITED for none */
    struct cgroup_devices denied; /* it may not open these, under any name */
};

/* Makes the group, and its queue's if that is missing. An empty group of that name is replaced;
 * one with processes gives -EBUSY. A failure leaves no group behind. */
int cgroup_task_create(struct cgroup_tree *tree, const char *queue, const char *name,
                       const struct cgroup_limits *limits, struct cgroup_task **ret_task);
/* Reopens a task after a restart. If its group is missing, whatever processes it still has are
 * followed as if there were no cgroups. */
int cgroup_task_open(struct cgroup_tree *tree, const char *queue, const char *name,
                     struct cgroup_task **ret_task);
/* Leaves the group and its processes as they are. */
void cgroup_task_free(struct cgroup_task *task);
DEFINE_AUTO(struct cgroup_task *, cgroup_task_free);
/* Removes the group, and its counters with it; -EBUSY while the group has processes. Stop polling
 * its descriptors first. */
int cgroup_task_remove(struct cgroup_task *task);
/* Sets how much of its memory shares in its queue's protection. At first that is its limit. */
int cgroup_task_protect(const struct cgroup_task *task, int64_t memory_bytes);
/* For a task that is not elastic. */
int cgroup_task_raise_limit(const struct cgroup_task *task, int64_t limit_bytes);
/* Denies the task more devices. A descriptor that it already has open stays usable. */
int cgroup_task_deny(struct cgroup_task *task, const struct cgroup_devices *devices);

/* Calls `found` once for each task's group; it may open and remove that task. A negative result
 * ends the walk and is returned. Without cgroups there is nothing to find. */
typedef int cgroup_task_found_t(void *userdata, const char *queue, const char *name);
int cgroup_tree_each_task(struct cgroup_tree *tree, cgroup_task_found_t *found, void *userdata);

enum {
    CGROUP_ENTRY_FILES_MAX = 6
};

/* How the first process gets in. It must also call setsid(). Paths are absolute, and the strings
 * live as long as the task. */
struct cgroup_entry {
    /* NULL, or a v2 group to open for CLONE_INTO_CGROUP. Where clone3() fails, the child writes
     * "0" to cgroup.procs in it. */
    const char *directory;
    /* The child writes "0" to each, while it has one thread and our privileges. */
    const char *files[CGROUP_ENTRY_FILES_MAX];
    size_t n_files;
    /* NULL, or CGROUP_MARK_VARIABLE "=value" for its environment, in place of any that the user
     * gave. Without cgroups, this finds orphans that have left the session. */
    const char *mark;
};

#define CGROUP_MARK_VARIABLE "CAPSCHED_MARK"

const struct cgroup_entry *cgroup_task_entry(const struct cgroup_task *task);

/* How a process that already runs gets in. It must never be given to a user, who could then move
 * any process. */
struct cgroup_door {
    int fds[CGROUP_ENTRY_FILES_MAX + 1];
    size_t n_fds;
};

/* Without cgroups the door has no descriptors, and this takes the process in at once. It must then
 * lead a session, or this gives -EINVAL. */
int cgroup_task_open_door(struct cgroup_task *task, pid_t pid, struct cgroup_door *ret_door);
/* Moves it in one hierarchy. This BLOCKS for some milliseconds, and may run on any thread. */
int cgroup_door_pass(const struct cgroup_door *door, size_t position, pid_t pid);
void cgroup_door_close(struct cgroup_door *door);

/* The absolute path of the group to show to users, or NULL if it has none. */
const char *cgroup_task_path(const struct cgroup_task *task);

/* Names the first process as soon as it is known, even if it has ended, and again after
 * cgroup_task_open(). `start_ticks` is field 22 of /proc/PID/stat, or 0 if the process was gone
 * before anyone read it. Costs no system call where there are cgroups.
 *
 * A child is outside a v1 group until it has written itself in, so only the keeper can say that
 * the first process has ended, and it must signal that one itself in a launch's first moments. */
int cgroup_task_set_leader(struct cgroup_task *task, pid_t pid, uint64_t start_ticks, uid_t uid);

/* The live processes, as a new array that may be NULL if there are none. Without cgroups, all tasks
 * share one recent scan of /proc, which may show a zombie, and calling this now and then is what
 * follows the ancestry of a process that has left its session and cleared its environment. */
int cgroup_task_list(struct cgroup_task *task, pid_t **ret_pids, size_t *ret_n_pids);
/* Signals every process once. Thaw first if handlers are to run. */
int cgroup_task_signal(struct cgroup_task *task, int signal_number);
int cgroup_task_thaw(struct cgroup_task *task);

/* When to repeat a step: as soon as `fd` has EPOLLPRI (it is always readable, so ask for nothing
 * else), or `retry_after` has passed. */
struct cgroup_wait {
    int fd;             /* -1, or the task's own: the same each time, open until it is freed */
    usec_t retry_after; /* a duration, or USEC_NEVER if `fd` is enough */
};

/* Steps, to be repeated. Each returns 1 when it is done, or 0 and fills in `ret_wait`. */

/* Done when all its processes have stopped. One that is stuck in the kernel can delay that. */
int cgroup_task_freeze(struct cgroup_task *task, struct cgroup_wait *ret_wait);
/* Done when the task is empty. It freezes and thaws by itself as the back end needs, works on a
 * frozen task, and is cheap on an empty one. */
int cgroup_task_kill(struct cgroup_task *task, struct cgroup_wait *ret_wait);
/* Done when the task is empty, but it only watches. `ret_wait` may be NULL. */
int cgroup_task_is_empty(struct cgroup_task *task, struct cgroup_wait *ret_wait);

/* Elastic memory */

/* False if an elastic task can run far ahead of its booking before it is noticed. */
bool cgroup_tree_brakes_growth(const struct cgroup_tree *tree);
/* Raises the booking. */
int cgroup_task_grow(const struct cgroup_task *task, int64_t memory_bytes);
/* The task's own descriptor, which has EPOLLPRI when it comes up against its booking, also with
 * page cache. Negative if the task has to be polled. */
int cgroup_task_growth_fd(struct cgroup_task *task);
/* The least booking with which it would not be slowed now, or CGROUP_UNKNOWN. This also clears the
 * descriptor's event. */
int64_t cgroup_task_needed_memory(struct cgroup_task *task);

/* Paging out */

bool cgroup_tree_can_page_out(const struct cgroup_tree *tree);
/* Lets a frozen task have that much in swap, and returns a new descriptor. Writing a size to it, on
 * any thread, BLOCKS until that much of the task's memory is freed, or fails. Removing the group
 * waits for such a write. */
int cgroup_task_open_swap(const struct cgroup_task *task, int64_t swap_bytes);
/* What is in swap already comes back as the task touches it. */
int cgroup_task_close_swap(const struct cgroup_task *task);
int64_t cgroup_task_swapped_memory(const struct cgroup_task *task);
/* What is on its way to a disk. Not even a kill frees that before it is there. */
int64_t cgroup_task_memory_in_transit(const struct cgroup_task *task);

/* Running out of memory */

enum cgroup_oom {
    CGROUP_OOM_NONE,
    CGROUP_OOM_OWN_LIMIT,
    CGROUP_OOM_OUTSIDE, /* the kernel killed in it for a parent's limit, or for the machine */
};

/* -1 if the kernel ends the whole task by itself, or has no limit on it. On v1, where it kills one
 * process, this is the task's own descriptor: on EPOLLIN call cgroup_task_oom(), which clears it,
 * and kill the task unless that says CGROUP_OOM_NONE. */
int cgroup_task_oom_fd(const struct cgroup_task *task);
/* Call this also after cgroup_task_open(), and once more when the task is empty, before removing
 * it. */
enum cgroup_oom cgroup_task_oom(struct cgroup_task *task);

/* Counters */

#define CGROUP_UNKNOWN INT64_C(-1)

/* Each group of counters costs a file or two to read, so ask only for what is needed. */
enum cgroup_counters {
    CGROUP_COUNT_CPU = 1 << 0,
    CGROUP_COUNT_MEMORY = 1 << 1,
    CGROUP_COUNT_PEAK = 1 << 2,
    CGROUP_COUNT_MEMORY_KINDS = 1 << 3, /* without cache, and shmem */
    CGROUP_COUNT_IO = 1 << 4,
    CGROUP_COUNT_STALLS = 1 << 5,
    CGROUP_COUNT_ALL = (1 << 6) - 1,
};

/* What was not asked for, or cannot be measured here, is CGROUP_UNKNOWN. */
struct cgroup_usage {
    usec_t cpu_time;
    int64_t memory_bytes;               /* with page cache */
    int64_t peak_memory_bytes;          /* with page cache */
    int64_t memory_without_cache_bytes; /* anonymous and shared memory, now */
    int64_t shmem_bytes;                /* tmpfs files, which outlive the processes */
    int64_t read_bytes;                 /* from and to block devices */
    int64_t written_bytes;
    usec_t cpu_stall; /* time in which some process waited for it */
    usec_t io_stall;
};

/* The directory that counts CGROUP_COUNT_CPU or CGROUP_COUNT_MEMORY for all tasks and their keeper
 * together. It is empty if there is none. */
void cgroup_tree_directory(const struct cgroup_tree *tree, enum cgroup_counters counter,
                           char *buffer, size_t size);

/* These work on an empty group too. A queue's figures include its removed tasks'. */
struct cgroup_usage cgroup_task_usage(const struct cgroup_task *task, unsigned counters);
struct cgroup_usage cgroup_queue_usage(const struct cgroup_tree *tree, const char *queue,
                                       unsigned counters);
