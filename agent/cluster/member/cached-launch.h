/* A kit is what a job's tasks on one node share: the command, and the user. The leader sends it
 * once for all of them, and the node unpacks it off the loop, since looking up a user can block. */
#pragma once

#include "agent/controller/job.h"
#include "model/launch.h"

/* On the leader. The job's launch must be loaded. */
json_t *cached_launch_to_json(const struct job *job);

struct cached_launches {
    struct agent *agent;
    /* cached_launch_fill() may now give another answer for this job. */
    void (*unpacked)(void *userdata, job_id_t job);
    void *userdata;
    struct worker *worker;
    struct hash_table by_job;
};

void cached_launches_clear(struct cached_launches *cached_launches);
void cached_launches_forget_all(struct cached_launches *cached_launches);
/* NULL for `text` removes it. */
int cached_launches_set(struct cached_launches *cached_launches, job_id_t job, const char *text);

struct cached_launch_failure {
    const char *message; /* a sentence for the user */
    enum obstacle obstacle;
};

/* Completes `launch` with what is borrowed from the kit. -EAGAIN until it is unpacked; -EINVAL,
 * with the failure, if the job cannot run here. */
int cached_launch_fill(struct cached_launches *cached_launches, struct attempt_launch *launch,
                       struct cached_launch_failure *ret_failure);
