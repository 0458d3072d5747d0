/* The database's rows as structs. Times are microseconds since the epoch, amounts are in the units
 * of base/resources.h, and states and reasons are stored by name. */
#pragma once

#include "model/job.h"
#include "model/sample.h"

/* SQL's NULL in an integer member. In a text member it is NULL. */
#define ROW_NULL INT64_MIN

struct resources_row {
    int64_t cpus;
    int64_t memory;
    int64_t vmem;
    const char *named; /* a JSON object of the other resources, or NULL */
};

struct job_row {
    int64_t id;
    const char *name;
    int64_t uid;
    const char *user;
    const char *queue;
    const char *state;
    int64_t submitted;
    int64_t started;
    int64_t ended;
    struct resources_row request;
    struct job_settings settings;
    int64_t time_limit;
    int64_t array_first; /* ROW_NULL outside an array */
    int64_t array_step;
    int64_t n_tasks;
    const char *caller;           /* an attached job's process; else NULL */
    int64_t n_unmet_dependencies; /* --after-each always counts as one */
    const char *untouched_state;  /* of the tasks that have no row */
    int64_t counts[JOB_STATE_COUNT];
    int64_t n_borrowed;
    int64_t exit_status; /* this and the next two are the first failure's */
    const char *reason;
    const char *message;
    /* From here on each may be NULL in a row that an earlier release wrote. */
    const char *array_indices;     /* a list, in place of `array_first` and `array_step` */
    int64_t given;                 /* an enum given */
    int64_t held_by;               /* an enum authority */
    const char *met_prerequisites; /* see dependency.h */
    int64_t cancelled_for;         /* the prerequisite whose failure cancelled it */
    int64_t weight_kib;
    int64_t suspended_by; /* an enum authority */
    int64_t
        notify; /* the bits of the events that it asks for, and above them those that it has had */
    int64_t last_id; /* of the ids that it and its tasks have; ROW_NULL if its tasks have none */
    int64_t ready;   /* as in struct job */
    const char *conditions; /* see agent/controller/conditions.h */
    int64_t n_quick_failures;
    int64_t held_for_failures;
    const char *changes; /* a JSON array; see audit.h */
};

/* What stays on disk until a job is about to run. */
struct launch_row {
    int64_t job;
    const char *token;
    const char *description; /* a JSON object: command, directory, output and the like */
    const char *environment; /* a JSON array */
    const char *script;
};

struct task_row {
    int64_t job;
    int64_t task;
    const char *state;
    int64_t n_attempts;
    int64_t n_failures;
    int64_t memory; /* 0, or what it asks for in place of the job's memory */
    int64_t cancelling;
    int64_t suspended_by_user;
    int64_t suspended_by_reclaim;
    int64_t held_by;  /* an enum authority; ROW_NULL from an earlier release */
    int64_t retry_at; /* ROW_NULL unless it pauses before a retry */
};

struct attempt_row {
    int64_t job;
    int64_t task;
    int64_t attempt;
    const char *node;
    const char *queue;
    int64_t pid;
    const char *cgroup;
    int64_t borrowed;
    struct resources_row resources;
    int64_t started;
    int64_t ended;
    int64_t deadline_margin; /* how long before its guarantee's deadline it started, or ROW_NULL */
    const char *reason;
    int64_t exit_code;
    int64_t signal;
    const char *message; /* why it ended, or why it is suspended */
    int64_t cpu_time;
    int64_t peak_memory;
    int64_t peak_memory_without_cache;
    int64_t peak_vmem;
    int64_t read_bytes;
    int64_t written_bytes;
    int64_t cpu_wait;
    int64_t disk_wait;
    int64_t time_limit; /* 0 for none; from here on, each is ROW_NULL from an earlier release */
    int64_t no_preempt;
    int64_t n_suspensions;        /* by reclaims */
    int64_t suspended_time;       /* in those that are over */
    int64_t suspended_since;      /* ROW_NULL unless one is not */
    int64_t kept_time;            /* how long it had run when the last began */
    int64_t unbooked_kib_seconds; /* what it grew by, times how long it had run by then */
    int64_t ready;                /* from when its task could have started, had there been room */
    const char *events;           /* a JSON array; see agent/controller/attempt-events.h */
};

struct claim_row {
    int64_t job;
    int64_t task;
    int64_t due; /* on the monotonic clock of `boot`, or since the epoch if that is "realtime" */
    const char *boot;
};

struct setting_row {
    const char *name;
    const char *value;
};

/* What one user or unit used outside capsched in one period, on all nodes. */
struct outside_row {
    int64_t started;
    int64_t is_unit;
    const char *name;
    const char *queue; /* empty for none */
    int64_t ended;
    int64_t cpu_time;
    int64_t memory_kib_seconds;
    int64_t gpu_time;
};

/* A struct sample, with memory in KiB. */
struct sample_row {
    int64_t step;      /* its length */
    const char *queue; /* empty for the whole */
    int64_t started;
    int64_t ended;
    int64_t seconds[CURVE_COUNT][SAMPLED_COUNT];
    int64_t n_events[SAMPLED_EVENT_COUNT];
};

union any_row {
    struct job_row job;
    struct launch_row launch;
    struct task_row task;
    struct attempt_row attempt;
    struct claim_row claim;
    struct setting_row setting;
    struct outside_row outside;
    struct sample_row sample;
};

enum table_id {
    TABLE_JOBS,
    TABLE_LAUNCHES,
    TABLE_TASKS,
    TABLE_ATTEMPTS,
    TABLE_CLAIMS,
    TABLE_SETTINGS,
    TABLE_OUTSIDE_USE,
    TABLE_SAMPLES,
    TABLE_COUNT,
};

/* `ret_named` owns the text that the row points to. */
int resources_to_row(const struct resource_names *names, const struct resources *resources,
                     struct resources_row *ret_row, char **ret_named);
/* Adds unknown names to `names`. */
int resources_from_row(const struct resources_row *row, struct resource_names *names,
                       struct resources *ret_resources);

/* `step` is a position in `sample_steps`. */
struct sample_row sample_to_row(const char *path, size_t step, const struct sample *sample);
struct sample sample_from_row(const struct sample_row *row);
