/* What the admin decided, as plain data. The configuration reader fills it in. */
#pragma once

#include "base/resources.h"

enum portion_kind {
    PORTION_UNSET,
    PORTION_SHARE,
    PORTION_AMOUNT
};

struct portion {
    enum portion_kind kind;
    int64_t value; /* a share_t, or an amount in the resource's unit */
};

/* A key such as `capacity`, with its `capacity.RESOURCE` overrides. */
struct portions {
    struct portion all; /* unset or a share */
    struct portion of[RESOURCE_MAX];
};

static inline struct portion portions_get(const struct portions *portions, int resource) {
    return portions->of[resource].kind == PORTION_UNSET ? portions->all : portions->of[resource];
}

enum {
    QUEUE_NONE = -1,
    QUEUE_NO_PARENT = QUEUE_NONE,
};

/* Limits hold UNLIMITED or USEC_NEVER when unset. Lists of people are NULL-terminated and hold
 * user names, "@group" and "*" for everyone; NULL means that the key was not given. */
struct queue_policy {
    char *path; /* "research.vision" */
    int parent; /* an earlier position in the policy's queues */
    struct portions capacity;
    struct portions max_capacity;
    struct portions user_max;
    int64_t weight_milli;
    usec_t reclaim_within;
    usec_t grace;
    usec_t suspend_after;
    usec_t least_turn;
    bool kill_to_share; /* its tasks may lose work for a teammate's part, or for a turn */
    bool preemptible;
    bool priorities;
    bool stopped;
    bool reclaim_outside; /* its outside use beyond the guarantee may be ended for a claim */
    share_t min_user_share;
    int64_t init_jobs_per_user;
    int64_t max_jobs;
    int64_t max_jobs_per_user;
    usec_t default_time;
    usec_t max_time;
    char **submit_acl;
    char **admin_acl;
    char **default_for;
    char **aliases;
    char **units; /* patterns of the units whose use counts as the queue's */
};

struct user_policy {
    char *name;
    char *queue;          /* a path, or NULL for all queues */
    int64_t weight_milli; /* 0 when unset */
    struct portions user_max;
    struct portions allotment;
    bool stopped;
};

struct policy {
    struct resource_names resource_names;
    struct queue_policy *queues; /* parents before their children; at least one */
    size_t n_queues;
    struct user_policy *users;
    size_t n_users;
    int64_t max_task_memory;     /* UNLIMITED when unset */
    int64_t max_task_vmem;       /* UNLIMITED when unset */
    int64_t default_task_memory; /* 0 when unset */
    int64_t vmem_ratio_milli;    /* 0 when off */
    int64_t memory_quantum;      /* 0 when unset */
    struct portions allotment;
    usec_t half_life; /* of recent use */
    bool observe_only;
};

/* Sets every default, with no path and no parent. */
void queue_policy_init(struct queue_policy *queue);
/* Sets every default, with no queue yet. */
void policy_init(struct policy *policy);
/* Frees what the policy points to. */
void policy_clear(struct policy *policy);

struct queue_bounds {
    struct resources guarantee;
    struct resources ceiling;
    share_t share;                     /* of the whole, by `capacity` and `weight` alone */
    share_t max_share;                 /* of the whole, by `max-capacity` alone */
    bool cut_to_ceiling[RESOURCE_MAX]; /* the guarantee would have been above the ceiling */
    int first_child;                   /* positions in the policy's queues, or QUEUE_NONE */
    int next_sibling;
};

/* Divides `capacity` down the tree, into one entry for each of the policy's queues. */
void policy_divide(const struct policy *policy, const struct resources *capacity,
                   struct queue_bounds *ret_bounds);

/* The memory of a task that names none, where `node` has the least memory per CPU. */
int64_t policy_default_memory(const struct policy *policy, const struct resources *node,
                              int64_t cpus_milli);

/* The core does not ask this: its caller keeps such a user's tasks from waiting. */
bool policy_stops_user(const struct policy *policy, const char *user);
/* Whether a list of people takes in this user, who is in these groups. */
bool policy_lists(char *const *people, const char *user, char *const *groups);
/* The position of the user's default queue, a leaf, or QUEUE_NONE. Without `is_anyone`, only their
 * name and groups count: neither `everyone` nor the queue called default takes them. */
int policy_default_queue(const struct policy *policy, const char *user, char *const *groups,
                         bool is_anyone);
