/* The controller: the half of the agent that has the jobs, the policy and the store. It tells the
 * scheduling core what happened, and has the hosts carry out what the core decides.
 *
 * Memory holds the unfinished jobs and is the truth; save.h writes it behind. A task starts without
 * waiting for the disk, because its host keeps a record of each attempt until the outcome is saved,
 * and recover.h puts the two together after a crash. */
#pragma once

#include "agent/controller/statistics.h"
#include "agent/runtime/context.h"
#include "agent/runtime/worker.h"
#include "agent/store/store.h"
#include "base/hash.h"
#include "base/indices.h"
#include "base/json.h"
#include "sched/report.h"

/* All that differs between one machine and a cluster. The wiring chooses. */
struct controller_options {
    bool users_by_name;        /* and not by number, since numbers differ between machines */
    bool names_nodes;          /* in messages and in the keys of drains, since there can be many */
    bool has_remote_callers;   /* an attached job's process and streams stay with its node */
    bool has_archives;         /* nodes keep the jobs that they ran before they joined */
    bool wall_clock_deadlines; /* stored deadlines must hold on another machine */
    bool fences_attempts;      /* a node that is out of touch freezes what could be requeued */
    bool limits_weight;        /* of unfinished jobs, which must all fit in etcd */
    bool announces_starts;     /* see announce.h */
    bool detects_restore;      /* see stamp.h */

    /* The host that a stored row names. NULL without memory. */
    struct host *(*host_named)(void *userdata, const char *name);
    /* NULL, or it stands in for store_commit(). A batch may then arrive even though it fails, and
     * nothing more is written when the controller is freed. */
    int (*commit)(void *userdata, struct store_batch *batch, store_done_fn *done,
                  void *done_userdata);
    /* May be NULL. Returns the name of a node whose release is too old for `format`, or NULL. After
     * NULL no such node can join, so ask only for what is about to be stored. */
    const char *(*require_format)(void *userdata, int format);
};

struct controller {
    const struct context *context;
    sd_event *event;
    const struct config *config;
    struct store *store;
    const struct controller_options *options;
    void *userdata;
    bool is_paused;
    const char *pause_notice;
    bool has_recovered;
    bool has_missed_attempts; /* in recovery, the store had one that no host had */

    struct sched *sched;
    struct list hosts;
    struct hash_table hosts_by_name;

    job_id_t last_job_id;
    size_t n_unsaved_submissions;
    size_t n_postponed_jobs;
    uint32_t n_revivals; /* lets a retry see that another overtook it */
    int64_t weight_kib;  /* of all jobs in memory */
    struct hash_table jobs;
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
    sd_event_source *summary_timer;
    bool is_busy; /* something has happened since that timer last fired */
    struct statistics statistics;

    /* The arrays that have left memory and that the core's health record still names. */
    struct departed_job {
        job_id_t id;
        struct task_indices indices;
    } departed[OPERATION_COUNT];

    struct list due_dependencies;
    bool is_resolving_dependencies;
};

/* Logs its failures. The caller adds the hosts, and goes on with recover.h. */
int controller_new(const struct context *context, struct store *store,
                   const struct controller_options *options, void *userdata,
                   struct controller **ret_controller);
/* Leaves tasks running. Saves what is unsaved, unless the options have a `commit`. */
void controller_free(struct controller *controller);
DEFINE_AUTO(struct controller *, controller_free);

/* `config` is borrowed until it is replaced. */
int controller_set_config(struct controller *controller, const struct config *config);
/* Counts these resources from now on, though this node's file may not name them. */
int controller_learn_resources(struct controller *controller, const struct resource_names *names);
/* Nothing is scheduled meanwhile. `notice` is NULL, or a literal that tells users why. */
void controller_set_paused(struct controller *controller, bool is_paused, const char *notice);

/* New jobs get higher ids than this one. */
void controller_reserve_job_ids(struct controller *controller, job_id_t last_id);
int controller_keep_setting(struct controller *controller, const char *name, const char *value);

static inline const struct resource_names *controller_names(const struct controller *controller) {
    return &controller->config->policy.resource_names;
}
