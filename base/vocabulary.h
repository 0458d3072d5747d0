/* The words that the scheduler, the agent and the command line share. The names are part of the
 * interface and of the database; the numbers are part of a node's records, so add at the end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef int64_t job_id_t;

struct attempt_id {
    job_id_t job;
    uint32_t task;    /* the index that the user sees */
    uint32_t attempt; /* from 1 */
};

static inline bool attempt_id_equal(struct attempt_id a, struct attempt_id b) {
    return a.job == b.job && a.task == b.task && a.attempt == b.attempt;
}

uint64_t attempt_id_hash(struct attempt_id id);

/* Of a job or of a task. */
enum job_state {
    JOB_WAITING,
    JOB_HELD,
    JOB_RUNNING,
    JOB_SUSPENDED,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_STATE_COUNT,
};

enum end_reason {
    END_NONE,
    END_EXITED,
    END_SIGNALED,
    END_OUT_OF_MEMORY,
    END_OVER_VMEM,
    END_TIMEOUT,
    END_CANCELLED,
    END_RECLAIMED,
    END_NODE_PRESSURE,
    END_NODE_LOST,
    END_LAUNCH_FAILED,
    END_LEFT_RUNNING,
    END_REQUEUED,
    END_DRAINED, /* never in an order or a ledger: see end_reason_for_people() */
    END_REASON_COUNT,
};

enum on_reclaim {
    ON_RECLAIM_REQUEUE,
    ON_RECLAIM_CANCEL,
    ON_RECLAIM_SUSPEND,
    ON_RECLAIM_AUTO,
    ON_RECLAIM_COUNT,
};

/* Which of a task's processes a signal goes to. */
enum signal_target {
    SIGNAL_TO_COMMAND, /* its process group, as from a terminal; all once that has ended */
    SIGNAL_TO_SCRIPT,  /* the command's own process */
    SIGNAL_TO_STEPS,   /* the descendants of processes with the name below */
    SIGNAL_TO_ALL,
    SIGNAL_TARGET_COUNT,
};

#define STEP_LAUNCHER_NAME "capsched-step"

enum node_state {
    NODE_ACTIVE,
    NODE_UNHEALTHY,
    NODE_DECOMMISSIONING,
    NODE_DECOMMISSIONED,
    NODE_LOST,
    NODE_REBOOTED,
    NODE_SHUTDOWN,
    NODE_STATE_COUNT,
};

extern const char *const job_state_names[JOB_STATE_COUNT];
extern const char *const end_reason_names[END_REASON_COUNT]; /* NULL for END_NONE */
extern const char *const on_reclaim_names[ON_RECLAIM_COUNT];
extern const char *const signal_target_names[SIGNAL_TARGET_COUNT];
extern const char *const node_state_names[NODE_STATE_COUNT];

/* The position of `word` in one of the tables above, or -EINVAL. `word` may be NULL. */
#define WORD_FIND(names, word) word_find(names, (int)(sizeof(names) / sizeof((names)[0])), word)
int word_find(const char *const *names, int count, const char *word);

static inline bool job_state_is_final(enum job_state state) {
    return state == JOB_SUCCEEDED || state == JOB_FAILED || state == JOB_CANCELLED;
}
