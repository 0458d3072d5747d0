/* The waiting line: ranges of tasks, in lanes. */
#include "sched/internal.h"

enum {
    MARK_UNSTARTED = 1
};

int lane_acquire(struct sched *sched, struct member *member, const struct shape_key *key,
                 struct lane **ret_lane) {
    struct shape *shape;
    const int r = shape_acquire(sched, key, &shape);
    if (r < 0)
        return r;
    const uint64_t hash = hash_u64(shape->link.hash + member->serial);
    HASH_FOREACH_MATCH (struct lane, known, &sched->lanes, key_link, hash)
        if (known->member == member && known->shape == shape) {
            shape_release(sched, shape);
            known->n_references++;
            *ret_lane = known;
            return 0;
        }

    struct lane *lane = malloc(sizeof(*lane));
    if (!lane) {
        shape_release(sched, shape);
        return -ENOMEM;
    }
    *lane = (struct lane){
        .link.marks = shape->mark, .member = member, .shape = shape, .n_references = 1};
    member->n_references++;
    hash_insert(&sched->lanes, &lane->key_link, hash);
    *ret_lane = lane;
    return 0;
}

void lane_release(struct sched *sched, struct lane *lane) {
    if (!lane || --lane->n_references > 0)
        return;
    hash_remove(&sched->lanes, &lane->key_link);
    shape_release(sched, lane->shape);
    member_release(sched, lane->member);
    free(lane);
}

static struct place place_of(const struct range *range) {
    return (struct place){range->job->id, range->rank, range->first};
}

bool place_before(struct place a, struct place b) {
    if (a.rank != b.rank)
        return a.rank > b.rank;
    return a.job != b.job ? a.job < b.job : a.task < b.task;
}

bool range_before(const struct range *a, const struct range *b) {
    return place_before(place_of(a), place_of(b));
}

static bool range_link_before(const struct tree_link *a, const struct tree_link *b) {
    return range_before(CONTAINER_OF(a, struct range, link), CONTAINER_OF(b, struct range, link));
}

static bool lane_before(const struct tree_link *a, const struct tree_link *b) {
    return place_before(CONTAINER_OF(a, struct lane, link)->head,
                        CONTAINER_OF(b, struct lane, link)->head);
}

static bool member_before(const struct tree_link *a, const struct tree_link *b) {
    return lane_before(CONTAINER_OF(a, struct member, link)->lanes.first,
                       CONTAINER_OF(b, struct member, link)->lanes.first);
}

static void follow_head(struct sched *sched, struct lane *lane) {
    struct member *member = lane->member;
    const bool was_in_line = tree_contains(&member->lanes, &lane->link);
    const struct tree_link *old_first = member->lanes.first;
    if (lane->ranges.first) {
        lane->head = place_of(lane_head(lane));
        tree_update(&member->lanes, &lane->link, lane_before);
    } else {
        tree_remove(&member->lanes, &lane->link);
    }
    if (was_in_line != (lane->ranges.first != NULL))
        shape_count_lanes(sched, lane->shape, was_in_line ? -1 : 1);

    tree_set_marks(&member->link, tree_marks(&member->lanes));
    if (!member->lanes.first)
        tree_remove(&member->queue->members, &member->link);
    else if (old_first == &lane->link || member->lanes.first == &lane->link)
        tree_update(&member->queue->members, &member->link, member_before);
    queue_touch(sched, member->queue);
}

void range_attach(struct range *range, struct sched_job *job, struct lane *lane) {
    *range = (struct range){
        .job = job, .lane = lane, .next = job->ranges, .previous_next = &job->ranges};
    if (job->ranges)
        job->ranges->previous_next = &range->next;
    job->ranges = range;
}

void range_set_count(struct range *range, uint32_t count) {
    const int64_t change = (int64_t)count - range->count;
    queue_tally(range->lane->member->queue, TALLY_WAITING, range->lane->shape->demand, change);
    member_count(range->lane->member, COUNT_WAITING, change);
    range->count = count;
}

struct range *range_allocate(struct sched_job *job) {
    return job->own_range.count == 0 ? &job->own_range : malloc(sizeof(struct range));
}

void range_free(struct sched *sched, struct range *range) {
    range_leave_line(sched, range);
    range_set_count(range, 0);
    *range->previous_next = range->next;
    if (range->next)
        range->next->previous_next = range->previous_next;
    lane_release(sched, range->lane);
    if (range != &range->job->own_range)
        free(range);
}

/* No room is kept against a task of higher priority. */
static void outrank(struct sched *sched, const struct lane *keeper, const struct range *range) {
    if (keeper && keeper->head.rank < range->rank)
        reservation_forget(sched, keeper);
}

void range_enter_line(struct sched *sched, struct range *range) {
    if (range->is_claimed || range->job->is_throttled)
        return;
    struct lane *lane = range->lane;
    const struct queue *leaf = lane->member->queue;
    range->rank = leaf->settings.priorities ? range->job->priority : 0;
    range->link.marks = range->job->has_started ? 0 : MARK_UNSTARTED;
    outrank(sched, leaf->reservation.lane, range);
    outrank(sched, leaf->shelter.lane, range);
    tree_insert(&lane->ranges, &range->link, range_link_before);
    if (lane_head(lane) == range)
        follow_head(sched, lane);
    window_touch(sched, lane->member);
}

void range_leave_line(struct sched *sched, struct range *range) {
    struct lane *lane = range->lane;
    if (!tree_contains(&lane->ranges, &range->link))
        return;
    const bool was_head = lane_head(lane) == range;
    if (was_head)
        reservation_forget(sched, lane);
    tree_remove(&lane->ranges, &range->link);
    if (was_head)
        follow_head(sched, lane);
    window_touch(sched, lane->member);
}

int range_split(struct sched *sched, struct range *range, uint32_t count) {
    if (count >= range->count)
        return 0;
    struct range *rest = range_allocate(range->job);
    if (!rest)
        return -ENOMEM;
    range->lane->n_references++;
    range_attach(rest, range->job, range->lane);
    rest->first = range->first + count;
    rest->count = range->count - count;
    rest->has_own_memory = range->has_own_memory;
    range->count = count;
    range_enter_line(sched, rest);
    return 0;
}

/* A job's ranges do not overlap, so this changes no order. */
void range_drop_first(struct sched *sched, struct range *range, uint32_t count) {
    if (count >= range->count) {
        range_free(sched, range);
        return;
    }
    if (lane_head(range->lane) == range) {
        reservation_forget(sched, range->lane);
        range->lane->head.task += count;
    }
    range->first += count;
    range_set_count(range, range->count - count);
}

void line_resort(struct sched *sched, struct queue *leaf) {
    /* Out of line, a range's link is free to chain it to the next. */
    struct tree_link *chain = NULL;
    while (leaf->members.first) {
        const struct member *member = CONTAINER_OF(leaf->members.first, struct member, link);
        struct range *range = lane_head(CONTAINER_OF(member->lanes.first, struct lane, link));
        range_leave_line(sched, range);
        range->link.child[0] = chain;
        chain = &range->link;
    }
    while (chain) {
        struct range *range = CONTAINER_OF(chain, struct range, link);
        chain = chain->child[0];
        range_enter_line(sched, range);
    }
}
