/* One term as the cluster's leader. It waits until this node's database has all that its
 * predecessors wrote, loads the jobs, reads the orders and the reports, and then runs the same
 * controller as one machine does, with a host for each node. Every write holds only while the term
 * lasts. Any fault ends the session, and with it the term. */
#pragma once

#include "agent/cluster/log/writer.h"
#include "agent/cluster/rpc/server.h"
#include "agent/cluster/session/mirror.h"
#include "agent/cluster/session/wire.h"
#include "agent/controller/host.h"

struct leader {
    const struct context *context;
    struct session *session;
    struct replica *replica;
    int64_t term;
    usec_t since; /* monotonic */
    struct outbox *outbox;
    struct log_writer *log;

    struct etcd_watch *orders_reader; /* these two only while it takes over */
    json_t *inherited;
    struct mirror *reports;

    struct controller *controller;
    struct server *server;
    struct list remotes;
    struct list earlier_remotes; /* those whose last profile had an earlier format than ours */
    struct rpc_server rpc;
    uint64_t n_orders;
    int64_t required_format; /* 0 until this term has written that key */

    sd_event_source *take_over_timer;
    sd_event_source *pause_timer;

    sd_event_source *compact_timer;
    usec_t compacted_at; /* monotonic */
    int64_t compacted_traffic_bytes;
    int64_t seen_bytes;
    int64_t seen_revision;
    int64_t revision_to_compact;
    int64_t compacted_revision;
};

int leader_new(struct session *session, struct replica *replica, int64_t term,
               struct leader **ret_leader);
void leader_free(struct leader *leader);
void leader_reconfigure(struct leader *leader);
/* What goes into the leader's key. */
json_t *leader_describe(const struct context *context);

/* remote.c: a node as the leader sees it */

struct remote {
    struct leader *leader;
    struct list link;
    struct list earlier_link;
    struct host *host;
    sd_event_source *timer;

    struct profile profile;
    int64_t profile_revision; /* 0 if it has none */
    int64_t lost_revision;    /* of the mark that an earlier leader left */
    bool is_deleted;          /* by an admin, during this term */
    bool is_present;
    bool was_present; /* during this term */
    bool is_alive;
    bool is_stopped;
    bool is_lost;
    bool is_being_given_up;
    usec_t heard_at;       /* monotonic; while it is not present, it has not been since */
    usec_t absent_since;   /* monotonic */
    usec_t rebooted_until; /* monotonic */

    struct hash_table orders;
    struct hash_table orders_by_name;
    struct hash_table launches;
};

/* Finds or makes it. NULL without memory. */
struct remote *remote_get(struct leader *leader, const char *name);
struct remote *remote_find(const struct leader *leader, const char *name);
/* Not its host. */
void remote_free(struct remote *remote);
/* As in struct controller_options. */
const char *remotes_require_format(struct leader *leader, int format);
/* A key of from/NODE/, other than a call or a report. */
int remote_take(struct remote *remote, const char *name, const struct etcd_pair *pair);
/* Works out its state and acts on it, soon. */
void remote_review_soon(struct remote *remote);
/* The same, at once. It may free the remote. */
void remote_review(struct remote *remote);
struct key remote_key(const struct remote *remote, const char *direction, const char *kind,
                      const char *name);

/* orders.c: the attempts on a remote */

extern const struct host_ops order_ops;
/* An earlier leader's key of to/NODE/run/, and of to/NODE/job/. */
int orders_inherit(struct remote *remote, const char *name, const char *text, int64_t created);
int orders_inherit_launch(struct remote *remote, job_id_t job);
/* Tells the controller of the inherited orders, and deletes those that it does not want. */
int orders_recover(struct remote *remote);
/* With `acts`, the controller hears of it now; otherwise with orders_replay(). */
int orders_take_report(struct remote *remote, const char *name, const char *text, bool acts);
void orders_replay(struct remote *remote);
void orders_take_usage(struct remote *remote, const char *text);
/* The node has been marked as lost. */
void orders_void(struct remote *remote);
/* Whether some are for an earlier incarnation of the node. */
bool orders_have_rebooted(const struct remote *remote);
/* Ends the attempts that will never be reported on. */
void orders_give_up(struct remote *remote);
void orders_free(struct remote *remote);
