/* Who leads. Every agent follows the leader's key, and one that keeps a copy of the jobs tries to
 * make that key when there is none. A leader steps down only by ending its session. */
#pragma once

#include "agent/cluster/leader/leader.h"

struct election {
    struct session *session;
    struct replica *replica; /* NULL for a node that may not lead */
    /* `term` or `leader_digest` has changed. */
    void (*changed)(void *userdata);
    void *userdata;

    struct mirror *mirror;
    int64_t term; /* 0 while nobody leads, as far as we know */
    char leader_name[CONFIG_NAME_LENGTH_MAX + 1];
    uint64_t leader_digest;
    int64_t leader_format;
    struct leader *leader; /* while it is this agent */

    sd_event_source *timer;
    usec_t stand_at; /* monotonic */
    usec_t barred_until;
};

/* The caller has set the first four members. */
int election_init(struct election *election);
void election_clear(struct election *election);
/* With each session. */
void election_start(struct election *election);
void election_stop(struct election *election);
