/* Chooses a queue's next task: the first job of a user who is below their limit, or else that of
 * the user who holds least. Where that job does not fit its user's part, teammates take turns. */
#include "sched/internal.h"

/* Saves a walk through all the lanes of a user who is at their cap. */
static uint64_t marks_within_cap(const struct sched *sched, const struct queue_user *queue_user,
                                 uint64_t marks) {
    if (queue_user->has_cap)
        MASK_FOREACH (i, marks & queue_user->lanes.marks)
            if (demand_exceeds_rest(sched->classes[i].least, &queue_user->cap, &queue_user->held))
                marks &= ~(UINT64_C(1) << i);
    return marks;
}

static struct lane *first_accepted(struct sched *sched, const struct queue_user *queue_user,
                                   uint64_t marks, lane_filter_t *accepts, void *userdata) {
    marks = marks_within_cap(sched, queue_user, marks);
    SORTED_ARRAY_FOREACH (struct lane, lane, &queue_user->lanes, marks)
        if (accepts(sched, lane, userdata))
            return lane;
    return NULL;
}

bool next_task_is_below_limit(const struct sched *sched, const struct lane *lane) {
    const double limit = queue_user_limit(lane->queue_user);
    return limit >= 1 || queue_user_fraction(sched, lane->queue_user, lane->shape->demand) < limit;
}

static bool is_earlier(const struct lane *lane, const struct lane *other) {
    return !other || lane->head < other->head;
}

static bool holds_less(const struct sched *sched, const struct lane *lane,
                       const struct lane *other) {
    if (!other)
        return true;
    const double own = weighted_share(sched, lane->queue_user);
    const double theirs = weighted_share(sched, other->queue_user);
    return own != theirs ? own < theirs : is_earlier(lane, other);
}

static struct lane *first_asking(struct sched *sched, const struct queue_user *queue_user,
                                 uint64_t marks, int resource, lane_filter_t *accepts,
                                 void *userdata) {
    SORTED_ARRAY_FOREACH (struct lane, lane, &queue_user->lanes, marks)
        if ((lane->shape->demand.mask & RESOURCE_BIT(resource)) && accepts(sched, lane, userdata))
            return lane;
    return NULL;
}

/* The user's recent share of the resource in which the task straddles their part, or else of
 * `contested`. Each is measured by their own task's resource. If two were measured by the same, the
 * one who needs CPUs and the one who needs memory could each give way to the other for ever. */
static double standing_of(const struct sched *sched, const struct lane *lane, int contested) {
    const int straddled = part_straddled(lane->queue_user, lane->shape->demand);
    const size_t r = (size_t)(straddled == SCHED_NO_RESOURCE ? contested : straddled);
    return part_standing(sched, lane->queue_user, r) / (double)sched->capacity.amount[r];
}

/* Of teammates' tasks of no lower priority, the one that goes before a task that straddles its
 * user's part: the first that fits its own user's part, if those count, or else that of the user
 * who has had least lately. A teammate who wants no GPU contends for the CPUs or the memory. */
static struct lane *more_due(struct sched *sched, const struct lane *own, uint64_t marks,
                             bool fitting_count, lane_filter_t *accepts, void *userdata) {
    const struct queue *leaf = own->queue_user->queue;
    const int scarcest = part_straddled(own->queue_user, own->shape->demand);
    if (scarcest == SCHED_NO_RESOURCE)
        return NULL;
    const int basic =
        part_straddled(own->queue_user, demand_only(own->shape->demand, BASIC_RESOURCES));
    struct lane *best = NULL;
    double least = standing_of(sched, own, scarcest);
    if (scarcest >= RESOURCE_FIRST_NAMED && basic == SCHED_NO_RESOURCE)
        marks &= ~sched->plain_marks;
    SORTED_ARRAY_FOREACH (struct queue_user, queue_user, &leaf->waiting_users, marks) {
        if (queue_user == own->queue_user)
            continue;
        int contested = scarcest;
        struct lane *lane = first_asking(sched, queue_user, marks, contested, accepts, userdata);
        if (!lane && basic != SCHED_NO_RESOURCE && basic != scarcest) {
            contested = basic;
            lane = first_asking(sched, queue_user, marks, contested, accepts, userdata);
        }
        if (!lane || lane_head(lane)->rank < lane_head(own)->rank)
            continue;
        if (fitting_count && part_holds(queue_user, lane->shape->demand) &&
            next_task_is_below_limit(sched, lane))
            return lane;
        const double standing = standing_of(sched, lane, contested);
        if (standing < least) {
            best = lane;
            least = standing;
        }
    }
    return best;
}

bool next_task_passes_from(struct sched *sched, const struct lane *lane, lane_filter_t *accepts) {
    return more_due(sched, lane, SHAPE_MARKS, false, accepts, NULL) &&
           next_task_is_below_limit(sched, lane);
}

/* A teammate who has nothing, and has had less lately, keeps the place that their task reserved. */
static bool reserving_goes_first(struct sched *sched, const struct lane *first, uint64_t marks,
                                 lane_filter_t *accepts, void *userdata) {
    const struct lane *lane = first->queue_user->queue->reservation.lane;
    if (!lane || lane->queue_user == first->queue_user || !(lane->shape->mark & marks) ||
        lane_head(lane)->rank < lane_head(first)->rank)
        return false;
    const int r = part_straddled(lane->queue_user,
                                 demand_only(lane->shape->demand, first->shape->demand.mask));
    return r != SCHED_NO_RESOURCE && lane->queue_user->held.amount[r] == 0 &&
           standing_of(sched, lane, r) < standing_of(sched, first, r) &&
           accepts(sched, lane, userdata);
}

struct lane *next_task_pick(struct sched *sched, const struct queue *leaf, uint64_t marks,
                            lane_filter_t *accepts, void *userdata) {
    struct lane *first = NULL;
    struct lane *least_served = NULL;
    SORTED_ARRAY_FOREACH (struct queue_user, queue_user, &leaf->waiting_users, marks) {
        if (first && first->head <= leaf->waiting_users.entries[queue_user_at].key)
            break;
        struct lane *lane = first_accepted(sched, queue_user, marks, accepts, userdata);
        if (!lane)
            continue;
        if (next_task_is_below_limit(sched, lane)) {
            if (is_earlier(lane, first))
                first = lane;
        } else if (!first && holds_less(sched, lane, least_served)) {
            least_served = lane;
        }
    }
    if (!first || !leaf->is_coarse || leaf->waiting_users.count < 2)
        return first ? first : least_served;
    struct lane *next = more_due(sched, first, marks, true, accepts, userdata) ?: first;
    return reserving_goes_first(sched, next, marks, accepts, userdata) ? leaf->reservation.lane
                                                                       : next;
}
