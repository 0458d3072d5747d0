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

PREFETCHER prefetch_roster_end(const struct roster *roster) {
    if (roster->count > 0)
        prefetch_between(&roster->entries[roster->count - 1], &roster->entries[roster->count + 1]);
}

PREFETCHER prefetch_queue(const struct queue *queue) {
    prefetch_between(queue, &queue->account[PREFETCHED_RESOURCES]);
    prefetch_between(&queue->settings.preemptible, &queue->settings.init_jobs_per_user);
}

PREFETCHER prefetch_member(const struct member *member) {
    prefetch_between(member, &member->held.amount[PREFETCHED_RESOURCES]);
}

/* Those that are first in line. */
PREFETCHER prefetch_members(const struct queue *leaf) {
    for (size_t i = 0; i < MIN(leaf->members.count, PREFETCHED_MEMBERS); i++)
        prefetch_member(leaf->members.entries[i].item);
}

PREFETCHER prefetch_lanes(const struct queue *leaf, uint64_t marks) {
    for (size_t i = 0; i < MIN(leaf->members.count, PREFETCHED_MEMBERS); i++)
        if (leaf->members.entries[i].marks & marks)
            prefetch_roster(&((const struct member *)leaf->members.entries[i].item)->lanes);
}

PREFETCHER prefetch_node(const struct sched_node *node) {
    prefetch_between(node, &node->room.free.amount[PREFETCHED_RESOURCES]);
    prefetch_amounts(&node->claimed);
    prefetch_amounts(&node->borrowed);
}

/* A queue's reservation is looked at whenever the queue has changed. */
PREFETCHER prefetch_reservation(const struct queue *leaf) {
    if (leaf->reservation.lane)
        __builtin_prefetch(&leaf->reservation.lane->shape);
    if (leaf->reservation.firm)
        prefetch_node(leaf->reservation.node);
}

PREFETCHER prefetch_run(const struct sched_run *run) {
    prefetch_between(run, &run->timer.serial);
}

PREFETCHER prefetch_start(const struct lane *lane) {
    /* Most ranges are the first part of their job. */
    const char *range = (const char *)lane_head(lane);
    prefetch_between(range, range + sizeof(struct sched_job));
    prefetch_roster_end(&lane->member->borrowed);
    prefetch_roster_end(&lane->member->guaranteed);
}

PREFETCHER prefetch_plan(const struct sched_node *node) {
    const struct roster_entry *runs = node->runs.entries;
    const size_t count = MIN(node->runs.count, PREFETCHED_ENTRIES);
    prefetch_between(&node->stamp, &node->pressure_timer);
    for (size_t i = 0; i < count; i++)
        prefetch_run(runs[i].item);
    for (size_t i = 0; i < count; i++) {
        const struct sched_run *run = runs[i].item;
        if (run->is_borrowed) {
            __builtin_prefetch(&run->member->serial);
            __builtin_prefetch(run->member);
            __builtin_prefetch(run->queue);
            prefetch_between(run->queue->account, &run->queue->account[RESOURCE_VMEM]);
        }
    }
}

PREFETCHER prefetch_bookmarks(const struct member *member) {
    for (size_t i = 0; i < MIN(member->lanes.count, PREFETCHED_ENTRIES); i++)
        __builtin_prefetch(&((const struct lane *)member->lanes.entries[i].item)->unstarted);
}
