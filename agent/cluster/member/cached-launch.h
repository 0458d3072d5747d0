/* A kit is what a job's tasks on one node share: the command, and the user. The leader sends it
 * once for all of them, and the node unpacks it off the loop, since looking up a user can block. */
#pragma once

#include "agent/controller/launch.h"

/* On the leader. The job's launch must be loaded. */
json_t *kit_to_json(const struct job *job);

struct kits {
    struct agent *agent;
    /* kit_fill() may now give another answer for this job. */
    void (*unpacked)(void *userdata, job_id_t job);
    void *userdata;
    struct worker *worker;
    struct hash_table by_job;
};

void kits_clear(struct kits *kits);
void kits_forget_all(struct kits *kits);
/* NULL for `text` removes it. */
int kits_set(struct kits *kits, job_id_t job, const char *text);

struct kit_failure {
    const char *message; /* a sentence for the user */
    enum obstacle obstacle;
};

/* Completes `launch` with what is borrowed from the kit. -EAGAIN until it is unpacked; -EINVAL,
 * with the failure, if the job cannot run here. */
int kit_fill(struct kits *kits, struct attempt_launch *launch, struct kit_failure *ret_failure);
