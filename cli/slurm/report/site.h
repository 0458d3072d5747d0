/* The partitions and nodes, for sinfo and scontrol. Every node serves every partition. A row of
 * sinfo_fields has a `partition`, and `nodes`, of which the first speaks for all but in totals. */
#pragma once

#include "cli/client/client.h"
#include "cli/slurm/report/layout.h"

struct site {
    json_t *partitions; /* as from partitions_load(), with settings */
    json_t *nodes;      /* as from ListNodes */
};

/* False after saying why. */
bool site_load(const struct invocation *invocation, struct site *site);
void site_clear(struct site *site);
#define AUTO_SITE __attribute__((cleanup(site_clear)))

enum node_use {
    USE_ALLOCATED,
    USE_IDLE,
    USE_OTHER,
    USE_COUNT,
};

struct slurm_node_state {
    const char *code;  /* mix */
    const char *name;  /* mixed */
    const char *flags; /* MIXED+DRAIN */
    enum node_use use;
};

const struct slurm_node_state *node_slurm_state(const json_t *node);
/* Such as idle or drain. Returns 1 or 0, or -EINVAL if Slurm has no such state. */
int node_is_in_state(const json_t *node, const char *word);
/* NULL if it is in service. */
const char *node_reason(const json_t *node);

static inline const json_t *first_node(const json_t *row) {
    return json_array_get(json_member(row, "nodes"), 0);
}

#define PARTITION_MEMBER(name) .read = read_partition_member, .key = (name)
#define NODE_MEMBER(name) .read = read_node_member, .key = (name)
/* `which` is "capacity" or "used". */
#define NODE_CPUS(which) .read = read_node_cpus, .key = (which)
#define NODE_MEMORY(which) .read = read_node_memory, .key = (which)
#define NODE_GRES .read = read_node_gres, .absent = "(null)"
#define NODES_LISTED .read = read_nodes_listed, .is_total = true
#define NODES_COUNTED .read = read_nodes_counted, .is_total = true

field_fn read_partition_member, read_node_member, read_node_cpus, read_node_memory,
    read_node_free_memory, read_node_gres, read_node_reason, read_nodes_listed, read_nodes_counted;

/* A time of the partition's settings, or NULL. */
const json_t *partition_time(const json_t *row, const char *key);
