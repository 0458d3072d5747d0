/* Private to the controller: its state, and the functions that change a job, a task or an attempt.
 * Other folders get only const pointers to jobs, and name a job that is to change by its id. */
#pragma once

#include "agent/controller/attempt.h"
#include "agent/controller/outside-history.h"
#include "agent/runtime/worker.h"
#include "base/json.h"
#include "base/tree.h"

struct controller {
    const struct context *context;
    sd_event *event;
    const struct config *config;
    struct store *store;
    const struct controller_options *options;
    void *userdata;
    const char *pause_notice;
    bool has_attempts; /* recovery has found them all, so the other tasks may be offered */
    bool has_recovered;
    bool is_paused;
    uint32_t last_generation; /* lets a retry see that another overtook it */

    struct sched *sched;
    struct list hosts;
    struct list unsettled_hosts; /* see hosts_review_unsettled() */
    struct hash_table hosts_by_name;

    job_id_t last_job_id;
    size_t n_unsaved_submissions;
    size_t n_postponed_jobs;
    int64_t weight_kib; /* of all jobs in memory */
    struct hash_table jobs;
    struct tree jobs_by_name; /* then by owner, then by id */
    struct hash_table tasks;
    struct hash_table attempts;
    struct hash_table owners;
    struct hash_table watches;

    json_t *settings; /* as they were stored at recovery, or when their host was removed */
    struct recovery *recovery;
    struct dispatcher *dispatcher;
    struct saver *saver;
    struct launch_loader *launch_loader;
    struct announcer *announcer;
    struct storage *storage;
    struct account_checks *account_checks;
    struct tokens *tokens;
    struct notices *notices;
    sd_event_source *summary_timer;
    bool is_busy; /* something has happened since that timer last fired */
    struct statistics statistics;
    struct outside_history outside_history;
    struct queue_history *queue_history;
    sd_event_source *recent_use_timer;
    usec_t recent_use_saved_at; /* monotonic */

    /* The arrays that have left memory and that the core's health record still names. */
    struct ended_array {
        job_id_t id;
        struct task_indices indices;
    } ended_arrays[OPERATION_COUNT];

    struct list due_dependencies;
    bool is_resolving_dependencies;
    struct tree start_times;
    sd_event_source *start_timer;
};

int saver_new(struct controller *controller);
void saver_free(struct saver *saver);
int storage_new(struct controller *controller);
void storage_free(struct storage *storage);
void recovery_free(struct recovery *recovery);

/* Tells systemd the summary within a second, and frees spare memory once things are quiet. An idle
 * agent is not woken for it. */
void summary_review(struct controller *controller);
/* Sets a member of `settings`. */
int controller_keep_setting(struct controller *controller, const char *name, const char *value);

/* ---- Jobs and tasks: job.c and task.c ---- */

/* Makes a job whose tasks all wait, untouched, and that is not offered yet. */
int job_new(struct controller *controller, const struct job_spec *spec, struct task_indices indices,
            struct job **ret_job);
/* For an admitted specification. It holds for the tasks that start from now on. */
int job_set_spec(struct controller *controller, struct job *job, const struct job_spec *spec);
/* The part that the scheduling core knows. `job` is NULL before the job exists. */
struct sched_job_spec job_spec_for_sched(const struct job_spec *spec, struct job *job);
/* Its attempts must have been freed. */
void job_free(struct controller *controller, struct job *job);
struct job *job_find(const struct controller *controller, job_id_t id);
/* Among its owner's jobs of the same name that are in memory, by id. NULL at the end. */
struct job *job_previous_namesake(const struct job *job);
struct job *job_next_namesake(const struct job *job);

struct holdings {
    uint32_t n_jobs;
    uint32_t n_attached_jobs;
    int64_t weight_kib;
};

/* Of the number, or with `users_by_name` of the name. */
uint64_t owner_hash(const struct controller *controller, uid_t uid, const char *name);
struct holdings owner_holdings(const struct controller *controller, uid_t uid, const char *name);
/* Counts the job toward its owner's and the controller's weight. */
void job_set_weight(struct controller *controller, struct job *job, uint16_t weight_kib);
/* `index_list` may be NULL. */
uint16_t launch_weight_kib(const struct launch_row *row, const char *index_list);

struct log_fields job_log_fields(const struct job *job);
/* "job 7", or "task 7.3" in an array. */
struct formatted job_task_label(const struct job *job, uint32_t number);

/* Gives the core the job's waiting tasks, unless something holds the whole job back. */
void job_offer(struct controller *controller, struct job *job);
/* The same for one task, which has waited for its counterparts until now. */
void job_offer_task(struct controller *controller, struct job *job, uint32_t number);
void job_withdraw(struct controller *controller, struct job *job);
void job_set_untouched_state(struct controller *controller, struct job *job, enum job_state state);
/* Keeps only the first. `message` may be NULL. */
void job_note_failure(struct job *job, int exit_status, enum end_reason reason,
                      const char *message);
/* To be called after its tasks have changed state. Ends the job if they all have. */
void job_settle(struct controller *controller, struct job *job);

void job_notify_watches(struct controller *controller, const struct job *job, bool is_over);

struct task *task_find(const struct controller *controller, const struct job *job, uint32_t number);
/* Brings a task into memory. `state` is the one that the job's counts have it in. */
int task_new(struct controller *controller, struct job *job, uint32_t number, enum job_state state,
             struct task **ret_task);
/* Finds the task, or makes it if it is untouched. -ENOENT if it has ended and was dropped. */
int task_get(struct controller *controller, struct job *job, uint32_t number,
             struct task **ret_task);
void task_free(struct controller *controller, struct task *task);
/* Keeps the counts, and withdraws a task that no longer waits. */
void task_set_state(struct controller *controller, struct task *task, enum job_state state);
/* For one that is to run again: it waits, unless it or its job is held. */
void task_requeue(struct controller *controller, struct task *task);
/* Gives the core this task, if it waits and its job is offered. */
void task_offer(struct controller *controller, struct task *task);

/* ---- Attempts: attempt.c and outcome.c ---- */

int attempt_add(struct controller *controller, struct job *job, struct host *host,
                struct attempt_id id, const char *queue, struct attempt **ret_attempt);
void attempt_remove(struct controller *controller, struct attempt *attempt);
struct attempt *attempt_by_id(const struct controller *controller, struct attempt_id id);
struct log_fields attempt_log_fields(const struct attempt *attempt);
struct formatted attempt_label(const struct attempt *attempt);
void attempt_set_borrowed(struct controller *controller, struct attempt *attempt, bool borrowed);

/* After a change to its order. */
void attempt_send_order(const struct attempt *attempt);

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

bool attempt_is_reported_paged_out(const struct attempt *attempt, const struct report *report);
/* Acts on what is new in it. It may free the attempt. */
void attempt_take_report(struct controller *controller, struct attempt *attempt,
                         const struct report *report);
/* Its process exists. Does nothing if that is known. */
void attempt_started(struct controller *controller, struct attempt *attempt,
                     const struct report *report);
/* Decides what becomes of the task. An attempt that never ran is freed. */
void attempt_ended(struct controller *controller, struct attempt *attempt,
                   const struct attempt_outcome *outcome);
/* Ends one that its node will never report on. `last_seen_realtime` is when it last ran, or 0. */
void attempt_give_up(struct controller *controller, struct attempt *attempt, enum end_reason reason,
                     const char *message, usec_t last_seen_realtime);
/* The outcome of an attempt of which nothing was measured. */
struct attempt_outcome attempt_blank_outcome(enum end_reason reason, const char *message);
