/* Waiting tasks, as ranges in lanes. */
#include "sched/internal.h"

static int acquire_with_memory(struct sched *sched, struct shape **shape, int64_t memory_bytes) {
    if ((*shape)->key.request.amount[RESOURCE_MEMORY] == memory_bytes) {
        (*shape)->n_references++;
        return 0;
    }
    struct shape_key key = (*shape)->key;
    if (memory_bytes > key.request.amount[RESOURCE_MEMORY] &&
        vmem_follows_memory(sched, &key.request))
        key.request.amount[RESOURCE_VMEM] =
            mul_div(memory_bytes, sched->policy->vmem_ratio_milli, MILLI);
    key.request.amount[RESOURCE_MEMORY] = memory_bytes;
    return shape_acquire(sched, &key, shape);
}

int lane_acquire(struct sched *sched, struct queue_user *queue_user, struct shape *shape,
                 int64_t memory_bytes, struct lane **ret_lane) {
    const int r = acquire_with_memory(sched, &shape, memory_bytes);
    if (r < 0)
        return r;
    const uint64_t hash = hash_u64(shape->link.hash + queue_user->serial);
    HASH_FOREACH_MATCH (struct lane, known, &sched->lanes, key_link, hash)
        if (known->queue_user == queue_user && known->shape == shape) {
            shape_release(sched, shape);
            known->n_references++;
            *ret_lane = known;
            return 0;
        }

    struct lane *lane = malloc(sizeof(*lane));
    if (!lane || sorted_array_reserve(&queue_user->lanes, queue_user->n_lanes + 1) < 0) {
        free(lane);
        shape_release(sched, shape);
        return -ENOMEM;
    }
    *lane = (struct lane){
        .queue_user = queue_user, .shape = shape, .n_references = 1, .waiting_since = USEC_NEVER};
    queue_user->n_references++;
    queue_user->n_lanes++;
    hash_insert(&sched->lanes, &lane->key_link, hash);
    *ret_lane = lane;
    return 0;
}

void lane_release(struct sched *sched, struct lane *lane) {
    if (!lane || --lane->n_references > 0)
        return;
    assert(!lane->ranges.first);
    hash_remove(&sched->lanes, &lane->key_link);
    shape_release(sched, lane->shape);
    lane->queue_user->n_lanes--;
    queue_user_release(sched, lane->queue_user);
    free(lane);
}

static bool range_before(const struct tree_link *a, const struct tree_link *b) {
    return range_place(CONTAINER_OF(a, struct range, link)) <
           range_place(CONTAINER_OF(b, struct range, link));
}

static void list_lane(struct lane *lane) {
    struct sorted_array *lanes = &lane->queue_user->lanes;
    struct sorted_array_entry *entry =
        lane->is_listed ? sorted_array_find(lanes, lane->head, lane) : NULL;
    lane->is_listed = lane->ranges.first;
    lane->is_kept_out &= lane->is_listed;
    if (lane->is_listed)
        lane->head = range_place(lane_head(lane));
    if (!entry)
        sorted_array_insert(lanes, lane->head, lane, lane->shape->mark);
    else if (lane->is_listed)
        sorted_array_update(lanes, entry, lane->head, entry->marks);
    else
        sorted_array_remove(lanes, entry);
}

/* Moves the lane, and with it its user, to the position of the lane's head. */
static void relist(struct lane *lane) {
    struct queue_user *queue_user = lane->queue_user;
    const struct sorted_array *lanes = &queue_user->lanes;
    struct sorted_array *users = &queue_user->queue->waiting_users;
    struct sorted_array_entry *entry =
        lanes->count > 0 ? sorted_array_find(users, lanes->entries[0].key, queue_user) : NULL;
    list_lane(lane);
    if (!entry)
        sorted_array_insert(users, lanes->entries[0].key, queue_user, lanes->marks);
    else if (lanes->count > 0)
        sorted_array_update(users, entry, lanes->entries[0].key, lanes->marks);
    else
        sorted_array_remove(users, entry);
}

static void follow_head(struct sched *sched, struct lane *lane) {
    const bool was_listed = lane->is_listed;
    relist(lane);
    if (was_listed != lane->is_listed)
        shape_count_lanes(sched, lane->shape, was_listed ? -1 : 1);
    int64_t *largest = lane->queue_user->queue->largest.amount;
    MASK_FOREACH (r, was_listed ? 0 : lane->shape->demand.mask)
        largest[r] = MAX(largest[r], lane->shape->demand.amount[r]);
    queue_touch(sched, lane->queue_user->queue);
}

static bool range_before_in_job(const struct tree_link *a, const struct tree_link *b) {
    return CONTAINER_OF(a, struct range, job_link)->first <
           CONTAINER_OF(b, struct range, job_link)->first;
}

void range_attach(struct range *range, struct sched_job *job, struct lane *lane, uint32_t first) {
    *range = (struct range){.job = job, .lane = lane, .first = first};
    tree_insert(&job->ranges, &range->job_link, range_before_in_job);
}

struct range *range_from(const struct sched_job *job, uint32_t task) {
    struct range *found = NULL;
    for (struct tree_link *link = job->ranges.root; link;) {
        struct range *range = CONTAINER_OF(link, struct range, job_link);
        const bool ends_before = (uint64_t)range->first + range->count <= task;
        if (!ends_before)
            found = range;
        link = link->child[ends_before];
    }
    return found;
}

void range_set_count(struct range *range, uint32_t count) {
    const int64_t change = (int64_t)count - range->count;
    queue_tally(range->lane->queue_user->queue, TALLY_WAITING, range->lane->shape->demand, change);
    queue_user_count(range->lane->queue_user, COUNT_WAITING, change);
    range->count = count;
}

struct range *range_allocate(struct sched_job *job) {
    return job->own_range.count == 0 ? &job->own_range : malloc(sizeof(struct range));
}

void range_free(struct sched *sched, struct range *range) {
    assert(!range->is_claimed);
    range_leave_lane(sched, range);
    range_set_count(range, 0);
    tree_remove(&range->job->ranges, &range->job_link);
    lane_release(sched, range->lane);
    if (range != &range->job->own_range)
        free(range);
}

static struct bookmark bookmark_of(struct range *range) {
    return range ? (struct bookmark){range, range->job->id, range->rank} : (struct bookmark){0};
}

static struct bookmark range_next_unstarted(const struct range *range) {
    return bookmark_of(TREE_ENTRY(tree_next_marked(&range->link), struct range, link));
}

/* An array may be in any number of ranges, so they are passed from the root. */
struct bookmark range_next_unstarted_job(const struct range *range) {
    const struct bookmark next = range_next_unstarted(range);
    if (!next.range || next.job != range->job->id)
        return next;
    const sorted_array_key_t end = sorted_array_key(range->rank, range->job->id, UINT32_MAX);
    for (const struct tree_link *link = range->lane->ranges.root; link;) {
        const struct range *other = CONTAINER_OF(link, struct range, link);
        const bool is_before_end = range_place(other) <= end;
        if (is_before_end)
            range = other;
        link = link->child[is_before_end];
    }
    return range_next_unstarted(range);
}

static void move_bookmark_off(const struct range *range) {
    if (range->lane->unstarted.range == range)
        range->lane->unstarted = range_next_unstarted(range);
}

static void move_bookmark_up(struct range *range) {
    struct lane *lane = range->lane;
    const struct range *first = lane->unstarted.range;
    if (!first || (lane->ranges.last != &range->link && range_place(range) < range_place(first)))
        lane->unstarted = bookmark_of(range);
}

void range_note_start(struct range *range) {
    move_bookmark_off(range);
    tree_set_mark(&range->link, false);
}

/* A task of higher priority cancels the reservation or overtake limit of a lower one. */
static void outrank(struct sched *sched, struct lane *protected, const struct range *range) {
    if (protected && lane_head(protected)->rank < range->rank)
        reservation_forget(sched, protected);
}

void range_enter_lane(struct sched *sched, struct range *range) {
    if (range->is_claimed || range->job->is_throttled)
        return;
    struct lane *lane = range->lane;
    const struct queue *leaf = lane->queue_user->queue;
    range->rank = leaf->settings.priorities ? range->job->priority : 0;
    range->link.is_marked = !range->job->has_started;
    outrank(sched, leaf->reservation.lane, range);
    outrank(sched, leaf->overtake_limit.lane, range);
    tree_insert(&lane->ranges, &range->link, range_before);
    if (!range->job->has_started)
        move_bookmark_up(range);
    if (lane_head(lane) == range)
        follow_head(sched, lane);
    window_note_range(sched, range);
}

void range_leave_lane(struct sched *sched, struct range *range) {
    struct lane *lane = range->lane;
    if (!tree_contains(&lane->ranges, &range->link))
        return;
    const bool was_head = lane_head(lane) == range;
    if (was_head)
        reservation_forget(sched, lane);
    move_bookmark_off(range);
    tree_remove(&lane->ranges, &range->link);
    if (was_head)
        follow_head(sched, lane);
    window_note_range(sched, range);
}

int range_split(struct sched *sched, struct range *range, uint32_t count) {
    if (count >= range->count)
        return 0;
    struct range *rest = range_allocate(range->job);
    if (!rest)
        return -ENOMEM;
    range->lane->n_references++;
    range_attach(rest, range->job, range->lane, range->first + count);
    rest->count = range->count - count;
    rest->has_own_memory = range->has_own_memory;
    range->count = count;
    range_enter_lane(sched, rest);
    return 0;
}

/* A job's ranges do not overlap, so this changes no order in its lane. */
void range_drop_first(struct sched *sched, struct range *range, uint32_t count) {
    if (count >= range->count) {
        range_free(sched, range);
        return;
    }
    range->first += count;
    if (lane_head(range->lane) == range) {
        reservation_forget(sched, range->lane);
        relist(range->lane);
    }
    range_set_count(range, range->count - count);
}

void waiting_resort(struct sched *sched, struct queue *leaf) {
    /* A range that has left its lane does not use its link, so the links form a temporary list. */
    struct tree_link *chain = NULL;
    while (leaf->waiting_users.count > 0) {
        const struct queue_user *queue_user = leaf->waiting_users.entries[0].item;
        struct range *range = lane_head(queue_user->lanes.entries[0].item);
        range_leave_lane(sched, range);
        range->link.child[0] = chain;
        chain = &range->link;
    }
    while (chain) {
        struct range *range = CONTAINER_OF(chain, struct range, link);
        chain = chain->child[0];
        range_enter_lane(sched, range);
    }
}
