/* The kernel divides a CPU or a disk down the tree of cgroups, in which a queue's tasks, its users'
 * logins and its units are far apart. This finds the weights that make it divide down the tree of
 * queues instead. They depend on who is busy, so they are found again after each reading. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    WEIGHT_DEFAULT = 100,
    WEIGHT_LARGEST = 10000,
    WEIGHTS_NONE = -1,
};

struct weights_queue {
    int parent; /* an earlier position, or WEIGHTS_NONE */
    int64_t guarantee_milli;
    int64_t booked_milli; /* by guaranteed tasks; it gets this even beyond `guarantee_milli` */
};

enum weights_role {
    WEIGHTS_GROUP,    /* has children, and no processes of its own */
    WEIGHTS_MEMBER,   /* a queue's tasks, a user or a unit */
    WEIGHTS_ROOT,     /* a member that comes first for as long as it takes little */
    WEIGHTS_SERVICES, /* together they weigh as much as all the queues */
};

struct weights_cgroup {
    int parent; /* an earlier position, or WEIGHTS_NONE for one at the top */
    enum weights_role role;
    int queue;           /* a member's, or WEIGHTS_NONE */
    int64_t stake_milli; /* a member's part of its queue, against the other members */
    int64_t use_milli;   /* since the weights were last found */
    bool is_busy;        /* it would have used more */
    bool is_fixed;       /* its weight is not ours to change */
    int64_t weight;
};

/* A group's `use_milli` and `is_busy` follow from its children's, and are filled in. */
struct weights_tree {
    const struct weights_queue *queues;
    size_t n_queues;
    struct weights_cgroup *cgroups;
    size_t n_cgroups;
};

/* Sets `is_busy` from the use that the weights in force gave on a machine with nothing idle. */
int weights_find_busy(const struct weights_tree *tree);
/* Changes the weights that are too far from what they should be. None at the top is raised above
 * the default, so whatever is not in the tree never has less than it would without us. */
int weights_adjust(const struct weights_tree *tree);
