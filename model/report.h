/* What a node says of an attempt, and of itself. Both are states, like an order: the controller may
 * be given one twice, and may miss any version but the last. */
#pragma once

#include "base/json.h"
#include "base/resources.h"
#include "base/vocabulary.h"

#include <sys/types.h>

/* A figure that could not be measured. It must never be reported as 0. */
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

/* What a failed launch could not reach, if that may be temporary. Reports in a cluster carry these
 * numbers. */
enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_ACCOUNT,
    OBSTACLE_DIRECTORY,
    OBSTACLE_OUTPUT,
    OBSTACLE_COMMAND,
};

struct attempt_outcome {
    enum end_reason reason;
    bool never_ran; /* a crash or a fault came before its process: it does not count */
    enum obstacle obstacle;
    usec_t ended_realtime;
    int exit_code;       /* -1 if it has none */
    int signal;          /* 0 if it has none */
    const char *message; /* NULL, or a sentence for the user: the cause, the figures, what to do */
    struct attempt_usage usage;
};

struct report {
    struct attempt_id id;
    pid_t pid;          /* 0 until its process exists */
    const char *cgroup; /* an absolute path, or NULL if it has none */
    usec_t started_realtime;
    /* Why it is being ended, as at its time limit, or END_NONE. Never END_RECLAIMED: the controller
     * may have called that off while the report was on its way. */
    enum end_reason stopping;
    usec_t kill_at; /* monotonic */
    /* 0, or the count of the suspension in which its memory was measured to be in swap. */
    uint32_t paged_out_in;
    int64_t needed_memory_bytes; /* 0, or what an elastic task needs, if its memory is tight */
    bool is_stuck;               /* it was killed some time ago, and its processes will not go */
    bool has_ended;              /* all its processes are gone, and `outcome` is set */
    struct attempt_outcome outcome;
};

/* An elastic task gets more before it is at its limit, where it would have no page cache left. */
static inline bool memory_is_tight(int64_t needed_bytes, int64_t booked_bytes) {
    return needed_bytes > booked_bytes - booked_bytes / 8;
}

struct node_status {
    struct resource_names names;
    struct resources capacity;
    bool is_devices[RESOURCE_MAX];
    char fault[512];  /* empty, or why it can start no task: "its keeper is not running" */
    bool is_checking; /* its health-command has given no verdict yet */
    bool short_of_memory;
    int64_t swap_bytes; /* that the tasks which are paged out may have, all together */
    /* NULL, or the bytes that each queue's ended tasks still hold in tmpfs files. The object is
     * replaced, never changed, so a reference to it keeps its value. */
    json_t *leftovers;
    json_t *outside; /* likewise; NULL, or as outside_use_to_json() makes it */
};

static inline void node_status_cleanup(struct node_status *status) {
    json_decref(MOVE(status->leftovers));
    json_decref(MOVE(status->outside));
}
