/* Who is next in a queue: the first job of a user who is below their limit, or else that of the
 * user who holds least. */
#include "sched/internal.h"

/* Saves a walk through all the lanes of a user who is at their cap. */
static uint64_t marks_within_cap(const struct sched *sched, const struct member *member,
                                 uint64_t marks) {
    if (member->has_cap)
        MASK_FOREACH (i, marks & member->lanes.marks)
            if (demand_exceeds_rest(sched->classes[i].least, &member->cap, &member->held))
                marks &= ~(UINT64_C(1) << i);
    return marks;
}

static struct lane *first_accepted(struct sched *sched, const struct member *member, uint64_t marks,
                                   lane_filter_t *accepts, void *userdata) {
    marks = marks_within_cap(sched, member, marks);
    SORTED_ARRAY_FOREACH (struct lane, lane, &member->lanes, marks)
        if (accepts(sched, lane, userdata))
            return lane;
    return NULL;
}

static bool is_below_limit(const struct sched *sched, const struct lane *lane) {
    const double limit = member_limit(lane->member);
    return limit >= 1 || member_share(sched, lane->member, lane->shape->demand) < limit;
}

static bool is_earlier(const struct lane *lane, const struct lane *other) {
    return !other || lane->head < other->head;
}

static bool holds_less(const struct sched *sched, const struct lane *lane,
                       const struct lane *other) {
    if (!other)
        return true;
    const double own = member_wealth(sched, lane->member);
    const double theirs = member_wealth(sched, other->member);
    return own != theirs ? own < theirs : is_earlier(lane, other);
}

struct lane *order_pick(struct sched *sched, const struct queue *leaf, uint64_t marks,
                        lane_filter_t *accepts, void *userdata) {
    struct lane *first = NULL;
    struct lane *poorest = NULL;
    SORTED_ARRAY_FOREACH (struct member, member, &leaf->members, marks) {
        if (first && first->head <= leaf->members.entries[member_at].key)
            break;
        struct lane *lane = first_accepted(sched, member, marks, accepts, userdata);
        if (!lane)
            continue;
        if (is_below_limit(sched, lane)) {
            if (is_earlier(lane, first))
                first = lane;
        } else if (!first && holds_less(sched, lane, poorest)) {
            poorest = lane;
        }
    }
    return first ? first : poorest;
}
