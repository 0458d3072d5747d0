/* The patterns of -o, -e and --variable, such as "capsched-%j.out". */
#pragma once

#include "base/vocabulary.h"

#define OUTPUT_LETTERS "jaixuN"
#define VARIABLE_LETTERS OUTPUT_LETTERS "qcmgr"

struct output_names {
    job_id_t job;
    uint32_t task;
    const char *job_name;
    const char *user;
    job_id_t task_id;
    const char *node; /* NULL leaves %N as it is */
    /* The rest is only for variables. */
    const char *queue;
    int64_t whole_cpus;
    int64_t memory_mib;
    uint64_t gpus; /* a bit for each */
    uint32_t n_earlier_attempts;
};

/* The absolute path that a pattern stands for. NULL without memory. */
char *output_path(const char *directory, const char *pattern, const struct output_names *names);
/* NAME=VALUE from NAME=PATTERN, or "" if the variable is to be left unset. NULL without memory. */
char *variable_from_pattern(const char *pattern, const struct output_names *names);
/* The first % in the pattern that is followed by none of `letters`, or NULL. */
const char *pattern_find_unknown(const char *pattern, const char *letters);
bool pattern_has_any(const char *pattern, const char *letters);
/* The pattern with that id in place of each of `letters`. NULL without memory. */
char *pattern_fill_job(const char *pattern, const char *letters, job_id_t job);
