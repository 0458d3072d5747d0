/* /etc/capsched.conf and its drop-ins, as plain data. Reading is safe on any thread. */
#pragma once

#include "base/cleanup.h"
#include "sched/policy.h"

#define CONFIG_PATH_DEFAULT "/etc/capsched.conf"

struct node_config {
    char *name;
    /* What tasks may book: as set, or detected less what is reserved. vmem is 0 unless set. */
    struct resources capacity;
    int64_t reserved_memory_bytes;
    /* For each resource that consists of devices, its files, one a unit; else NULL. */
    char **device_files[RESOURCE_MAX];
    char *cgroup_root; /* NULL when unset */
    bool require_cgroups;
    usec_t monitor_interval;
    char *health_command; /* NULL when unset */
};

struct config {
    struct node_config node;
    struct policy policy;
    int64_t max_task_processes;
    int64_t init_workers;
    usec_t keep_history;
};

/* Each entry is one finished, escaped line: "FILE:LINE: cause". Both are NULL-terminated. */
struct config_report {
    char **errors;
    char **warnings;
};

void config_report_clear(struct config_report *report);

/* Reads `path`, then the .conf files of `path`.d in name order. A missing file is an error,
 * unless `path` is NULL for the default. `known_names` keeps the positions of the resources that
 * the caller already counts, or is NULL. Returns 0, -EINVAL with the errors in `ret_report`, or
 * -ENOMEM. The caller clears the report in every case. */
int config_load(const char *path, const struct resource_names *known_names,
                struct config **ret_config, struct config_report *ret_report);
void config_free(struct config *config);
DEFINE_AUTO(struct config *, config_free);
