/* The queue tree: its accounts, and the order in which siblings are served. */
#include "base/array.h"
#include "base/text.h"
#include "sched/internal.h"

#include <math.h>
#include <string.h>

void queue_init(struct queue *queue) {
    list_init(&queue->touched_link);
    list_init(&queue->unsampled_link);
    list_init(&queue->window_link);
    list_init(&queue->review_link);
    list_init(&queue->turn_link);
    queue->pace.contending_since = USEC_NEVER;
    list_init(&queue->reservation.link);
    list_init(&queue->all_users);
    list_init(&queue->borrowers);
    list_init(&queue->suspended);
    list_init(&queue->window);
    list_init(&queue->claims_by_age);
    queue_policy_init(&queue->settings);
}

struct queue *queue_new(struct sched *sched, const char *path, bool is_leaf) {
    struct record *record = NULL;
    if (is_leaf && record_acquire(sched, path, "", &record) < 0)
        return NULL;
    AUTO_FREE char *copy = strdup(path);
    struct queue *queue = copy ? calloc(1, sizeof(*queue)) : NULL;
    if (!queue)
        return NULL;
    queue->path = MOVE(copy);
    queue->is_leaf = is_leaf;
    queue->record = record;
    if (record)
        record->leaf = queue;
    queue_init(queue);
    return queue;
}

void queue_free(struct sched *sched, struct queue *queue) {
    list_remove(&queue->touched_link);
    list_remove(&queue->unsampled_link);
    list_remove(&queue->window_link);
    list_remove(&queue->review_link);
    list_remove(&queue->turn_link);
    if (queue->record) {
        queue->record->leaf = NULL;
        record_touch(sched, queue->record);
    }
    operations_release_name(sched, queue->path);
    sorted_array_free(&queue->waiting_users);
    sorted_array_free(&queue->children);
    free(queue);
}

/* A leaf that has become a parent drains beside the parent of the same path. */
struct queue *queue_find(const struct sched *sched, const char *path, bool is_leaf) {
    HASH_FOREACH_MATCH (struct queue, queue, &sched->queues_by_path, path_link, hash_string(path))
        if (queue->is_leaf == is_leaf && text_equal(queue->path, path))
            return queue;
    return NULL;
}

int queue_acquire_leaf(struct sched *sched, const char *path, struct queue **ret_leaf) {
    struct queue *leaf = queue_find(sched, path, true);
    if (!leaf) {
        if (ARRAY_RESERVE(sched->queues, sched->queues_capacity, sched->n_queues + 1) < 0 ||
            sorted_array_reserve(&sched->root.children, sched->n_queues + 1) < 0)
            return -ENOMEM;
        leaf = queue_new(sched, path, true);
        if (!leaf)
            return -ENOMEM;
        leaf->parent = &sched->root;
        leaf->position = sched->n_queues;
        sched->queues[sched->n_queues++] = leaf;
        hash_insert(&sched->queues_by_path, &leaf->path_link, hash_string(path));
        sched->bounds_are_stale = true;
    }
    *ret_leaf = leaf;
    return 0;
}

bool queue_has_drained(const struct queue *queue) {
    return !queue->policy && list_is_empty(&queue->all_users) && queue->n_leftovers == 0;
}

struct resources queue_total(const struct queue *queue, enum tally tally) {
    struct resources total;
    for (int r = 0; r < RESOURCE_MAX; r++)
        total.amount[r] = queue->account[r].tally[tally];
    return total;
}

/* Claims count as use, so that queues with claims take turns. */
static double use_over_guarantee(const struct sched *sched, const struct queue *queue) {
    double ratio = -1;
    MASK_FOREACH (r, sched->resources_in_use) {
        const int64_t guarantee = queue->account[r].guarantee;
        const int64_t use = guarantee - queue_unused_guarantee(queue, r);
        if (guarantee > 0)
            ratio = MAX(ratio, (double)use / (double)guarantee);
        else if (use > 0)
            return HUGE_VAL;
    }
    return ratio < 0 ? HUGE_VAL : ratio;
}

/* Doubles that are not negative sort as their bits do. */
static sorted_array_key_t key_of(const struct queue *queue) {
    uint64_t bits;
    memcpy(&bits, &queue->ratio, sizeof(bits));
    return (sorted_array_key_t)bits << 64 | queue->position;
}

/* Queues without a guarantee come after all others, and among themselves by their use. */
static double serving_order(const struct sched *sched, const struct queue *queue) {
    static const double ABOVE_ANY_RATIO = 0x1p64;
    const double ratio = use_over_guarantee(sched, queue);
    if (ratio < HUGE_VAL)
        return ratio;
    double share = 0;
    MASK_FOREACH (r, sched->resources_in_use)
        share = MAX(share, (double)queue->account[r].tally[TALLY_USED] /
                               (double)sched->capacity.amount[r]);
    return ABOVE_ANY_RATIO * (1 + share);
}

static uint64_t marks_of(const struct queue *queue) {
    if (!queue->is_leaf)
        return queue->children.marks & ~queue->capped_marks;
    return (queue->waiting_users.marks & ~queue->capped_marks) | queue->own_marks |
           (list_is_empty(&queue->borrowers) ? 0 : MARK_BORROWS);
}

static void relist(struct queue *queue, double ratio, uint64_t marks) {
    struct sorted_array *siblings = &queue->parent->children;
    struct sorted_array_entry *entry =
        queue->is_listed ? sorted_array_find(siblings, key_of(queue), queue) : NULL;
    queue->is_listed = true;
    queue->ratio = ratio;
    queue->marks = marks;
    if (entry)
        sorted_array_update(siblings, entry, key_of(queue), marks);
    else
        sorted_array_insert(siblings, key_of(queue), queue, marks);
}

static inline void follow(struct queue *queue, double ratio) {
    const uint64_t marks = marks_of(queue);
    if (!queue->is_listed || ratio != queue->ratio || marks != queue->marks)
        relist(queue, ratio, marks);
}

void queue_reorder(const struct sched *sched, struct queue *leaf) {
    leaf->ratio_is_stale = false;
    ANCESTRY_FOREACH (queue, leaf) {
        queue->capped_marks = 0;
        follow(queue, serving_order(sched, queue));
    }
}

void queue_refresh_marks(struct queue *queue) {
    ANCESTRY_FOREACH (ancestor, queue)
        follow(ancestor, ancestor->ratio);
}

void queue_uncap(struct queue *leaf) {
    ANCESTRY_FOREACH (queue, leaf) {
        queue->capped_marks = 0;
        follow(queue, queue->ratio);
    }
}

bool queue_is_within(const struct queue *queue, const struct queue *ancestor) {
    while (queue && queue != ancestor)
        queue = queue->parent;
    return queue;
}

struct queue *queue_child_toward(const struct queue *ancestor, const struct queue *leaf) {
    ANCESTRY_FOREACH (queue, leaf)
        if (queue->parent == ancestor)
            return (struct queue *)queue;
    return NULL;
}

const struct queue *queue_capping(const struct queue *leaf, struct demand demand) {
    ANCESTRY_FOREACH (queue, leaf)
        if (queue->has_ceiling && queue_lacks(queue, queue_headroom, demand))
            return queue;
    return NULL;
}

usec_t sched_queue_grace(const struct sched *sched, const char *queue) {
    const struct queue *leaf = queue_find(sched, queue, true);
    return (leaf ? leaf : &sched->root)->settings.grace;
}
