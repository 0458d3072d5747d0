/* The raw figures behind a reading: those of each of systemd's units on cgroup v2, and elsewhere
 * those of each account's processes. Taking a survey blocks, and needs nothing of the loop's. */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"

#include <limits.h>
#include <sys/types.h>

#define UID_NONE ((uid_t)-1)

/* Where capsched's own tasks are, with their keeper. */
struct tasks_place {
    char memory_cgroup[PATH_MAX]; /* directories; empty where they have none */
    char cpu_cgroup[PATH_MAX];
    pid_t keeper_pid;
};

/* A slice's figures include those of the units in it. None include capsched's tasks. */
struct survey_sample {
    const char *cgroup; /* as in /proc/PID/cgroup; NULL for an account's processes */
    uid_t uid;          /* of a user's slice or processes, else UID_NONE */
    usec_t cpu_time;
    int64_t memory_bytes;
    usec_t memory_read_at;
    /* survey_smooth() fills these in. */
    int64_t recent_cpus_milli;
    int64_t cpus_milli;
};

struct survey {
    usec_t taken;
    struct survey_sample *samples; /* by cgroup, so each slice is before its units; else by uid */
    size_t n_samples;
    size_t capacity;
    size_t n_items_read;          /* units or processes */
    struct survey_sample machine; /* only its CPU figures */
    int64_t tasks_memory_bytes;   /* by their processes, for when they have no cgroup */
    bool wakes;                   /* the inotify descriptor will tell of a login */
    bool has_logins;
};

struct survey_options {
    bool by_units;
    struct tasks_place tasks;
    int inotify_fd; /* is given a watch on each slice; may be -1 */
};

/* `last` may be empty. */
int survey_take(const struct survey_options *options, const struct survey *last,
                struct survey *ret_survey);
void survey_cleanup(struct survey *survey);

/* Works out the rates of CPU use. */
void survey_smooth(struct survey *survey, const struct survey *last);
/* Whether it is a person's, and not root's or a service's. */
bool uid_is_person(uid_t uid);

/* For the two ways of taking one, survey-units.c and survey-processes.c. Each returns the CPU time
 * of the tasks in `ret_tasks_cpu_time`. */
int survey_units(const struct survey_options *options, const struct survey *last,
                 struct survey *survey, usec_t *ret_tasks_cpu_time);
int survey_processes(const struct survey_options *options, struct survey *survey,
                     usec_t *ret_tasks_cpu_time);
/* Copies the sample and its cgroup. */
int survey_add(struct survey *survey, struct survey_sample sample);
/* The sample of the same cgroup or account in a finished survey, or NULL. */
const struct survey_sample *survey_find(const struct survey *survey,
                                        const struct survey_sample *like);
/* Has the inotify descriptor tell of new cgroups in a directory. */
bool survey_watch(const struct survey_options *options, const char *directory);
