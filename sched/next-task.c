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

static bool is_below_limit(const struct sched *sched, const struct lane *lane) {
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

/* Of teammates' tasks of no lower priority, the one that goes before a task that straddles its
 * user's part: the first that fits its own user's part, if those count, or else that of the user
 * who has had least lately. */
static struct lane *more_due(struct sched *sched, const struct lane *own, uint64_t marks,
                             bool fitting_count, lane_filter_t *accepts, void *userdata) {
    const int resource = part_straddled(own->queue_user, own->shape->demand);
    if (resource == SCHED_NO_RESOURCE)
        return NULL;
    struct lane *best = NULL;
    double least = part_standing(sched, own->queue_user, (size_t)resource);
    SORTED_ARRAY_FOREACH (struct queue_user, queue_user, &own->queue_user->queue->waiting_users,
                          marks) {
        struct lane *lane = queue_user == own->queue_user
                                ? NULL
                                : first_accepted(sched, queue_user, marks, accepts, userdata);
        if (!lane || lane_head(lane)->rank < lane_head(own)->rank ||
            !(lane->shape->demand.mask & RESOURCE_BIT(resource)) || !is_below_limit(sched, lane))
            continue;
        if (part_holds(queue_user, lane->shape->demand)) {
            if (fitting_count)
                return lane;
            continue;
        }
        const double standing = part_standing(sched, queue_user, (size_t)resource);
        if (standing < least) {
            best = lane;
            least = standing;
        }
    }
    return best;
}

bool next_task_passes_from(struct sched *sched, const struct lane *lane, lane_filter_t *accepts) {
    return is_below_limit(sched, lane) && more_due(sched, lane, SHAPE_MARKS, false, accepts, NULL);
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
        if (is_below_limit(sched, lane)) {
            if (is_earlier(lane, first))
                first = lane;
        } else if (!first && holds_less(sched, lane, least_served)) {
            least_served = lane;
        }
    }
    if (first && leaf->is_coarse && leaf->waiting_users.count > 1)
        return more_due(sched, first, marks, true, accepts, userdata) ?: first;
    return first ? first : least_served;
}
