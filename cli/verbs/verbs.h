/* Every verb, grouped as the help and the man page list them. */
#pragma once

#include "cli/options/verb.h"

struct verb_group {
    const char *title;
    const struct verb *const *verbs; /* ends with NULL */
};

/* Ends with {0}. */
extern const struct verb_group verb_groups[];

/* The verb at `position` among all, or NULL past the end. */
const struct verb *verb_at(size_t position);
/* NULL, after a usage error, if there is none of that name. */
const struct verb *verb_find(const char *name);

extern const struct verb verb_cancel;
extern const struct verb verb_check;
extern const struct verb verb_completion;
extern const struct verb verb_doctor;
extern const struct verb verb_drain;
extern const struct verb verb_health;
extern const struct verb verb_help;
extern const struct verb verb_history;
extern const struct verb verb_hold;
extern const struct verb verb_import_hadoop;
extern const struct verb verb_jobs;
extern const struct verb verb_logs;
extern const struct verb verb_metrics;
extern const struct verb verb_nodes;
extern const struct verb verb_queues;
extern const struct verb verb_release;
extern const struct verb verb_reload;
extern const struct verb verb_resume;
extern const struct verb verb_signal;
extern const struct verb verb_requeue;
extern const struct verb verb_retry;
extern const struct verb verb_run;
extern const struct verb verb_step;
extern const struct verb verb_show;
extern const struct verb verb_simulate;
extern const struct verb verb_submit;
extern const struct verb verb_suspend;
extern const struct verb verb_undrain;
extern const struct verb verb_remove_node;
extern const struct verb verb_backup;
extern const struct verb verb_restore;
extern const struct verb verb_update;
extern const struct verb verb_usage;
extern const struct verb verb_wait;
extern const struct verb verb_web;
extern const struct verb verb_why;
