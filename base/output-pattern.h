/* The names of output files, as -o and -e take them: "capsched-%j.out". */
#pragma once

#include "base/vocabulary.h"

struct output_names {
    job_id_t job;
    uint32_t task;
    const char *job_name;
    const char *user;
};

/* The absolute path that a pattern stands for. NULL without memory. */
char *output_path(const char *directory, const char *pattern, const struct output_names *names);
/* The first % in the pattern that stands for nothing, or NULL. */
const char *output_pattern_find_unknown(const char *pattern);
