/* The limits of the cgroups that hold all tasks: a container's, or those that an admin has set on
 * capsched-tasks.service or its slice. It only reads. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each is UNLIMITED if there is none. */
struct outer_limits {
    int64_t cpus_milli;
    int64_t memory_bytes;
};

struct outer_limits_options {
    const char *root;        /* "" but in tests */
    const char *cgroup_root; /* the setting; NULL or empty if there is none */
    /* Read those of the service's tasks, if it runs, though the caller is not its agent. */
    bool is_for_service;
};

int outer_limits_read(const struct outer_limits_options *options, struct outer_limits *ret_limits);
