/* The controller: the half of the agent that has the jobs, the policy and the store. It tells the
 * scheduling core what happened, and has the node carry out what the core decides.
 *
 * Memory holds the unfinished jobs and is the truth; save.h writes it behind. A task starts without
 * waiting for the disk, because the node keeps its own record of each attempt until the outcome is
 * saved, and recover.h puts the two together after a crash. */
#pragma once

#include "agent/controller/statistics.h"
#include "agent/node/node.h"
#include "agent/store/store.h"
#include "agent/worker.h"
#include "base/hash.h"
#include "sched/report.h"

enum {
    BOOT_ID_SIZE = 40
};

struct controller {
    sd_event *event;
    const char *config_path; /* NULL for the default */
    struct config *config;
    char *node_name;
    char boot_id[BOOT_ID_SIZE];

    struct store *store;
    struct sched *sched;
    struct sched_node *sched_node;
    struct node *node;

    job_id_t last_job_id;
    size_t n_unsaved_submissions;
    struct hash_table jobs;
    struct hash_table tasks;
    struct hash_table attempts;
    struct hash_table owners;

    struct dispatcher *dispatcher;
    struct saver *saver;
    struct initializer *initializer;
    struct reloader *reloader;
    struct health *health;
    struct tokens *tokens;
    sd_event_source *summary_timer;
    bool is_busy; /* something has happened since that timer last fired */
    struct statistics statistics;

    /* The arrays that have left memory and that the core's health record still names. */
    struct departed_job {
        job_id_t id;
        uint32_t first_index;
        uint32_t step;
    } departed[OPERATION_COUNT];

    struct list due_dependencies;
    bool is_resolving_dependencies;

    job_id_t last_stored_job_id; /* these two are for recovery */
    int recovery_error;
};

/* Reads the configuration and takes up what the last agent left. Logs its failures. */
int controller_new(sd_event *event, const char *config_path, const char *state_directory,
                   struct controller **ret_controller);
/* Saves what is unsaved and leaves tasks running. */
void controller_free(struct controller *controller);
DEFINE_AUTO(struct controller *, controller_free);

static inline const struct resource_names *controller_names(const struct controller *controller) {
    return &controller->config->policy.resource_names;
}
