/* One run of a task, from the core placing it until its outcome is on disk. */
#pragma once

#include "agent/controller/job.h"
#include "agent/runtime/accounts.h"
#include "model/order.h"
#include "model/report.h"

enum attempt_phase {
    ATTEMPT_LOADING,   /* it holds its resources while the disk is read or written for it */
    ATTEMPT_LAUNCHING, /* the node has it, but no process yet */
    ATTEMPT_RUNNING,
    ATTEMPT_MISSING, /* during recovery: the disk has it as running, and the node has not yet */
    ATTEMPT_ENDED,
};

struct attempt {
    struct hash_link by_id;
    struct list save_link;
    struct list placed_link; /* in its job's list for as long as it has its `task` */
    struct order order;      /* an update of the job can only raise its time limit and memory */
    enum attempt_phase phase;
    struct job *job;
    struct host *host;
    struct task *task;        /* NULL once it has ended */
    struct sched_run *run;    /* NULL when it holds no resources */
    bool no_preempt;          /* as it was when the attempt was placed */
    struct findings findings; /* its launch's, which may be dropped before it ends */
    enum end_reason stopping; /* why it is being ended, on our order or by its node; or END_NONE */
    bool is_stuck;
    bool is_paged_out;
    bool may_still_run;     /* it was given up on a lost node that does not freeze it */
    usec_t claim_due;       /* monotonic; USEC_NEVER unless a guarantee had claimed its room */
    usec_t deadline_margin; /* ROW_NULL likewise */
    usec_t ordered;         /* monotonic; 0 if another agent launched it */
    usec_t ready_realtime;  /* as in its row */
    usec_t started_realtime;
    pid_t pid;
    char *cgroup;
    char *message;                  /* why it ended, or is being ended */
    struct attempt_outcome outcome; /* once it has ended; its message is the one above */
    usec_t sampled;                 /* monotonic; when `outcome.usage` was last read while it ran */
    int64_t recent_cpus_milli;
    int64_t unbooked_kib_seconds; /* as in its row */
    int64_t restart_memory_bytes; /* once we have stopped it for memory; -1 if it is not requeued */
    char *suspension_cause;       /* a sentence on its latest suspension, or NULL */
    char *events;                 /* NULL, or see attempt-events.h */
    char queue[];
};

/* The first of the job's attempts that still has the terms from before an update, or NULL. */
const struct attempt *job_find_earlier_attempt(const struct job *job);

/* How long it has run, without its suspensions by reclaims. */
usec_t attempt_time_worked(const struct attempt *attempt);

/* All that are in memory, by `by_id`. */
const struct hash_table *controller_attempts(const struct controller *controller);

/* A running attempt's latest figures. Also updates `recent_cpus_milli`. */
const struct attempt_usage *attempt_sample(struct attempt *attempt);
/* The same, or NULL if no such attempt is running. */
const struct attempt_usage *attempt_sample_by_id(const struct controller *controller,
                                                 struct attempt_id id);

/* What `capsched wait` exits with for a task whose last attempt ended this way. */
int outcome_exit_status(enum end_reason reason, int exit_code, int signal);
