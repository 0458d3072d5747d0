/* Whether the head of a lane may start, and if not, what stops it. Every decision to start a
 * waiting task goes through here, and so does every explanation. */
#include "sched/internal.h"

static bool stop(struct verdict *verdict, enum sched_wait wait, resource_mask_t resources) {
    if (resources) {
        verdict->wait = wait;
        verdict->resources = resources;
    }
    return resources;
}

void lane_check_caps(const struct sched *sched, const struct lane *lane, struct verdict *ret) {
    const struct queue_user *queue_user = lane->queue_user;
    const struct demand demand = lane->shape->demand;
    *ret = (struct verdict){.wait = WAIT_TURN, .queue = queue_user->queue};
    if (!shape_suitable_node(sched, lane->shape)) {
        ret->wait = WAIT_NO_NODE;
        return;
    }
    if (queue_user->has_cap &&
        stop(ret, WAIT_USER_MAX, demand_exceeds_rest(demand, &queue_user->cap, &queue_user->held)))
        return;
    if (lane->shape->key.no_preempt && queue_user->user->has_allotment)
        (void)stop(
            ret, WAIT_ALLOTMENT,
            demand_exceeds_rest(demand, &queue_user->user->allotment, &queue_user->user->pinned));
}

static resource_mask_t beyond_guarantee(const struct lane *lane) {
    return queue_lacks(lane->queue_user->queue, queue_unused_guarantee, lane->shape->demand);
}

bool lane_has_limits(const struct lane *lane) {
    return lane->queue_user->has_cap || !lane_may_borrow(lane) ||
           lane->queue_user->queue->is_under_ceiling;
}

/* Those of `resources` in which the guarantee cannot hold both tasks. A user who has their part
 * keeps nothing from a teammate who is owed theirs. */
static resource_mask_t contested(const struct sched *sched, const struct lane *lane,
                                 const struct lane *ahead, resource_mask_t resources) {
    const struct demand own = lane->shape->demand;
    const struct demand other = ahead->shape->demand;
    resource_mask_t both = 0;
    MASK_FOREACH (r, resources & own.mask & other.mask)
        if (own.amount[r] + other.amount[r] > queue_unused_guarantee(lane->queue_user->queue, r))
            both |= RESOURCE_BIT(r);
    return both && lane->queue_user != ahead->queue_user && part_holds(lane->queue_user, own) &&
                   !next_task_is_below_limit(sched, ahead)
               ? 0
               : both;
}

static const struct lane *protected_lane(const struct sched *sched, const struct queue *leaf) {
    if (leaf->reservation.has_turn && leaf->reservation.lane != leaf->overtake_limit.lane)
        return NULL;
    return leaf->overtake_limit.lane && sched->now >= leaf->overtake_limit.from
               ? leaf->overtake_limit.lane
               : NULL;
}

/* A task is not entitled if an earlier task that fits the whole guarantee needs the same part of
 * it. */
static bool yields_entitlement(const struct sched *sched, const struct lane *lane) {
    const struct queue *leaf = lane->queue_user->queue;
    const struct lane *overtaken = protected_lane(sched, leaf);
    if (overtaken == lane)
        return false;
    if (overtaken) {
        const resource_mask_t beyond = beyond_guarantee(overtaken);
        if (contested(sched, lane, overtaken, beyond ? beyond : ALL_RESOURCES))
            return true;
    }
    const struct reservation *reservation = &leaf->reservation;
    const struct lane *ahead = reservation->lane;
    if (reservation->has_turn && ahead->queue_user != lane->queue_user)
        return contested(sched, lane, ahead, reservation->resources);
    return reservation->node && ahead != lane && lane_fits_guarantee(ahead) &&
           (reservation->firm || beyond_guarantee(ahead)) &&
           contested(sched, lane, ahead, reservation->resources);
}

/* The resources that the overtaken task is short of; all of them if that is unclear. */
static resource_mask_t overtaken_lacks(const struct sched *sched, const struct lane *overtaken) {
    const struct queue *leaf = overtaken->queue_user->queue;
    const struct demand demand = overtaken->shape->demand;
    const struct sched_node *node = shape_suitable_node(sched, overtaken->shape);
    resource_mask_t needs = node ? free_resources_lack(&node->free, demand, &node->claimed) : 0;
    if (!lane_may_borrow(overtaken))
        needs |= queue_lacks(leaf, queue_left_for_pinned, demand);
    ANCESTRY_FOREACH (queue, leaf)
        if (queue->has_ceiling)
            needs |= queue_lacks(queue, queue_headroom, demand);
    return needs ? needs : ALL_RESOURCES;
}

static void check_overtake_limit(const struct sched *sched, const struct lane *lane,
                                 struct verdict *verdict) {
    const struct queue *leaf = lane->queue_user->queue;
    const struct lane *overtaken = protected_lane(sched, leaf);
    /* A reservation on a node already protects the task, and leaves less idle. */
    if (!overtaken || overtaken == lane ||
        (overtaken == leaf->reservation.lane && leaf->reservation.node))
        return;
    if (stop(verdict, WAIT_RESERVATION,
             contested(sched, lane, overtaken, overtaken_lacks(sched, overtaken))))
        verdict->ahead = overtaken;
}

bool lane_may_limit_overtaking(const struct sched *sched, const struct lane *lane) {
    struct verdict verdict;
    lane_check_caps(sched, lane, &verdict);
    return verdict.wait == WAIT_TURN && lane_fits_guarantee(lane) &&
           shape_unbarred_node(sched, lane->shape);
}

static bool is_entitled(const struct sched *sched, const struct lane *lane) {
    const struct queue *leaf = lane->queue_user->queue;
    const int64_t cpus_milli = lane->shape->demand.amount[RESOURCE_CPUS];
    return queue_fits(leaf, queue_entitlement, lane->shape->demand) &&
           (cpus_milli == 0 || cpus_milli + outside_unqueued_part(sched, leaf) <=
                                   queue_entitlement(leaf, RESOURCE_CPUS)) &&
           !yields_entitlement(sched, lane) &&
           (list_is_empty(&leaf->suspended) || !thaw_goes_before(lane));
}

void lane_check_limits(const struct sched *sched, const struct lane *lane, struct verdict *ret) {
    const struct queue *leaf = lane->queue_user->queue;
    const struct demand demand = lane->shape->demand;
    lane_check_caps(sched, lane, ret);
    if (ret->wait != WAIT_TURN)
        return;
    ret->is_entitled = is_entitled(sched, lane);
    if (!ret->is_entitled && !shape_unbarred_node(sched, lane->shape)) {
        ret->wait = WAIT_OUTSIDE;
        return;
    }
    if (!lane_may_borrow(lane) &&
        stop(ret, WAIT_GUARANTEE, queue_lacks(leaf, queue_left_for_pinned, demand)))
        return;
    const struct queue *capping = leaf->is_under_ceiling ? queue_capping(leaf, demand) : NULL;
    if (capping) {
        ret->queue = capping;
        (void)stop(ret, WAIT_CEILING, queue_lacks(capping, queue_headroom, demand));
    } else if (!ret->is_entitled) {
        check_overtake_limit(sched, lane, ret);
    }
}

static struct sched_node *own_reserved_node(const struct lane *lane, bool is_entitled) {
    const struct reservation *reservation = &lane->queue_user->queue->reservation;
    struct sched_node *node = reservation->lane == lane ? reservation->node : NULL;
    if (!node || (!is_entitled && (node->bars_borrowers || thaw_denies(node, lane->shape))))
        return NULL;
    return free_resources_lack(&node->free, lane->shape->demand, &node->claimed) ? NULL : node;
}

static struct sched_node *find_idle_cpus(struct sched *sched, const struct lane *lane) {
    const struct node_span nodes = nodes_allowed(sched, &lane->shape->key.node);
    resource_mask_t ignored;
    for (size_t i = 0; i < nodes.count; i++)
        if (node_takes_work(nodes.at[i]) && !outside_keeps_cpus(sched, nodes.at[i], lane) &&
            node_obstacle(sched, nodes.at[i], lane->shape, &ignored) == WAIT_TURN)
            return nodes.at[i];
    return NULL;
}

void lane_check_start(struct sched *sched, const struct lane *lane, struct verdict *ret) {
    lane_check_limits(sched, lane, ret);
    if (ret->wait != WAIT_TURN)
        return;
    ret->node = own_reserved_node(lane, ret->is_entitled);
    if (!ret->node)
        ret->node = fit_ordinary(sched, lane->shape);
    if (!ret->node && ret->is_entitled)
        ret->node = fit_entitled(sched, lane->shape);
    if (!ret->node) {
        ret->wait = WAIT_RESOURCES;
    } else if (sched->n_nodes_with_outside > 0 && !ret->is_entitled &&
               outside_keeps_cpus(sched, ret->node, lane)) {
        ret->node = find_idle_cpus(sched, lane);
        ret->wait = ret->node ? WAIT_TURN : WAIT_OUTSIDE;
    }
}
