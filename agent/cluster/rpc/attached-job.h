/* The attached jobs of this node's users. Neither a process nor its streams can travel, so both
 * stay here, and the job is pinned to this node. The record of one lasts until the leader says
 * that the job has ended. If its caller ends first, it asks the leader to cancel the job. */
#pragma once

#include "agent/cluster/rpc/client.h"
#include "agent/runtime/caller.h"

struct attached_jobs {
    const struct context *context;
    struct rpc_client *rpc_client;
    /* The job's streams have come, or its caller has gone. */
    void (*changed)(void *userdata, job_id_t job);
    void *userdata;
    struct hash_table by_job;
};

struct attached_job;

void attached_jobs_clear(struct attached_jobs *attached_jobs);

/* Finds or makes it. `description` is the job's, with or without its node. NULL without memory. */
struct attached_job *attached_job_get(struct attached_jobs *attached_jobs, job_id_t job,
                                      const char *description);
struct attached_job *attached_job_find(const struct attached_jobs *attached_jobs, job_id_t job);
bool attached_job_caller_has_ended(const struct attached_job *attached_job);

/* Takes over the descriptors, setting each to -1, unless the task has had its streams. */
void attached_job_set_streams(struct attached_job *attached_job, uid_t sender,
                              int fds[CALLER_FDS_MAX]);
/* NULL if it has none. */
const int *attached_job_streams(const struct attached_job *attached_job);
/* The task has them, or will never need them. */
void attached_job_close_streams(struct attached_job *attached_job);
