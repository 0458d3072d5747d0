/* What runs on a node outside capsched, and what the controller wants back from it. */
#pragma once

#include "base/json.h"
#include "base/resources.h"
#include "base/vocabulary.h"

enum holder_kind {
    HOLDER_USER,   /* a person's logins and their own systemd */
    HOLDER_UNIT,   /* a service, a scope or a slice */
    HOLDER_SYSTEM, /* all that is too small to name, and the kernel */
};

struct outside_holder {
    enum holder_kind kind;
    const char *name;
    const char *queue;    /* a leaf's path, or NULL if it belongs to no queue */
    int64_t cpus_milli;   /* smoothed */
    int64_t memory_bytes; /* without the page cache */
    device_mask_t gpus;   /* positions among the node's GPUs on which it computes */
};

struct outside_use {
    const struct outside_holder *holders;
    size_t n_holders;
    /* What the machine has beyond the node's capacity. Outside use fills this first. */
    int64_t spare_cpus_milli;
    int64_t spare_memory_bytes;
};

/* The form that it has in a node's status. NULL means no memory. */
json_t *outside_use_to_json(const struct outside_use *use);
/* The result borrows its strings from `object`, which may be NULL. */
int outside_use_from_json(const json_t *object, struct outside_use *ret_use);
void outside_use_cleanup(struct outside_use *use);

/* The holder is warned, and at `end_at` loses as many processes as it takes. Like an order, this is
 * a state: it may be given twice, and one that is no longer given is called off. */
struct outside_order {
    enum holder_kind kind;
    const char *name;
    int64_t keep_memory_bytes; /* what it may go on using; UNLIMITED if only GPUs are wanted */
    device_mask_t gpus;        /* those that it must leave */
    usec_t end_at;             /* monotonic */
    job_id_t for_job;          /* whose claim this serves */
    const char *for_queue;
};
