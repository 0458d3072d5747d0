/* A large cluster's state is far bigger than the cache, and the core would spend most of its time
 * waiting for one line after another. These ask for an object's busy lines all at once, as soon as
 * its address is known. They change nothing but the time. */
#pragma once

#include "sched/model.h"

enum {
    CACHE_LINE = 64,
    PREFETCHED_RESOURCES = RESOURCE_FIRST_NAMED + 1,
    PREFETCHED_MEMBERS = 4,
    PREFETCHED_ENTRIES = 16,
};

/* Without this, a compiler sees functions that have no effect, and drops the calls. */
#define PREFETCHER static inline __attribute__((always_inline)) void

/* `size` is a constant, so that no loop is left. */
PREFETCHER prefetch_bytes(const void *start, size_t size) {
#pragma GCC unroll 16
    for (size_t offset = 0; offset < size; offset += CACHE_LINE)
        __builtin_prefetch((const char *)start + offset);
    __builtin_prefetch((const char *)start + size - 1);
}

#define PREFETCH_FIELDS(object, first, last)                                                       \
    prefetch_bytes(&(object)->first, offsetof(__typeof__(*(object)), last) +                       \
                                         sizeof(__typeof__((object)->last)) -                      \
                                         offsetof(__typeof__(*(object)), first))

PREFETCHER prefetch_amounts(const struct resources *resources) {
    prefetch_bytes(resources, PREFETCHED_RESOURCES * sizeof(int64_t));
}

PREFETCHER prefetch_sorted_array(const struct sorted_array *roster) {
    const struct sorted_array_entry *entries = roster->entries;
    const size_t count = MIN(roster->count, 2 * PREFETCHED_ENTRIES);
    for (size_t i = 0; i < count; i += CACHE_LINE / sizeof(struct sorted_array_entry))
        __builtin_prefetch(&entries[i].marks);
}

/* Most searches end there. */
PREFETCHER prefetch_sorted_array_start(const struct sorted_array *roster) {
    if (roster->count > 0)
        prefetch_bytes(roster->entries, 5 * sizeof(struct sorted_array_entry));
}

PREFETCHER prefetch_sorted_array_end(const struct sorted_array *roster) {
    if (roster->count > 0)
        prefetch_bytes(&roster->entries[roster->count - 1], 2 * sizeof(struct sorted_array_entry));
}

PREFETCHER prefetch_queue(const struct queue *queue) {
    PREFETCH_FIELDS(queue, parent, account[RESOURCE_MEMORY]);
    __builtin_prefetch(&queue->account[RESOURCE_FIRST_NAMED]);
    PREFETCH_FIELDS(queue, settings.preemptible, settings.init_jobs_per_user);
}

PREFETCHER prefetch_member(const struct member *member) {
    PREFETCH_FIELDS(member, queue, held.amount[PREFETCHED_RESOURCES - 1]);
}

/* Those that are first in line. */
PREFETCHER prefetch_members(const struct queue *leaf) {
    for (size_t i = 0; i < MIN(leaf->members.count, PREFETCHED_MEMBERS); i++)
        prefetch_member(leaf->members.entries[i].item);
}

PREFETCHER prefetch_promotion(const struct member *member, uint64_t marks) {
    __builtin_prefetch(member->guaranteed.previous);
    SORTED_ARRAY_FOREACH (struct sched_run, run, &member->borrowed, marks) {
        PREFETCH_FIELDS(run, member, fate.yield);
        break;
    }
}

PREFETCHER prefetch_runs(const struct sched_node *node) {
    __builtin_prefetch(node->runs);
    __builtin_prefetch(&node->runs[node->n_runs - 1]);
}

PREFETCHER prefetch_node(const struct sched_node *node) {
    PREFETCH_FIELDS(node, state, room.free.amount[PREFETCHED_RESOURCES - 1]);
    prefetch_amounts(&node->borrowed);
}

/* A queue's reservation is looked at whenever the queue has changed. */
PREFETCHER prefetch_reservation(const struct queue *leaf) {
    if (leaf->reservation.lane && (leaf->reservation.firm || leaf->limits_may_stop))
        __builtin_prefetch(&leaf->reservation.lane->shape);
    if (leaf->reservation.firm) {
        PREFETCH_FIELDS(leaf->reservation.node, state, room.free.amount[RESOURCE_MEMORY]);
        __builtin_prefetch(&leaf->reservation.node->changed_link);
    }
}

PREFETCHER prefetch_run(const struct sched_run *run) {
    PREFETCH_FIELDS(run, member, timer.link.parent);
}

PREFETCHER prefetch_start(const struct lane *lane) {
    /* Most ranges are the first part of their job. */
    PREFETCH_FIELDS((const struct sched_job *)lane_head(lane), own_range.job, on_reclaim);
    prefetch_sorted_array_end(&lane->member->borrowed);
}

PREFETCHER prefetch_plan(const struct sched_node *node) {
    struct sched_run *const *runs = node->runs;
    const size_t count = MIN(node->n_runs, PREFETCHED_ENTRIES);
    PREFETCH_FIELDS(node, stamp, surplus);
    for (size_t i = 0; i < count; i++)
        prefetch_run(runs[i]);
    for (size_t i = 0; i < count; i++) {
        const struct sched_run *run = runs[i];
        if (run->is_borrowed) {
            __builtin_prefetch(run->member);
            __builtin_prefetch(run->queue);
            PREFETCH_FIELDS(run->queue, account[RESOURCE_CPUS], account[RESOURCE_MEMORY]);
        }
    }
}

PREFETCHER prefetch_bookmarks(const struct member *member) {
    for (size_t i = 0; i < MIN(member->lanes.count, PREFETCHED_ENTRIES); i++)
        __builtin_prefetch(&((const struct lane *)member->lanes.entries[i].item)->unstarted);
}
