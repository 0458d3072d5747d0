/* What a job asks for. This is the small part, which stays in memory while the job waits; the large
 * part is in launch.h. The table in fields.c describes both. */
#pragma once

#include "base/resources.h"
#include "base/vocabulary.h"

#include <sys/types.h>

/* What a job's owner has named. The rest is derived, and follows when the job changes. The numbers
 * are stored. */
enum given {
    GIVEN_VMEM = 1 << 0,
    GIVEN_MEMORY = 1 << 1,
    GIVEN_TIME = 1 << 2,
    GIVEN_WARN_SIGNAL = 1 << 3,
    GIVEN_RECLAIM_SIGNAL = 1 << 4,
    GIVEN_KEEP_GOING = 1 << 5,
    GIVEN_TIME_BY_ADMIN = 1 << 6, /* so the queue's max-time does not bind it */
    GIVEN_WAY_TO_SAVE = GIVEN_WARN_SIGNAL | GIVEN_RECLAIM_SIGNAL,
};

/* The values that are never derived. They are part of the job's row as they stand here, so each has
 * the type of a column. */
struct job_settings {
    int64_t priority;
    int64_t at_once; /* 0 for no throttle */
    int64_t no_preempt;
    int64_t no_requeue; /* negative in a row from an earlier release */
    int64_t exclusive;
    const char *on_reclaim; /* one of on_reclaim_names */
    int64_t warn_signal;
    int64_t retries;
    int64_t retry_memory_bytes; /* 0 for none */
};

/* All text is borrowed. Admission completes the queue, the request and the time limit. */
struct job_spec {
    job_id_t id;
    const char *name;
    const char *user;
    const char *queue;
    struct sched_node *node;  /* NULL, or the only node that it may run on */
    struct resources request; /* of each task */
    usec_t time_limit;        /* USEC_NEVER for none */
    struct job_settings settings;
    uid_t uid;
    enum given given;
    bool is_attached;
    bool has_task_ids;
    const char *later_feature; /* NULL, or what it has that a cluster's first format lacks */
};
