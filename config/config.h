/* /etc/capsched.conf and its drop-ins, as plain data. Reading is safe on any thread. */
#pragma once

#include "base/cleanup.h"
#include "base/ulimits.h"
#include "config/gpus.h"
#include "config/outer-limits.h"
#include "sched/policy.h"

#define CONFIG_PATH_DEFAULT "/etc/capsched.conf"

enum {
    CONFIG_FILE_BYTES_MAX = 16 * 1024 * 1024,
    CONFIG_LINE_BYTES_MAX = 64 * 1024,
    CONFIG_QUEUES_MAX = 20000,
    CONFIG_QUEUE_DEPTH_MAX = 16,
    CONFIG_NAME_LENGTH_MAX = 128, /* of a user, a group, a node, or one part of a queue's path */
    CONFIG_QUEUE_PATH_LENGTH_MAX = 255,
    CONFIG_LIST_ITEMS_MAX = 4096,
    CONFIG_ENDPOINTS_MAX = 16,
    CONFIG_MESSAGES_MAX = 200, /* errors, and warnings; the rest are counted */
};

struct node_config {
    char *name;
    /* What tasks may book: as set, or detected less what is reserved. vmem is 0 unless set. */
    struct resources capacity;
    int64_t reserved_cpus_milli;
    int64_t reserved_memory_bytes;
    int64_t swap_bytes; /* UNLIMITED for all that is free */
    struct outer_limits outer_limits;
    bool follows_outer_limits; /* cpus or memory is not set */
    /* For each resource that consists of devices, its files, one a unit; else NULL. */
    char **device_files[RESOURCE_MAX];
    bool is_detected[RESOURCE_MAX]; /* its files come from the machine, and not from a list */
    device_mask_t missing_files[RESOURCE_MAX]; /* those that did not exist when last looked for */
    struct gpus gpus;
    bool leaves_gpus_open;   /* devices.gpu = none */
    bool lists_render_nodes; /* in devices.gpu */
    const char *gpu_advice;  /* NULL, or a static text on the GPUs that are not handed out */
    char *cgroup_root;       /* NULL when unset */
    bool require_cgroups;
    bool counts_outside_use;
    bool closes_gpus; /* to all that runs outside capsched in a person's slice */
    usec_t monitor_interval;
    char *health_command; /* NULL when unset */
    char *prolog;         /* these four are paths, or NULL */
    char *epilog;
    char *sendmail;
    char *notify_command;
    usec_t hook_timeout;
    int64_t least_ulimits[ULIMIT_COUNT];
};

struct cluster_config {
    char **endpoints; /* each SCHEME://HOST:PORT; NULL on one machine */
    char *name;
    char *ca_file; /* these three are NULL when unset */
    char *cert_file;
    char *key_file;
    usec_t lost_after;
    bool may_lead;
    /* Equal for files that agree on all that the leader decides, however they are written. */
    uint64_t policy_digest;
};

struct config {
    struct node_config node;
    struct cluster_config cluster;
    struct policy policy;
    int64_t max_task_processes;
    bool max_task_processes_is_per_cpu;
    int64_t init_workers;
    usec_t keep_history;
    int64_t max_state_per_user_bytes; /* UNLIMITED for no bound */
    usec_t wait_for_missing;
    bool has_elastic_memory;
    bool names_groups; /* some list of people has an @group */
};

/* Each entry is one finished, escaped line: "FILE:LINE: cause". Both are NULL-terminated. */
struct config_report {
    char **errors;
    char **warnings;
};

void config_report_clear(struct config_report *report);

/* What [node] falls back on. */
struct config_machine {
    char host_name[CONFIG_NAME_LENGTH_MAX + 1];
    int64_t cpus_milli;
    int64_t memory_bytes;
    const struct gpus *gpus; /* or NULL */
};

struct config_options {
    /* NULL, or the resources that the caller already counts, which keep their positions. */
    const struct resource_names *known_names;
    /* Other nodes have those resources, so keys may name them though [node] does not. */
    bool known_names_are_declared;
    /* The file is not for this machine: check nothing against the node's size. */
    bool ignore_node_size;
    bool ignore_own_gpus; /* resource.gpu holds even if this machine has fewer */
    /* The reader is not the agent, so if capsched's units run, their cgroups' limits count. */
    bool is_for_service;
    const struct config_machine *machine; /* NULL to detect this one */
};

/* config_parse_files() for one text in memory, with no drop-ins. `name` stands for the file in
 * messages. */
int config_parse(const char *name, const char *text, size_t size,
                 const struct config_options *options, struct config **ret_config,
                 struct config_report *ret_report);

void config_free(struct config *config);
DEFINE_AUTO(struct config *, config_free);

/* Whether this process is the agent of the installed service, and not a private one. */
bool config_is_service(void);

/* The path of the first queue whose `units` match the unit's name, or NULL. */
const char *config_queue_of_unit(const struct config *config, const char *unit);

/* Spells a key or a resource as the reader keeps it: in lower case, with `-` for `_`. */
void config_fold_name(char *name);
