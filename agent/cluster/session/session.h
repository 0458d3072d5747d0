/* An agent's membership of the cluster, and the names of its keys. Under /capsched/CLUSTER/:
 *
 *     format                 what a node must know to join; see format.h
 *     leader                 under the leader's short lease; its revision is the term
 *     handover               a node is in the leader's place; see handover/handover.h
 *     log/N, log/elected     the jobs; see log.h
 *     heads/...              see outbox.h
 *     from/NODE/node         its capacity and health; see wire.h
 *     from/NODE/present      under its short lease: its agent is in touch
 *     from/NODE/alive        under its long lease: its tasks may be running
 *     from/NODE/machine      which machine had the name last
 *     from/NODE/stopped      its agent was stopped
 *     from/NODE/run/ID       the report on an order
 *     from/NODE/usage        what its tasks use
 *     from/NODE/call/ID      a request; see rpc/client.h
 *     to/NODE/run/ID         an order: one attempt, and what should be true of it
 *     to/NODE/job/JOB        the command that a job's orders share
 *     to/NODE/outside        under the leader's short lease: what outside use must give back
 *     to/NODE/lost           voids the fenced orders that were made before it
 *     to/NODE/reply/ID.N     the answer to a request
 *
 * A session lasts as long as its short lease. All that an agent has read from etcd is dropped at
 * its end and read again by the next, so ending the session is also the answer to any fault. */
#pragma once

#include "agent/cluster/session/format.h"
#include "agent/etcd/etcd.h"
#include "agent/runtime/context.h"
#include "base/macro.h"

#define SESSION_LEASE_USEC (5 * USEC_PER_SEC)
#define SESSION_REQUEST_USEC (1500 * USEC_PER_MSEC)

enum {
    SESSION_CAUSE_SIZE = 400,
};

struct session_events {
    /* The node's profile, allocated, to be published with the next session. */
    char *(*describe)(void *userdata);
    void (*began)(void *userdata);
    void (*ended)(void *userdata);
    /* `fence` has moved. */
    void (*renewed)(void *userdata);
};

struct lease {
    int64_t id;
    usec_t ttl;
    usec_t asked_at; /* these three are on CLOCK_BOOTTIME */
    usec_t renewed_at;
    usec_t renew_at;
    bool is_asking;
    struct session *session;
};

struct session {
    const struct context *context;
    struct etcd *etcd;
    const struct session_events *events;
    void *userdata;
    char identity[40]; /* tells this machine from another of the same name */

    bool is_up;
    struct outbox *outbox; /* while it is up */
    struct lease brief;
    struct lease lasting;
    int64_t joined_revision;
    /* Until then no leader can have given up this node's tasks. On CLOCK_BOOTTIME. */
    usec_t fence;

    usec_t down_since; /* monotonic */
    char cause[SESSION_CAUSE_SIZE];
    bool has_logged_loss;
    bool is_refused;
    usec_t namesake_since;     /* monotonic; 0 unless another agent is in touch under this name */
    int64_t namesake_revision; /* at which another machine last joined under this name */
    usec_t namesake_gone_at;   /* monotonic; when we first found that one out of touch */
    bool is_ending;
    sd_event_source *timer;
};

/* Keeps trying to join from now on. Logs its failures. */
int session_init(struct session *session, const struct context *context,
                 const struct session_events *events, void *userdata);
/* Says that the agent has stopped, if that can be done at once. It does not call back. */
void session_close(struct session *session);
/* `ended` follows from the event loop, and then a new session. */
void session_end(struct session *session, const char *format, ...) PRINTF_LIKE(2);
void session_end_errno(struct session *session, int error);

/* The fence that a renewal of the long lease at that moment allows. */
usec_t session_fence_from(const struct session *session, usec_t renewed_at);

struct key {
    char text[3 * CONFIG_NAME_LENGTH_MAX + 64];
};

struct key session_key(const struct session *session, const char *format, ...) PRINTF_LIKE(2);
/* "from/NODE/name", for this node. */
struct key session_own_key(const struct session *session, const char *name);
