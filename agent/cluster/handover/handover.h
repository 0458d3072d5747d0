/* Gives the cluster the jobs of another database: the unfinished ones of a machine that joins, or
 * all of a backup.
 *
 * The node takes the leader's place for a moment. It adds the jobs to the log, and for the attempts
 * that it runs it writes the orders that a leader would have. The next leader's recovery then takes
 * them up like any others. Meanwhile the node must not read its inbox, or it would kill those
 * attempts, and afterwards its agent must start afresh. */
#pragma once

#include "agent/cluster/log/replica.h"
#include "agent/cluster/member/member.h"

enum handover_result {
    HANDOVER_DONE,
    HANDOVER_BUSY,    /* it can be done once no task runs here */
    HANDOVER_REFUSED, /* with these two, the cluster has none of the jobs */
};

struct handover_outcome {
    enum handover_result result;
    char cause[SESSION_CAUSE_SIZE]; /* a phrase */
    job_id_t first_job;             /* of a machine that has joined: the ids that they had */
    job_id_t last_job;
    job_id_t offset; /* that was added to them */
};

struct handover_options {
    struct member *member;
    struct replica *replica;
    struct store *source; /* it takes no commit after the outcome */
    bool is_restore;
    usec_t delay; /* before it takes the leader's place */
    void (*finished)(void *userdata, const struct handover_outcome *outcome);
    void *userdata;
};

struct handover;

/* It lasts one session, and any fault ends that. */
int handover_new(const struct handover_options *options, struct handover **ret_handover);
void handover_free(struct handover *handover);
