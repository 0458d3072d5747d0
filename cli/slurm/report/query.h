/* Choosing tasks by Slurm's options, and reading them with ListTasks. */
#pragma once

#include "cli/slurm/report/partitions.h"
#include "cli/slurm/report/task-fields.h"
#include "cli/slurm/syntax/command.h"

/* For how long squeue and scontrol still know a job that has ended. */
enum {
    MIN_JOB_AGE_SECONDS = 300
};

/* The `operation` of squeue and scontrol. */
#define LOAD_JOBS "slurm_load_jobs"

/* The `detail` of an option that chooses tasks. Its value is a list with commas. */
#define BY_ID "ids"
#define BY_USER "users"
#define BY_NAME "names"
#define BY_PARTITION "queues"
#define BY_STATE "states"
#define BY_NODE "nodes"
#define BY_GROUP "groups"
#define BY_LABEL(name) "=" name

struct task_query {
    struct client client;
    json_t *lists;      /* by the details above */
    json_t *ids;        /* each "7" or "7.3" that was given, with the way that it was written */
    json_t *steps;      /* those named after an id, as in 7.batch; "" for an id without one */
    json_t *parameters; /* of the next call; NULL after the last */
    json_t *members;
    const char *operation; /* for slurm_ask() */
    size_t n_ids_given;    /* with those that were repeated */
    unsigned states;
    bool has_unknown_user;
    bool has_failed;
};

struct task_query task_query_new(const struct invocation *invocation);
void task_query_clear(struct task_query *query);
#define AUTO_QUERY __attribute__((cleanup(task_query_clear)))

/* These return false after saying why. */
/* Takes the options that have a `detail`, and --me. */
bool task_query_take_options(struct task_query *query, const struct invocation *invocation);
/* A list of 7, 7_3, 7_[1-5,9] and 7.batch. */
bool task_query_add_ids(struct task_query *query, const char *text);

void task_query_add_user(struct task_query *query, uid_t uid);
bool task_query_has(const struct task_query *query, const char *detail);
/* Sets a parameter of ListTasks, and takes over `value`. */
void task_query_set(struct task_query *query, const char *name, json_t *value);
/* `members` has commas. */
void task_query_need(struct task_query *query, const char *members);
void task_query_need_columns(struct task_query *query, const struct layout *layout);

/* The next rows. NULL at the end, or with `has_failed` after saying why. */
json_t *task_query_next(struct task_query *query);
/* All rows, or NULL after saying why. */
json_t *task_query_all(struct task_query *query);
