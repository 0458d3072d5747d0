/* What an agent has whether it is alone or in a cluster. Its mode, standalone.c or cluster.c, makes
 * the node and the controller and connects them. */
#pragma once

#include "agent/node/node.h"
#include "agent/runtime/context.h"
#include "base/json.h"

struct agent;
struct call;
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
    /* These two are NULL on one machine. The first gives a local call this node's copy of the jobs,
     * up to date, and goes on, unless it fails the call. The second says what that copy lacks. */
    void (*find_store)(struct agent *agent, struct call *call,
                       void (*next_step)(struct call *call));
    void (*note_omissions)(const struct agent *agent, json_t *notes);
};

#define JOIN_OBSTACLE_OPENING "This machine runs alone, and has not joined its cluster: "

enum join_time {
    JOIN_NOW,
    JOIN_WHEN_IDLE,  /* no task runs, and no job is attached */
    JOIN_WHEN_EMPTY, /* no job is unfinished */
};

struct renumbering {
    job_id_t first_job;
    job_id_t last_job;
    job_id_t offset; /* 0 if there was none */
    usec_t boottime;
};

/* What an agent tells the next one in the same process. Nothing depends on it that a restart would
 * not find out again. */
struct agent_message {
    enum join_time join_time;
    char join_obstacle[2 * REFUSAL_SIZE];
    char restore_refusal[REFUSAL_SIZE];
    struct renumbering renumbering;
};

/* The exit code of the event loop. */
enum {
    AGENT_START_AFRESH = 1
};

struct agent {
    struct context context;
    const char *config_path; /* NULL for the default */
    struct reloader *reloader;
    struct machine_watch *machine_watch;

    const struct agent_mode *mode;
    void *mode_state;
    struct node *node; /* the mode's */

    struct agent_message before;
    struct agent_message next;
};

/* Reads the configuration, and logs its failures. The paths are borrowed. */
int agent_new(sd_event *event, const char *config_path, const char *state_directory,
              struct agent **ret_agent);
void agent_free(struct agent *agent);
/* Ends the event loop in a moment. The process then makes a new agent, as at a restart. */
void agent_start_afresh(const struct agent *agent);
/* Has the next agent run this machine's jobs without its cluster. `cause` is a phrase. */
void agent_stay_alone(struct agent *agent, enum join_time join_time, const char *cause);

/* Each takes up what the last agent left, has `server` serve it, and logs its failures. The second
 * may also return AGENT_START_AFRESH. */
int standalone_start(struct agent *agent, struct server *server);
int cluster_start(struct agent *agent, struct server *server);

/* The methods that are about this agent itself, for struct server_options. */
extern const struct method *const agent_methods[];
extern const struct method method_enter, method_backup, method_restore;
