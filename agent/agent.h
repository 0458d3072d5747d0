/* What an agent has whether it is alone or in a cluster. Its mode, standalone.h or
 * cluster/cluster.h, makes the node and the controller and connects them. */
#pragma once

#include "agent/node/node.h"
#include "agent/store/store.h"

enum {
    BOOT_ID_SIZE = 40
};

struct agent;
struct server;

struct agent_mode {
    /* Whether the node can take this configuration. -EINVAL comes with an error in the report. */
    int (*check_config)(struct agent *agent, const struct config *config,
                        struct config_report *report);
    /* The agent has a new configuration. This may add warnings. */
    void (*reconfigured)(struct agent *agent, struct config_report *report);
    /* Frees the controller and the node, and leaves tasks running. */
    void (*stop)(struct agent *agent);
};

struct agent {
    sd_event *event;
    const char *config_path; /* NULL for the default */
    const char *state_directory;
    struct config *config;
    char *node_name;
    char boot_id[BOOT_ID_SIZE];
    struct reloader *reloader;
    struct machine_watch *machine_watch;

    const struct agent_mode *mode;
    void *mode_state;
    struct store *store;
    struct node *node;
    struct controller *controller; /* in a cluster, NULL unless this agent leads */
};

/* Reads the configuration, and logs its failures. The paths are borrowed. */
int agent_new(sd_event *event, const char *config_path, const char *state_directory,
              struct agent **ret_agent);
void agent_free(struct agent *agent);

/* Counts these resources from now on, though this node's file may not name them. */
int agent_learn_resources(struct agent *agent, const struct resource_names *names);

static inline const struct resource_names *agent_names(const struct agent *agent) {
    return &agent->config->policy.resource_names;
}
