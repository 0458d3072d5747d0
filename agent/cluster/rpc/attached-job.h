/* The attached jobs of this node's users. Neither a process nor its streams can travel, so both
 * stay here, and the job is pinned to this node. A tether lasts until the leader says that its job
 * has ended, and has it cancelled if the caller goes first. */
#pragma once

#include "agent/cluster/rpc/client.h"
#include "agent/runtime/caller.h"

struct tethers {
    struct agent *agent;
    struct relay *relay;
    /* The job's streams have come, or its caller has gone. */
    void (*changed)(void *userdata, job_id_t job);
    void *userdata;
    struct hash_table by_job;
};

struct tether;

void tethers_clear(struct tethers *tethers);

/* Finds or makes it. `description` is the job's, with or without its node. NULL without memory. */
struct tether *tether_get(struct tethers *tethers, job_id_t job, const char *description);
struct tether *tether_find(const struct tethers *tethers, job_id_t job);
bool tether_is_cut(const struct tether *tether);

/* Takes over the descriptors, setting each to -1, unless the task has had its streams. */
void tether_set_streams(struct tether *tether, uid_t sender, int fds[CALLER_FDS_MAX]);
/* NULL if it has none. */
const int *tether_streams(const struct tether *tether);
/* The task has them, or will never need them. */
void tether_close_streams(struct tether *tether);
