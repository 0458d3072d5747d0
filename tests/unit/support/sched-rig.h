/* The scheduling core on a virtual clock. Kills take no time, victims ignore their warnings, and
 * tasks end only when a test says so. */
#pragma once

#include "base/macro.h"
#include "config/config.h"
#include "sched/outside.h"
#include "sched/report.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SECONDS(count) ((count)*USEC_PER_SEC)

enum {
    GPU = RESOURCE_FIRST_NAMED,
    STAGE_JOBS_MAX = 256,
    STAGE_RUNS_MAX = 64,
    ACTION_KINDS = SCHED_UNLOAD + 1,
};

/* What a test submits. Unless it says otherwise: one task, of one CPU and little memory. */
struct order {
    const char *queue;
    const char *user;
    char *group;
    uint32_t tasks;
    int64_t cpus;
    int64_t memory;
    int64_t gpus_milli;
    struct sched_node *node;
    usec_t time;
    uint32_t at_once;
    int32_t priority;
    enum on_reclaim on_reclaim;
    bool saves_work;
    bool no_preempt;
    bool exclusive;
    bool default_memory;
};

struct staged_job {
    struct sched_job *handle;
    struct sched_run *runs[STAGE_RUNS_MAX]; /* the oldest first */
    int n_running;
    int seen[ACTION_KINDS];
    usec_t last_seen[ACTION_KINDS];
    bool is_initialized;
};

struct stage {
    struct config *config;
    struct sched *sched;
    struct sched_node *node; /* the latest */
    usec_t now;
    bool kills_hang;
    struct staged_job jobs[STAGE_JOBS_MAX];
    size_t n_jobs;
    struct sched_admission admission; /* of the latest submission */
    struct sched_job_spec admitted;
    const char *last_miss;
    size_t n_outside_orders; /* as last announced */
};

int stage_setup(void **state);
int stage_teardown(void **state);
#define STAGE_TEST(test) cmocka_unit_test_setup_teardown(test, stage_setup, stage_teardown)

/* Makes the core, or reloads it, from the text of a configuration file. */
void stage_configure(struct stage *stage, const char *text);
void stage_add_node(struct stage *stage, const char *name, int64_t cpus, int64_t memory_bytes,
                    int64_t gpus);
/* A core with one node that has plenty of memory. */
struct stage *stage_open(void **state, int64_t cpus, int64_t gpus, const char *configuration);

/* Returns NULL if it is refused. Nothing is scheduled until the clock next runs. */
struct staged_job *stage_submit(struct stage *stage, const struct order *order);
#define SUBMIT(stage, ...) stage_submit(stage, &(struct order){__VA_ARGS__})
/* Submits, and schedules. */
#define RUN(stage, ...)                                                                            \
    ({                                                                                             \
        struct staged_job *job_ = SUBMIT(stage, __VA_ARGS__);                                      \
        assert_non_null(job_);                                                                     \
        stage_pass(stage, 0);                                                                      \
        job_;                                                                                      \
    })

/* Lets time pass, carrying out every action. */
void stage_pass(struct stage *stage, usec_t duration);
/* Ends the job's oldest running task, and schedules. */
void stage_finish(struct stage *stage, struct staged_job *job);
void stage_finish_at(struct stage *stage, struct staged_job *job, int position);
void stage_withdraw(struct stage *stage, const struct staged_job *job);
struct sched_run_state stage_run_state(const struct staged_job *job, int position);
struct sched_queue_report stage_queue(const struct stage *stage, const char *path);
struct sched_why stage_why(const struct stage *stage, const struct staged_job *job);
