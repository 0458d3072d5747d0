/* What an agent has whether it is alone or in a cluster. Its mode, standalone.c or cluster.c, makes
 * the node and the controller and connects them. */
#pragma once

#include "agent/node/node.h"
#include "agent/runtime/context.h"

struct agent;
struct method;
struct server;

struct agent_mode {
    /* NULL in a cluster, unless this agent leads. */
    struct controller *(*controller)(const struct agent *agent);
    /* Whether the node can take this configuration. -EINVAL comes with an error in the report. */
    int (*check_config)(struct agent *agent, const struct config *config,
                        struct config_report *report);
    /* The agent has a new configuration. This may add warnings. */
    void (*reconfigured)(struct agent *agent, struct config_report *report);
    /* The context's `config_refusal` may have changed. This one may be NULL. */
    void (*refusal_changed)(struct agent *agent);
    /* Frees the controller and the node, and leaves tasks running. */
    void (*stop)(struct agent *agent);
};

struct agent {
    struct context context;
    const char *config_path; /* NULL for the default */
    struct reloader *reloader;
    struct machine_watch *machine_watch;

    const struct agent_mode *mode;
    void *mode_state;
    struct node *node; /* the mode's */
};

/* Reads the configuration, and logs its failures. The paths are borrowed. */
int agent_new(sd_event *event, const char *config_path, const char *state_directory,
              struct agent **ret_agent);
void agent_free(struct agent *agent);

/* Each takes up what the last agent left, has `server` serve it, and logs its failures. */
int standalone_start(struct agent *agent, struct server *server);
int cluster_start(struct agent *agent, struct server *server);

/* The methods that are about this agent itself, for struct server_options. */
extern const struct method *const agent_methods[];
extern const struct method method_enter;
