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
    struct order order; /* an update of the job changes nothing in it */
    enum attempt_phase phase;
    struct job *job;
    struct host *host;
    struct task *task;        /* NULL once it has ended */
    struct sched_run *run;    /* NULL when it holds no resources */
    bool no_preempt;          /* as it was when the attempt was placed */
    struct findings findings; /* its launch's, which may be dropped before it ends */
    enum end_reason stopping; /* why it is being ended, on our order or by its node; or END_NONE */
    bool is_stuck;
    bool may_still_run;     /* it was given up on a lost node that does not freeze it */
    usec_t claim_due;       /* monotonic; USEC_NEVER if it started without a claim */
    usec_t deadline_margin; /* ROW_NULL if it started without a claim */
    usec_t ordered;         /* monotonic; 0 if another agent launched it */
    usec_t started_realtime;
    usec_t last_seen_realtime; /* of one that its node has lost: when it last ran; else 0 */
    pid_t pid;
    char *cgroup;
    char *message;                  /* why it ended, or is being ended */
    struct attempt_outcome outcome; /* once it has ended; its message is the one above */
    usec_t sampled;                 /* monotonic; when `outcome.usage` was last read while it ran */
    int64_t recent_cpus_milli;
    char queue[];
};

int attempt_add(struct controller *controller, struct job *job, struct host *host,
                struct attempt_id id, const char *queue, struct attempt **ret_attempt);
void attempt_remove(struct controller *controller, struct attempt *attempt);
struct attempt *attempt_by_id(const struct controller *controller, struct attempt_id id);
struct log_fields attempt_log_fields(const struct attempt *attempt);
struct formatted attempt_label(const struct attempt *attempt);
void attempt_set_borrowed(struct controller *controller, struct attempt *attempt, bool borrowed);

/* After a change to its order. */
void attempt_send_order(const struct attempt *attempt);

/* The first of the job's attempts that still has the terms from before an update, or NULL. */
const struct attempt *job_find_earlier_attempt(const struct job *job);

/* A running attempt's latest figures. Also updates `recent_cpus_milli`. */
const struct attempt_usage *attempt_sample(struct attempt *attempt);

/* Carries out SCHED_START. */
void attempt_begin(struct controller *controller, const struct sched_action *action);
/* Launches an attempt that was placed, or gets what it still waits for under way. */
void attempt_proceed(struct controller *controller, struct attempt *attempt);
/* For the job's attempts that wait for its command: launches them if it is loaded, else ends them
 * with `failure`. */
void attempts_launch(struct controller *controller, struct job *job, const char *failure);
/* For when memory is short: they release their resources, and the job is offered again later. */
void attempts_put_back(struct controller *controller, struct job *job);

/* Sends the warning unless `kill_at` has come. An attempt that is still loading just goes, and is
 * freed. */
void attempt_order_stop(struct controller *controller, struct attempt *attempt,
                        enum end_reason reason, usec_t kill_at);
/* Freezes it while a user or a reclaim has its task suspended, and otherwise thaws it. */
void attempt_apply_suspension(struct controller *controller, struct attempt *attempt);

/* Acts on what is new in it. It may free the attempt. */
void attempt_take_report(struct controller *controller, struct attempt *attempt,
                         const struct report *report);
/* Its process exists. Does nothing if that is known. */
void attempt_started(struct controller *controller, struct attempt *attempt,
                     const struct report *report);
/* Decides what becomes of the task. An attempt that never ran is freed. */
void attempt_ended(struct controller *controller, struct attempt *attempt,
                   const struct attempt_outcome *outcome);
/* The outcome of an attempt of which nothing was measured. */
struct attempt_outcome attempt_blank_outcome(const struct attempt *attempt, enum end_reason reason,
                                             const char *message);
/* What `capsched wait` exits with for a task whose last attempt ended this way. */
int outcome_exit_status(enum end_reason reason, int exit_code, int signal);
