/* The controller: the half of the agent that has the jobs, the policy and the store. It tells the
 * scheduling core what happened, and has the hosts carry out what the core decides.
 *
 * Memory holds the unfinished jobs and is the truth; save.h writes it behind. A task starts without
 * waiting for the disk, because its host keeps a record of each attempt until the outcome is saved,
 * and recover.h puts the two together after a crash. */
#pragma once

#include "agent/controller/statistics.h"
#include "agent/runtime/context.h"
#include "agent/store/store.h"
#include "sched/report.h"

struct controller;
struct job;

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

/* Logs its failures. The caller adds the hosts, and goes on with recover.h. */
int controller_new(const struct context *context, struct store *store,
                   const struct controller_options *options, void *userdata,
                   struct controller **ret_controller);
/* Leaves tasks running. Saves what is unsaved, unless the options have a `commit`. */
void controller_free(struct controller *controller);
DEFINE_AUTO(struct controller *, controller_free);

/* As context_check_devices(), for every attempt. */
int controller_check_devices(const struct controller *controller, const struct config *config,
                             struct config_report *report);
/* `config` is borrowed until it is replaced. */
int controller_set_config(struct controller *controller, const struct config *config);
/* Counts these resources from now on, though this node's file may not name them. */
int controller_learn_resources(struct controller *controller, const struct resource_names *names);
/* Nothing is scheduled meanwhile. `notice` is NULL, or a literal that tells users why. */
void controller_set_paused(struct controller *controller, bool is_paused, const char *notice);

/* New jobs get higher ids than this one. */
void controller_reserve_job_ids(struct controller *controller, job_id_t last_id);

/* Before a report of recent use, since the core learns the time only when it is asked to act. */
void controller_catch_up(struct controller *controller);

/* What the rest of the agent may look at. */
const struct controller_options *controller_options(const struct controller *controller);
const struct resource_names *controller_resource_names(const struct controller *controller);
const struct sched *controller_sched(const struct controller *controller);
const struct list *controller_hosts(const struct controller *controller);
const char *controller_pause_notice(const struct controller *controller);
job_id_t controller_last_job_id(const struct controller *controller);
const struct statistics *controller_statistics(const struct controller *controller);
const struct job *controller_find_job(const struct controller *controller, job_id_t id);
const struct task *controller_find_task(const struct controller *controller, const struct job *job,
                                        uint32_t number);
void controller_explain_wait(const struct controller *controller, const struct job *job,
                             struct sched_why *ret_why);
/* Of launches that are being read, or wait to be. */
size_t controller_count_loads(const struct controller *controller);
/* For each iteration of the loop; see statistics_tick(), outside_history_tick() and
 * queue_history_follow(). */
void controller_tick(struct controller *controller);

/* All that is scheduled, in one line, for `systemctl status`. */
struct summary {
    char text[512];
};

struct summary summary_make(const struct controller *controller);
