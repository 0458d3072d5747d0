/* The launch and the user that a job's tasks on this node share. The leader sends them once for all
 * the tasks, and the node unpacks them off the loop, since looking up a user can block. */
#pragma once

#include "agent/cluster/session/session.h"
#include "agent/runtime/worker.h"
#include "base/hash.h"
#include "model/order.h"
#include "model/report.h"

struct cached_launches {
    const struct context *context;
    /* cached_launch_fill() may now give another answer for this job. */
    void (*unpacked)(void *userdata, job_id_t job);
    void *userdata;
    struct worker *worker;
    struct hash_table by_job;
};

void cached_launches_clear(struct cached_launches *cache);
void cached_launches_forget_all(struct cached_launches *cache);
/* NULL for `text` removes it. */
int cached_launches_set(struct cached_launches *cache, job_id_t job, const char *text);

struct cached_launch_failure {
    const char *message; /* a sentence for the user */
    enum obstacle obstacle;
};

/* Lends `start` the job's launch and credentials. -EAGAIN until they are unpacked; -EINVAL, with
 * the failure, if the job cannot run here. */
int cached_launch_fill(struct cached_launches *cache, job_id_t job, struct order_start *start,
                       struct cached_launch_failure *ret_failure);
