/* Jobs and their tasks in memory, and which of them the scheduling core is told to start.
 *
 * A task is known by its number, from 0; users see its index. Until something happens to it alone,
 * it is only a number in its job's `untouched` set, so a waiting job is small whatever its size.
 * A task that has ended is dropped once it is saved, and so is a job. */
#pragma once

#include "agent/controller/controller.h"
#include "base/hash.h"
#include "base/indices.h"
#include "base/list.h"
#include "base/ranges.h"
#include "base/tree.h"
#include "model/job.h"
#include "systemd/journal.h"

/* A user who has unfinished jobs. */
struct owner {
    struct hash_link by_user;
    uid_t uid;
    uint32_t n_jobs;
    uint32_t n_attached_jobs;
    int64_t weight_kib;
    bool is_stopped;  /* by the configuration */
    bool was_stopped; /* by the one before it */
    char name[];
};

/* Who holds or suspends a task. Only the same or a higher one may undo that. The numbers are
 * stored. */
enum authority {
    AUTHORITY_NONE,
    AUTHORITY_OWNER,
    AUTHORITY_QUEUE_ADMIN,
    AUTHORITY_OPERATOR,
};

/* Who changes a job. */
struct actor {
    struct sched_identity identity; /* without a user for the agent itself */
    enum authority authority;
};

struct job_failure {
    job_id_t prerequisite; /* 0, or the one whose failure cancelled the job */
    int exit_status;
    enum end_reason reason;
    char message[]; /* may be empty */
};

struct job {
    struct hash_link by_id;
    struct tree_link by_name;
    struct list save_link;
    struct list tasks;
    struct list placed; /* the attempts of those, since many more tasks may be held */
    job_id_t id;
    struct owner *owner;
    char *name;                  /* `first_name`, until it is renamed */
    struct sched_job *scheduled; /* has the queue, the request and the rest of the policy's part */
    struct job_launch *launch;   /* NULL while it is on disk only */
    struct attachment *attachment;
    struct postponement *postponement; /* NULL unless its last launch met an obstacle */
    struct dependency *dependents;
    struct start_time *start_time; /* NULL unless it waits for one */
    char *conditions;              /* NULL, or see conditions.h */
    job_id_t *after_each;          /* NULL, or ids that end with 0 */
    char *met_prerequisites;       /* see dependency.h */
    char *changes;                 /* NULL, or see audit.h */
    struct job_failure *failure;   /* the first */

    usec_t submitted; /* these three are since the epoch, and 0 until they happen */
    usec_t started;
    usec_t ended;
    usec_t ready; /* 0, or when a hold, a dependency or its limit of tasks at once last let go */
    int64_t retry_memory_bytes;
    struct task_indices indices;
    struct range_set untouched;
    uint32_t counts[JOB_STATE_COUNT];
    uint32_t n_borrowed;
    uint32_t n_attempts_in_memory;
    uint32_t n_unmet_dependencies;
    uint32_t retries;
    uint32_t n_quick_failures; /* in a row; see brake.c */
    uint32_t generation; /* 0, or the controller's `last_generation` when a retry brought it back */
    uint16_t weight_kib; /* about what it takes on disk and in etcd, without its tasks */
    enum job_state untouched_state : 8; /* waiting, held or cancelled: done to the whole */
    enum authority held_by : 8;         /* of the whole, so also of the tasks that are requeued */
    enum authority suspended_by : 8; /* of a whole array, whose waiting tasks then do not start */
    uint8_t warn_signal;
    enum given given : 7;
    unsigned notify : 4;   /* a bit for each enum notify_event that it asks for */
    unsigned notified : 4; /* and for those that it has had */
    bool is_held_for_failures : 1;
    bool has_task_ids : 1;
    bool is_new : 1;         /* not on disk yet, so nobody has its id */
    bool is_offered : 1;     /* the core has its waiting tasks */
    bool is_initialized : 1; /* in the core's window of jobs that are about to run */
    bool is_postponed : 1;   /* until it is time to try that launch again */
    bool is_loading : 1;
    bool is_loading_urgently : 1;
    char first_name[];
};

struct task {
    struct hash_link by_number;
    struct list job_link;
    struct list save_link;
    struct job *job;
    struct attempt *attempt;       /* the present one; the task waits until its process exists */
    struct start_time *start_time; /* NULL unless it pauses before a retry */
    int64_t memory_bytes;          /* 0, or what it asks for in place of the job's memory */
    usec_t requeued; /* since the epoch; 0 if it has waited since submission or a restart */
    uint32_t number;
    uint32_t n_attempts;
    uint32_t n_failures;
    uint32_t n_kernel_kills; /* in a row, since the agent started */
    enum job_state state;
    enum authority held_by; /* or suspended by; this outlasts the attempt, and the task's end */
    bool is_cancelling;     /* someone has cancelled it */
    bool suspended_by_user; /* without an attempt: it is held, since it was suspended in its last */
    bool suspended_by_reclaim;
    /* Its next attempt may be placed but not launched until the disk has the last one's end, so
     * that recovery never finds more than one attempt that the store does not know. It also waits
     * in this way for its announcement. */
    bool awaits_save;
};

/* `changed` is called when the job's changes go to disk, and with `is_over` once its end is there
 * or the disk has refused it. The watch is then off the job. */
struct job_watch {
    struct hash_link by_job; /* few jobs have one, so they have no list of them */
    bool is_on;
    void (*changed)(struct job_watch *watch, const struct job *job, bool is_over);
};

/* It borrows from the job. */
struct job_spec job_get_spec(const struct job *job);

/* "root", "an admin of its queue". */
const char *authority_name(enum authority authority);

/* Root counts as an admin of every queue. */
bool actor_is_admin_of(const struct controller *controller, const struct actor *actor,
                       const char *queue);

enum job_state job_state(const struct job *job);
/* Whether a task that is interrupted waits again. */
bool job_is_requeueable(const struct job *job);
/* Whether a prerequisite or a start time is what keeps the core from having a task of it. */
static inline bool job_waits_for_others(const struct job *job) {
    return job->n_unmet_dependencies > 0 || (job->after_each && job->is_offered);
}
/* Since the epoch; 0 unless it waits for its --start-at. */
usec_t job_start_time(const struct job *job);
/* Likewise, for when the pause before its retry is over. */
usec_t task_start_time(const struct task *task);
struct sched_job_spec job_sched_spec(const struct job *job);

void job_watch_add(struct controller *controller, const struct job *job, struct job_watch *watch);
/* Harmless if it is off. */
void job_watch_remove(struct controller *controller, struct job_watch *watch);

/* For a task that the core's health record names, whose job may have left memory since. */
uint32_t job_index_of_task(const struct controller *controller, job_id_t id, uint32_t number);

bool task_has_ended(const struct controller *controller, const struct job *job, uint32_t number);
