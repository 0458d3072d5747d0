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
#include "sched/report.h"

struct controller_ops {
    /* The host that a stored row names. NULL without memory. */
    struct host *(*host_named)(void *userdata, const char *name);
    /* In a cluster, this stands in for store_commit(). Otherwise it is NULL. */
    int (*commit)(void *userdata, struct store_batch *batch, store_done_fn *done,
                  void *done_userdata);
    /* NULL on one machine. Returns the name of a node whose release is too old for `format`, or
     * NULL. After NULL no such node can join, so ask only for what is about to be stored. */
    const char *(*require_format)(void *userdata, int format);
};

struct controller {
    const struct context *context;
    sd_event *event;
    const struct config *config;
    struct store *store;
    const struct controller_ops *ops;
    void *userdata;
    bool is_clustered;
    bool is_paused;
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
                   const struct controller_ops *ops, void *userdata,
                   struct controller **ret_controller);
/* Leaves tasks running. On one machine it saves what is unsaved. */
void controller_free(struct controller *controller);
DEFINE_AUTO(struct controller *, controller_free);

/* `config` is borrowed until it is replaced. */
int controller_set_config(struct controller *controller, const struct config *config);
/* Counts these resources from now on, though this node's file may not name them. */
int controller_learn_resources(struct controller *controller, const struct resource_names *names);
/* Nothing is scheduled meanwhile. */
void controller_set_paused(struct controller *controller, bool is_paused);

static inline const struct resource_names *controller_names(const struct controller *controller) {
    return &controller->config->policy.resource_names;
}
