/* The calls of this node's users, on their way to the leader and back. */
#pragma once

#include "agent/cluster/rpc/attached-job.h"

struct call;

struct forwarder {
    struct rpc_client *rpc_client;
    struct attached_jobs *attached_jobs;
    struct list queries;         /* with the leader */
    struct list waiting_queries; /* for their user's earlier ones */
    struct store *copy;          /* NULL, or this node's copy of the cluster's jobs */
    struct store *archive;       /* NULL, or the jobs from before this node joined */
};

/* For struct server_options, with the forwarder as `userdata`. */
void forward_call(void *userdata, struct call *call);
