/* What the core can say about its decisions. Strings are borrowed from it, until it next changes.
 */
#pragma once

#include "sched/sched.h"

/* ---- Why a job waits ---- */

enum sched_wait {
    WAIT_NONE,        /* no task of the job waits */
    WAIT_TURN,        /* nothing is in its way: it starts with the next actions */
    WAIT_THROTTLE,    /* needed: the array's limit, in tasks */
    WAIT_NO_NODE,     /* no active node is big enough; free: the most that one has; node: if tied */
    WAIT_USER_MAX,    /* free: what the cap leaves this user */
    WAIT_ALLOTMENT,   /* free: what the allotment leaves this user */
    WAIT_GUARANTEE,   /* it may not borrow; free: what the guarantee leaves */
    WAIT_CEILING,     /* queue: whose ceiling; free: what that leaves */
    WAIT_RESOURCES,   /* node; free: what is neither booked nor held for a claim there */
    WAIT_FRAGMENTED,  /* node: enough is free, but not on one device */
    WAIT_RESERVATION, /* ahead_job: the resources are reserved for that job */
    WAIT_PRESSURE,    /* node: it is short of memory and starts no borrowed task */
    WAIT_OUTSIDE,     /* node, free: the task would fit there but for outside use */
    WAIT_SUSPENDED_AHEAD, /* node, ahead_job: what is free is kept for a suspended task of that job
                           */
    WAIT_MAINTENANCE,     /* node: the last to close of those that could take it, and too soon */
    WAIT_REASON_COUNT,
};

/* Stable names, such as "user-max". */
extern const char *const sched_wait_names[WAIT_REASON_COUNT];

enum {
    SCHED_NO_RESOURCE = -1,
    SCHED_HOLDERS_MAX = 5
};

struct sched_holder {
    const char *queue;
    const char *user;
    int64_t amount;   /* of the limiting resource */
    int64_t borrowed; /* the part of it that is borrowed */
    bool is_outside;  /* then `user` may be a unit's name, and `queue` may be NULL */
};

struct sched_why {
    enum sched_wait reason;
    uint32_t task;
    int resource; /* the limiting one, or SCHED_NO_RESOURCE */
    int64_t needed;
    int64_t free;
    const char *queue;  /* whose limit it is; else the job's own */
    const char *node;   /* or NULL */
    job_id_t ahead_job; /* or 0 */
    bool suspended;     /* the task was frozen by a reclaim and waits for what it gave back */
    bool has_reservation;
    enum claim_ground claim_ground;
    usec_t claim_due;       /* USEC_NEVER without a claim */
    bool claim_has_no_plan; /* no set of victims would free enough for it */
    int64_t stuck;          /* of the resource, held on the node by tasks that will not die */
    int64_t leftover_bytes; /* memory that ended tasks left behind on the node */
    int64_t outside; /* of the resource, used outside capsched within the limit in question */
    struct sched_holder holders[SCHED_HOLDERS_MAX]; /* the largest first */
    size_t n_holders;
};

/* For the job's first waiting task. It changes no decision. */
void sched_why(struct sched *sched, const struct sched_job *job, struct sched_why *ret);

/* The node that WAIT_MAINTENANCE would name for the job, or NULL. It is cheap enough for a listing.
 */
const char *sched_job_kept_back_by(const struct sched *sched, const struct sched_job *job);

/* What an estimate rests on, from the surest to the least sure. */
enum sched_basis {
    BASIS_DEADLINE,    /* its claim */
    BASIS_TIME_LIMITS, /* of the tasks before it */
    BASIS_PAST_RUNS,   /* of their users */
    BASIS_AGE,         /* some of them have neither, and are taken to run as long again */
    BASIS_COUNT,
};

/* Stable names, such as "past-runs". */
extern const char *const sched_basis_names[BASIS_COUNT];

struct sched_outlook {
    usec_t start; /* USEC_NEVER if the end of no task would let it start */
    enum sched_basis basis;
    uint64_t n_ahead;       /* the tasks that are expected to start before it */
    const char *turn_queue; /* who gets what it waits for next, maybe itself; NULL if unknown */
    const char *turn_user;
    job_id_t turn_job;
    bool is_kept_out; /* by other queues' guaranteed tasks, of which more wait; it has no start */
    bool is_by_recent_use; /* they cannot all have their share at once, so they take turns */
};

/* For the task that `why` explains, which must be what sched_why() has just said of the job. */
void sched_outlook(struct sched *sched, const struct sched_job *job, const struct sched_why *why,
                   usec_t now, struct sched_outlook *ret);

/* ---- One queue's users and claims ---- */

struct sched_user_report {
    const char *user;
    int64_t weight_milli;
    struct resources used;
    struct resources recent; /* as a queue's */
    struct resources limit;  /* at or above it, other users' waiting tasks go first */
    struct resources cap;    /* `user-max`; UNLIMITED where there is none */
    uint64_t n_jobs;
    uint64_t n_initialized_jobs;
    uint64_t n_running_tasks;
    uint64_t n_waiting_tasks;
};

struct sched_claim_report {
    enum claim_ground ground;
    job_id_t job;
    void *job_userdata;
    uint32_t task;
    const char *user;
    const char *node; /* where resources are held for it, or NULL */
    struct resources request;
    usec_t opened;
    usec_t due;
    bool missed;
};

/* `position` is that of sched_report_queue(); only a leaf has any. A visitor's negative result
 * ends the walk and is returned. Users are those with running or waiting tasks; claims come by
 * deadline. */
int sched_report_users(const struct sched *sched, size_t position,
                       int (*visit)(const struct sched_user_report *user, void *userdata),
                       void *userdata);
int sched_report_claims(const struct sched *sched, size_t position,
                        int (*visit)(const struct sched_claim_report *claim, void *userdata),
                        void *userdata);

/* ---- Health ---- */

enum sched_operation {
    OPERATION_ALLOCATION,
    OPERATION_RELEASE,
    OPERATION_RESERVATION,
    OPERATION_FULFILLED_RESERVATION,
    OPERATION_PREEMPTION,
    OPERATION_COUNT,
};

/* Stable names, such as "fulfilled-reservation". */
extern const char *const sched_operation_names[OPERATION_COUNT];

struct sched_operation_health {
    uint64_t last_run_count;
    struct resources last_run_resources;
    uint64_t total;
    /* The latest one. While the total is 0 the strings are NULL. */
    usec_t last_moment;
    const char *last_node;
    const char *last_queue;
    job_id_t last_job;
    uint32_t last_task; /* the core's number */
};

/* A run is a series of calls to sched_next_action(), up to the one that returns 0, that saw at
 * least one of these operations. */
struct sched_health {
    usec_t last_run; /* USEC_NEVER before the first */
    struct sched_operation_health operations[OPERATION_COUNT];
};

void sched_report_health(const struct sched *sched, struct sched_health *ret);
/* The node's tasks that were killed and have not gone. */
size_t sched_count_stuck(const struct sched_node *node);
