/* The node: the half of the agent that starts, limits, freezes and kills attempts on this machine.
 * It knows nothing of jobs or policy, and this header is all that the controller sees of it.
 *
 * No call blocks, and none calls back before it returns. What a call was told is recorded before
 * it takes effect, where it outlives a crash of the agent, so the next agent finishes whatever was
 * half done. Every call is safe to repeat, and does nothing for an attempt that has ended. An
 * attempt stays on record until node_forget(). Moments are monotonic unless they say otherwise. */
#pragma once

#include "base/ulimits.h"
#include "base/vocabulary.h"
#include "config/config.h"

#include <sys/types.h>
#include <systemd/sd-event.h>

struct node;

/* A figure that could not be measured. It is never shown as 0. */
#define FIGURE_UNKNOWN INT64_C(-1)

struct attempt_usage {
    usec_t cpu_time;
    int64_t memory_bytes;                    /* now; unknown once it has ended */
    int64_t peak_memory_bytes;               /* the kernel's, with page cache, where there is one */
    int64_t peak_memory_without_cache_bytes; /* a lower bound */
    int64_t peak_vmem_bytes;
    int64_t read_bytes;
    int64_t written_bytes;
    usec_t cpu_wait;
    usec_t disk_wait;
};

extern const struct attempt_usage usage_unknown;

/* What an attempt holds. Positions are those of the current configuration's resource names. */
struct attempt_booking {
    const char *queue;
    struct resources resources; /* its memory and vmem are also its limits; vmem 0 is none */
    struct device_grant devices;
    bool borrowed;
};

/* Borrowed for the call; the node copies what it needs and duplicates the descriptors. */
struct attempt_launch {
    struct attempt_id id;
    struct attempt_booking booking;
    usec_t time_limit; /* of running, not frozen, time; USEC_NEVER for none */
    usec_t grace;      /* between the time limit's warning and its kill */
    int warn_signal;
    uid_t uid;
    gid_t gid;
    const gid_t *groups;
    size_t n_groups;
    mode_t umask;
    struct ulimits ulimits;
    const char *directory;
    const char *mount_points; /* NULL, or those that must be mounted, a line each */
    char *const *command;     /* looked up in the environment's PATH */
    char *const *environment; /* the node adds CAPSCHED_*, OMP_NUM_THREADS and the devices' */
    const char *script;       /* NULL, or the text of a script that runs in place of command[0] */
    const char *output_path;  /* absolute; both NULL for an attached task, and may be equal */
    const char *error_path;
    bool append;
    const int *stream_fds; /* an attached task's KEEPER_STREAM_FDS descriptors, or NULL */
    bool terminal;         /* its standard input becomes its controlling terminal */
    bool is_fenced;        /* it may be run again elsewhere, so it must freeze at the fence */
};

struct attempt_status {
    struct attempt_id id;
    struct attempt_booking booking;
    usec_t started;
    usec_t started_realtime;
    pid_t pid;          /* 0 until it is known */
    const char *cgroup; /* an absolute path, or NULL if it has none */
    bool frozen;
    enum end_reason stopping; /* why it is being ended, or END_NONE */
    usec_t kill_at;
};

/* What a failed launch could not get at, if that may be back in a while. Reports in a cluster carry
 * these numbers. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_ACCOUNT,
    OBSTACLE_DIRECTORY,
    OBSTACLE_OUTPUT,
    OBSTACLE_COMMAND,
};

struct attempt_outcome {
    struct attempt_id id;
    enum end_reason reason;
    bool never_ran; /* a crash or a fault came before its process: it does not count */
    enum obstacle obstacle;
    usec_t ended_realtime;
    int exit_code;       /* -1 if it has none */
    int signal;          /* 0 if it has none */
    const char *message; /* NULL, or a sentence for the user: the cause, the figures, what to do */
    struct attempt_usage usage;
};

struct node_events {
    /* Only from node_recover(): an attempt on record. If it has ended, `ended` follows later. */
    void (*found)(void *userdata, const struct attempt_status *status);
    /* Its process exists. This always comes before `ended`, if there was a process. */
    void (*started)(void *userdata, const struct attempt_status *status);
    /* The node has begun to end it by itself, as at its time limit. */
    void (*stopping)(void *userdata, const struct attempt_status *status);
    /* It was killed some time ago and its processes will not go. `ended` follows when they do. */
    void (*stuck)(void *userdata, const struct attempt_status *status);
    /* All its processes are gone. */
    void (*ended)(void *userdata, const struct attempt_outcome *outcome);
    void (*pressure)(void *userdata, bool short_of_memory);
    /* The memory that a queue's ended tasks still hold in tmpfs files has changed. */
    void (*leftover)(void *userdata, const char *queue, int64_t memory_bytes);
    /* node_fault() has changed. This comes before the `ended` that it explains, and may be NULL. */
    void (*fault_changed)(void *userdata);
};

/* Probes the cgroups and finds or starts the keeper. This alone may block, and it logs its own
 * failures. `state_directory` is absolute, exists and is locked. `config` is borrowed until it is
 * replaced. */
int node_new(sd_event *event, const char *state_directory, const struct config *config,
             const struct node_events *events, void *userdata, struct node **ret_node);
/* Leaves attempts running. A private agent that has none removes its cgroups. */
void node_free(struct node *node);
DEFINE_AUTO(struct node *, node_free);
/* Calls `found` for each attempt on record from this boot, then takes up its work again. */
int node_recover(struct node *node);
void node_set_config(struct node *node, const struct config *config);
/* A file in a list of devices has appeared. Attempts that run, and do not hold it, are denied it.
 */
void node_deny_new_device(const struct node *node, int resource, size_t position);

/* NULL, or why it cannot start tasks: "its keeper is not running". It keeps testing itself. */
const char *node_fault(const struct node *node);

struct queue_share {
    const char *path; /* parents come before their children */
    int64_t guaranteed_cpus_milli;
    int64_t guaranteed_memory_bytes;
    int64_t ceiling_cpus_milli; /* UNLIMITED if it is the whole node */
};

/* The complete list. A queue that is left out goes once it has no attempt. */
int node_set_shares(struct node *node, const struct queue_share *shares, size_t n_shares);

/* On success `ended` is sure to follow; a later failure comes there, as END_LAUNCH_FAILED. */
int node_start(struct node *node, const struct attempt_launch *launch);
/* Thaws it, warns it with `signal` (unless 0, or it is already stopping), and kills
 * it at `kill_at`, which may be USEC_NEVER and only ever moves forward. However it then exits, it
 * ends with `reason`; END_CANCELLED replaces an earlier reason, and no other does. */
void node_stop(struct node *node, struct attempt_id id, enum end_reason reason, int signal,
               usec_t kill_at);
/* Gives the stop for `reason` a sentence, which becomes the outcome's message and is appended to
 * the task's error file. The first one stands. `cause` may be NULL or empty. */
void node_explain_stop(struct node *node, struct attempt_id id, enum end_reason reason,
                       const char *cause);
/* Takes back a stop for END_RECLAIMED that has not come to its kill. */
void node_pardon(struct node *node, struct attempt_id id);
/* To the process group of its first process, as a terminal would; to all once that has ended. */
void node_signal(struct node *node, struct attempt_id id, int signal);
void node_set_frozen(struct node *node, struct attempt_id id, bool frozen);
void node_set_borrowed(struct node *node, struct attempt_id id, bool borrowed);
/* The outcome is safe on disk. */
void node_forget(struct node *node, struct attempt_id id);

/* When `due` comes, on CLOCK_BOOTTIME, the attempts with `is_fenced` are frozen, even if the agent
 * is dead by then, and their time limits pause. A later `due` thaws them. 0 is no fence. */
void node_set_fence(struct node *node, usec_t due);
usec_t node_fence(const struct node *node);
/* A random number that changes when the node loses its records, as at a reboot. */
uint64_t node_incarnation(struct node *node);

/* For an attempt that node_recover() did not find: the last moment, on the wall clock, at which the
 * records of the last boot have it running. It is never 0, and may lie before the attempt's start.
 */
usec_t node_last_seen(struct node *node, struct attempt_id id);

/* A live attempt's figures so far; all unknown if there is no such attempt. */
void node_get_usage(struct node *node, struct attempt_id id, struct attempt_usage *ret_usage);

enum enforcement {
    ENFORCED_NOT,
    ENFORCED_BY_AGENT,
    ENFORCED_BY_KERNEL
};

struct node_ability {
    /* "containment", "cpu-shares", "cpu-ceiling", "memory-guarantee", "memory-limit",
     * "process-limit", "devices", "memory-pressure", "process-accounting", "other-gpus" */
    const char *name;
    enum enforcement enforcement;
    const char *mechanism; /* "cpu.weight", "polling /proc"; NULL if there is none */
    const char *advice;    /* why there is nothing better and how to get it; NULL if best */
};

/* Returns false past the last. */
bool node_get_ability(const struct node *node, size_t position, struct node_ability *ret_ability);
/* "v2", "v1", "hybrid" or "none". */
const char *node_cgroup_layout(const struct node *node);
