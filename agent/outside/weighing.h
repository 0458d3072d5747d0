/* Gives the slices, the named units and the queues' own cgroups the CPU and I/O weights that
 * sched/weights.h finds. With nobody logged in and no named unit running, it sets none. */
#pragma once

#include "agent/outside/properties.h"
#include "agent/outside/reading.h"
#include "config/config.h"

struct weighing;

enum weight_kind {
    WEIGHT_CPU,
    WEIGHT_IO,
    WEIGHT_KINDS
};

/* A queue's tasks on this node, with those of the queues below it. */
struct queue_tasks {
    const char *path;
    int64_t booked_cpus_milli;
    int64_t guaranteed_cpus_milli; /* the part of that which is not borrowed */
    /* CPU time in microseconds, and bytes of I/O, so far. Negative if not known. */
    int64_t counters[WEIGHT_KINDS];
};

struct weighing_node {
    /* A new array, parents first, whose paths are borrowed. */
    int (*list_queues)(void *userdata, struct queue_tasks **ret_queues, size_t *ret_n_queues);
    /* weighing_queue_weight() has changed. */
    void (*changed)(void *userdata);
};

int weighing_new(struct properties *properties, const struct weighing_node *node, void *userdata,
                 struct weighing **ret_weighing);
void weighing_free(struct weighing *weighing);
void weighing_update(struct weighing *weighing, const struct outside_reading *reading,
                     const struct config *config);
/* Of the queue's own cgroup, or 0 if it is to go by its guarantee. `weighing` may be NULL. */
int64_t weighing_queue_weight(const struct weighing *weighing, const char *queue,
                              enum weight_kind kind);
