/* Chooses a queue's next task: the first job of a user who is below their limit, or else that of
 * the user who holds least. */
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
    return first ? first : least_served;
}
