/* Private to cli/simulate/. replay.c has the clock and the core's actions, jobs.c submits, runs and
 * ends jobs, outside.c does so for outside use, swap.c pages tasks out, and events.c has what
 * --events prints. */
#pragma once

#include "base/json.h"
#include "base/list.h"
#include "base/tree.h"
#include "cli/simulate/replay.h"
#include "sched/sched.h"

struct evicted_task {
    bool has_started;
    usec_t saved; /* the work that it need not do again */
};

struct played_job {
    const struct workload_job *source;
    struct sched_job *core; /* NULL before its submission and after its end */
    struct queue_summary *queue;
    usec_t time_limit;
    usec_t released; /* when its tasks began to wait */
    uint32_t n_unended;
    bool has_failed;
    bool is_cancelled;
    struct evicted_task *evicted; /* by task; made at the first eviction */
    struct list runs;             /* the oldest first */
    size_t n_awaited;
    struct dependency *dependents; /* the jobs that wait for this one */
    size_t n_dependents;
    size_t dependents_capacity;
    struct list in_ended; /* until its dependents have been released or cancelled */
};

struct played_run {
    struct played_job *job;
    struct sched_run *core;
    uint32_t task;
    struct list in_job;
    struct tree_link in_endings;
    double cpus;
    usec_t has_run; /* before `since` */
    usec_t since;   /* USEC_NEVER while suspended */
    usec_t ends;
    usec_t kept; /* what it had run when it was last suspended */
    struct list in_paging;
};

struct played_node {
    struct sched_node *core;
    int64_t swap_bytes_per_sec;
    struct list paging; /* of runs; the first is being written */
    usec_t first_paged_out_at;
};

struct played_use {
    const struct workload_use *source;
    struct queue_summary *queue; /* NULL for none */
    char *node_name;
    struct sched_node *node;
    struct list link;
    device_mask_t gpus;
    usec_t started;
    bool is_running;
    bool is_warned;
};

struct player {
    const struct workload *workload;
    const struct policy *policy;
    struct replay_options options;
    struct summary *summary;
    struct sched *sched;
    usec_t now;
    json_t *queue_positions; /* by path */
    json_t *node_positions;  /* by name */
    struct played_node *nodes;
    size_t n_paging;
    int64_t cpus_milli;
    struct played_job *jobs; /* as the workload has them */
    job_id_t last_id;
    struct list ended_jobs;
    struct tree endings;         /* the runs that are not suspended */
    struct played_use *all_uses; /* as the workload has them */
    struct list uses;            /* those that are running */
    bool has_noted_rejection;
};

/* replay.c. The first two give NULL if there is none. */
struct queue_summary *play_find_queue(const struct player *player, const char *path);
struct played_node *play_find_node(const struct player *player, const char *name);
/* In the history, if one is kept. */
void play_count(const struct player *player, const struct played_job *job,
                enum sampled_event event);
/* Whether a node with this many GPUs has them as devices. */
bool play_is_devices(int64_t gpus_milli);

/* outside.c */
/* Finds each one's queue and node. False after printing which line is at fault. */
bool play_uses_prepare(struct player *player, const struct node_config *configured);
void play_use_start(struct player *player, struct played_use *use);
void play_use_end(struct player *player, struct played_use *use);
/* Counts and frees it at the end of the replay. */
void play_use_abandon(struct player *player, struct played_use *use);
/* After the core's orders have changed. */
void play_uses_warn(struct player *player);
/* Ends the largest that an order is due for. False if there is none. */
bool play_uses_reclaim_one(struct player *player);
usec_t play_uses_next_reclaim(const struct player *player);

/* swap.c */
void play_page_out_begin(struct player *player, struct played_run *run);
/* Harmless if the run is not being paged out. */
void play_page_out_drop(struct player *player, struct played_run *run);
/* Tells the core of those that are done. */
void play_page_outs_finish(struct player *player);
usec_t play_page_outs_next(const struct player *player);

/* jobs.c */
void play_job_submit(struct player *player, struct played_job *job);
void play_job_finish_oldest(struct player *player, struct played_job *job);
void play_job_cancel(struct player *player, struct played_job *job);
/* Releases or cancels the jobs that waited for those that have ended. */
void play_jobs_settle(struct player *player);
/* Frees what the job still holds at the end of the replay. */
void play_job_abandon(struct player *player, struct played_job *job);

void play_run_start(struct player *player, struct played_job *job,
                    const struct sched_action *action);
void play_run_pause(struct player *player, struct played_run *run);
void play_run_suspend(struct player *player, struct played_run *run);
void play_run_proceed(struct player *player, struct played_run *run);
/* Ends a run that has reached its runtime or its time limit. */
void play_run_expire(struct player *player, struct played_run *run);
/* `claimant` may be NULL. */
void play_run_evict(struct player *player, struct played_run *run,
                    const struct sched_claimant *claimant);

/* events.c. Each gives NULL unless events are printed, and the others do nothing with NULL. */
json_t *event_of_job(const struct player *player, const char *name, const struct played_job *job);
json_t *event_of_task(const struct player *player, const char *name, const struct played_job *job,
                      uint32_t task, const struct sched_node *node);
json_t *event_of_run(const struct player *player, const char *name, const struct played_run *run);
json_t *event_of_use(const struct player *player, const char *name, const struct played_use *use);
void event_add_text(json_t *event, const char *key, const char *text);
void event_add_seconds(json_t *event, const char *key, usec_t usec);
void event_add_claimant(json_t *event, const struct sched_claimant *claimant);
/* Frees the event. */
void event_print(json_t *event);
