/* What a simulation replays, whichever format it was read from. */
#pragma once

#include "base/cleanup.h"
#include "base/hash.h"
#include "base/resources.h"
#include "base/vocabulary.h"
#include "model/dependency.h"

enum {
    WORKLOAD_TASKS_MAX = 10000000, /* in one job */
    WORKLOAD_CAUSE_SIZE = 512,
};

/* Low enough that no sum over a workload's nodes or tasks overflows in practice. */
#define WORKLOAD_USEC_MAX (INT64_C(10000000000) * USEC_PER_SEC)
#define WORKLOAD_MILLI_MAX (INT64_C(100000000) * MILLI)
#define WORKLOAD_BYTES_MAX (256 * KIB * GIB)
/* About what one NVMe drive takes from the kernel's swapping. */
#define WORKLOAD_SWAP_BYTES_PER_SEC GIB

enum workload_format {
    WORKLOAD_LINES,
    WORKLOAD_HISTORY,
    WORKLOAD_SWF,
};

struct recorded_task {
    uint32_t index;
    usec_t runtime;
};

struct dependency {
    size_t job; /* an earlier position */
    enum dependency_kind kind;
};

struct workload_job {
    struct hash_link by_name;
    size_t position;
    char *name;
    char *queue; /* NULL for the user's default */
    char *user;
    char **groups;
    struct resources request;
    uint32_t n_tasks;
    usec_t runtime;              /* USEC_NEVER if the tasks never end */
    struct recorded_task *tasks; /* NULL, or one for each task, in place of `runtime` */
    usec_t time_limit;
    uint32_t at_once;
    int32_t priority;
    enum on_reclaim on_reclaim;
    bool saves_work;
    bool is_attached;
    bool no_preempt;
    bool exclusive;
    struct dependency *after;
    size_t n_after;
};

struct workload_node {
    char *name;
    struct resources capacity;
    int64_t swap_bytes;
    int64_t swap_bytes_per_sec;
};

/* Something that runs outside capsched. */
struct workload_use {
    char *name;
    bool is_unit;
    char *queue; /* NULL for a user's default, or for none */
    char **groups;
    char *node; /* NULL for the only one */
    int64_t cpus_milli;
    int64_t memory_bytes;
    int64_t n_gpus;
    usec_t ends; /* or USEC_NEVER */
    size_t line;
};

enum step_kind {
    STEP_NODE,
    STEP_OUTSIDE_END,
    STEP_OUTSIDE_START,
    STEP_SUBMIT,
    STEP_FINISH,
    STEP_CANCEL,
};

struct step {
    usec_t at;
    enum step_kind kind;
    size_t subject; /* a position among the nodes, the uses or the jobs */
    size_t order;   /* as read */
};

struct workload {
    enum workload_format format;
    struct resource_names resource_names;
    struct step *steps; /* by time; at one time, the nodes and then the ends of uses first */
    size_t n_steps;
    size_t steps_capacity;
    struct workload_node *nodes; /* one for each node step */
    size_t n_nodes;
    size_t nodes_capacity;
    struct workload_use *uses;
    size_t n_uses;
    size_t uses_capacity;
    struct workload_job **jobs;
    size_t n_jobs;
    size_t jobs_capacity;
    struct hash_table jobs_by_name;
    uint64_t n_left_out; /* tasks whose record does not say how long they ran, or on what */

    size_t line;                     /* being read, or at fault; 0 if unknown */
    char cause[WORKLOAD_CAUSE_SIZE]; /* empty unless the workload is malformed */
};

/* Always gives a workload, whose `cause` says if it is malformed. `text` has a NUL after its
 * `size` bytes, and is changed. `file_name` helps to tell the format. */
struct workload *workload_parse(const char *file_name, char *text, size_t size);
void workload_free(struct workload *workload);
DEFINE_AUTO(struct workload *, workload_free);

/* Reads a file, gzipped or not, or standard input for "-". NULL after printing why. */
struct workload *workload_load(const char *path);

/* For the readers. Each returns false after a workload_fail(), which returns false. */
bool workload_read_lines(struct workload *workload, char *text);
bool workload_read_history(struct workload *workload, const char *text);
bool workload_read_swf(struct workload *workload, char *text);
bool workload_fail(struct workload *workload, const char *format, ...) PRINTF_LIKE(2);

/* The next line that is not blank, without its leading blanks; NULL at the end. */
char *workload_next_line(struct workload *workload, char **text);
/* A job of one task that asks for one CPU and never ends. */
struct workload_job *workload_add_job(struct workload *workload, usec_t at, const char *name,
                                      const char *user);
struct workload_node *workload_add_node(struct workload *workload, usec_t at, const char *name);
struct workload_use *workload_add_use(struct workload *workload, usec_t at, const char *name);
void workload_add_step(struct workload *workload, usec_t at, enum step_kind kind, size_t subject);
void workload_add_dependency(struct workload_job *job, const struct workload_job *earlier,
                             enum dependency_kind kind);
struct workload_job *workload_find_job(const struct workload *workload, const char *name);

/* must() for ARRAY_RESERVE() and the like. */
void must_succeed(int r);
