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

PREFETCHER prefetch_between(const void *start, const void *end) {
    const size_t size = (size_t)((const char *)end - (const char *)start);
#pragma GCC unroll 8
    for (size_t offset = 0; offset < size; offset += CACHE_LINE)
        __builtin_prefetch((const char *)start + offset);
    __builtin_prefetch((const char *)end - 1);
}

PREFETCHER prefetch_amounts(const struct resources *resources) {
    prefetch_between(resources->amount, resources->amount + PREFETCHED_RESOURCES);
}

PREFETCHER prefetch_roster(const struct roster *roster) {
    const size_t count = MIN(roster->count, PREFETCHED_ENTRIES);
    for (size_t i = 0; i < count; i += CACHE_LINE / sizeof(struct roster_entry))
        __builtin_prefetch(&roster->entries[i].marks);
}

PREFETCHER prefetch_queue(const struct queue *queue) {
    prefetch_between(queue, &queue->account[PREFETCHED_RESOURCES]);
    prefetch_between(&queue->settings.reclaim_within, &queue->settings.max_jobs);
}

PREFETCHER prefetch_member(const struct member *member) {
    prefetch_between(member, &member->held.amount[PREFETCHED_RESOURCES]);
}

/* Those that are first in line. */
PREFETCHER prefetch_members(const struct queue *leaf) {
    for (size_t i = 0; i < MIN(leaf->members.count, PREFETCHED_MEMBERS); i++)
        prefetch_member(leaf->members.entries[i].item);
}

PREFETCHER prefetch_node(const struct sched_node *node) {
    prefetch_between(node, &node->room.free.amount[PREFETCHED_RESOURCES]);
    prefetch_amounts(&node->claimed);
    prefetch_amounts(&node->borrowed);
}

PREFETCHER prefetch_run(const struct sched_run *run) {
    prefetch_between(run, &run->timer.serial);
}

/* Most ranges are the start of their job. */
PREFETCHER prefetch_range(const struct range *range) {
    prefetch_between(range, (const char *)range + sizeof(struct sched_job));
}

PREFETCHER prefetch_neighbours(const struct list *link) {
    __builtin_prefetch(link->next, 1);
    __builtin_prefetch(link->previous, 1);
}
