/* Jobs and their tasks in memory, and which of them the scheduling core is told to start.
 *
 * A task is known by its number, from 0; users see its index. Until something happens to it alone,
 * it is only a number in its job's `untouched` set, so a waiting job is small whatever its size.
 * A task that has ended is dropped once it is saved, and so is a job. */
#pragma once

#include "agent/controller/controller.h"
#include "base/ranges.h"
#include "model/job.h"
#include "systemd/journal.h"

/* A user who has unfinished jobs. */
struct owner {
    struct hash_link by_user;
    uid_t uid;
    uint32_t n_jobs;
    uint32_t n_attached_jobs;
    int64_t weight_kib;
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
    struct list save_link;
    struct list tasks;
    job_id_t id;
    struct owner *owner;
    char *name;                  /* `first_name`, until it is renamed */
    struct sched_job *scheduled; /* has the queue, the request and the rest of the policy's part */
    struct job_launch *launch;   /* NULL while it is on disk only */
    struct attachment *attachment;
    struct postponement *postponement; /* NULL unless its last launch met an obstacle */
    struct dependency *dependents;
    char *met_prerequisites;     /* see dependency.h */
    struct job_failure *failure; /* the first */

    usec_t submitted; /* these three are since the epoch, and 0 until they happen */
    usec_t started;
    usec_t ended;
    int64_t retry_memory_bytes;
    struct task_indices indices;
    struct range_set untouched;
    uint32_t counts[JOB_STATE_COUNT];
    uint32_t n_borrowed;
    uint32_t n_attempts_in_memory;
    uint32_t n_unmet_dependencies;
    uint32_t retries;
    uint32_t revival;    /* 0, or the controller's `n_revivals` when a retry brought it back */
    uint16_t weight_kib; /* about what it takes on disk and in etcd, without its tasks */
    enum job_state untouched_state : 8; /* waiting, held or cancelled: done to the whole */
    enum authority held_by : 8;         /* of the whole, so also of the tasks that are requeued */
    enum authority suspended_by : 8; /* of a whole array, whose waiting tasks then do not start */
    uint8_t warn_signal;
    enum given given : 3;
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
    struct attempt *attempt; /* the present one; the task waits until its process exists */
    int64_t memory_bytes;    /* 0, or what it asks for in place of the job's memory */
    usec_t requeued;         /* since the epoch; 0 if it has waited since submission or a restart */
    uint32_t number;
    uint32_t n_attempts;
    uint32_t n_failures;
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

/* Makes a job whose tasks all wait, untouched, and that is not offered yet. */
int job_new(struct controller *controller, const struct job_spec *spec, struct task_indices indices,
            struct job **ret_job);
/* It borrows from the job. */
struct job_spec job_get_spec(const struct job *job);
/* For an admitted specification. It holds for the tasks that start from now on. */
int job_set_spec(struct controller *controller, struct job *job, const struct job_spec *spec);
/* The part that the scheduling core knows. `job` is NULL before the job exists. */
struct sched_job_spec job_spec_for_sched(const struct job_spec *spec, struct job *job);
/* Its attempts must have been freed. */
void job_free(struct controller *controller, struct job *job);
struct job *job_find(const struct controller *controller, job_id_t id);

struct holdings {
    uint32_t n_jobs;
    uint32_t n_attached_jobs;
    int64_t weight_kib;
};

/* A user is a number on one machine, and a name in a cluster. */
uint64_t owner_hash(const struct controller *controller, uid_t uid, const char *name);
struct holdings owner_holdings(const struct controller *controller, uid_t uid, const char *name);
/* Counts the job toward its owner's and the controller's weight. */
void job_set_weight(struct controller *controller, struct job *job, uint16_t weight_kib);
/* `index_list` may be NULL. */
uint16_t launch_weight_kib(const struct launch_row *row, const char *index_list);
/* "root", "an admin of its queue". */
const char *authority_name(enum authority authority);

enum job_state job_state(const struct job *job);
struct sched_job_spec job_sched_spec(const struct job *job);
/* Whether a task that is interrupted waits again. */
bool job_is_requeueable(const struct job *job);
struct log_fields job_log_fields(const struct job *job);
/* "job 7", or "task 7.3" in an array. */
struct formatted job_task_label(const struct job *job, uint32_t number);

/* Gives the core the job's waiting tasks, unless something holds the whole job back. */
void job_offer(struct controller *controller, struct job *job);
void job_withdraw(struct controller *controller, struct job *job);
void job_set_untouched_state(struct controller *controller, struct job *job, enum job_state state);
/* Keeps only the first. `message` may be NULL. */
void job_note_failure(struct job *job, int exit_status, enum end_reason reason,
                      const char *message);
/* To be called after its tasks have changed state. Ends the job if they all have. */
void job_settle(struct controller *controller, struct job *job);

void job_watch_add(struct controller *controller, const struct job *job, struct job_watch *watch);
/* Harmless if it is off. */
void job_watch_remove(struct controller *controller, struct job_watch *watch);
void job_notify_watches(struct controller *controller, const struct job *job, bool is_over);

/* For a task that the core's health record names, whose job may have left memory since. */
uint32_t job_index_of_task(const struct controller *controller, job_id_t id, uint32_t number);

struct task *task_find(const struct controller *controller, const struct job *job, uint32_t number);
/* Brings a task into memory. `state` is the one that the job's counts have it in. */
int task_new(struct controller *controller, struct job *job, uint32_t number, enum job_state state,
             struct task **ret_task);
/* Finds the task, or makes it if it is untouched. -ENOENT if it has ended and was dropped. */
int task_get(struct controller *controller, struct job *job, uint32_t number,
             struct task **ret_task);
void task_free(struct controller *controller, struct task *task);
bool task_has_ended(const struct controller *controller, const struct job *job, uint32_t number);
/* Keeps the counts, and withdraws a task that no longer waits. */
void task_set_state(struct controller *controller, struct task *task, enum job_state state);
/* For one that is to run again: it waits, unless it or its job is held. */
void task_requeue(struct controller *controller, struct task *task);
/* Gives the core this task, if it waits and its job is offered. */
void task_offer(struct controller *controller, struct task *task);
