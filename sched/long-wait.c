/* Tasks that others could keep out for ever.
 *
 * If those are its teammates', such a task gets a turn: once it has waited for the least turn, and
 * its user has had less than their part lately, their tasks wait for it instead. If they are
 * another queue's and guaranteed, nothing can be done for it, and it stops keeping others out by
 * its reservation.
 */
#include "sched/internal.h"

#define PATIENCE_GROWTH 4
/* Keeps it from overflowing. */
#define LONGEST_PATIENCE (USEC_PER_SEC * 86400 * 365)

/* One of the resources of which the user has a part and holds nothing, or SCHED_NO_RESOURCE. */
static int shut_out_of(const struct queue_user *queue_user, resource_mask_t resources) {
    MASK_FOREACH (r, resources)
        if (queue_user->held.amount[r] == 0 && part_amount(queue_user, r) < PLENTY)
            return (int)r;
    return SCHED_NO_RESOURCE;
}

/* Once the borrowed tasks have ended, and the teammates' if the user can have a turn. */
static bool could_get_in(const struct sched_node *node, const struct queue_user *queue_user,
                         struct demand demand) {
    struct resources free = node->free.total;
    struct resources of_teammates = {0};
    RUNS_FOREACH (run, node) {
        if (run->state != RUN_RUNNING || run->is_stuck)
            continue;
        if (run->is_borrowed)
            demand_add(&free, run_booking(run), 1);
        else if (run->queue == queue_user->queue && run->queue_user != queue_user)
            demand_add(&of_teammates, run_booking(run), 1);
    }
    if (shut_out_of(queue_user, demand_exceeds(demand, &free)) != SCHED_NO_RESOURCE)
        demand_add(&free, demand_of(&of_teammates), 1);
    return !demand_exceeds(demand, &free);
}

static bool has_waited(const struct sched *sched, const struct queue *leaf, usec_t since) {
    return sched->now - since >= leaf->settings.least_turn;
}

static bool is_due(const struct sched *sched, const struct queue_user *queue_user, int resource,
                   usec_t since) {
    const size_t r = (size_t)resource;
    return has_waited(sched, queue_user->queue, since) &&
           recent_amount(sched, record_average(sched, queue_user->record, r), r) <
               (double)part_amount(queue_user, r);
}

static bool review_run(struct sched *sched, struct sched_run *run, bool *is_short) {
    const int resource = shut_out_of(run->queue_user, RESOURCE_BIT(RESOURCE_CPUS));
    const bool may_have_turn =
        resource != SCHED_NO_RESOURCE && node_takes_work(run->node) && thaw_is_wanted(run);
    *is_short |= may_have_turn && run->queue->account[resource].tally[TALLY_USED] > 0;
    const bool has_turn =
        may_have_turn &&
        (run->has_turn || is_due(sched, run->queue_user, resource, run->suspended_at)) &&
        could_get_in(run->node, run->queue_user, run_missing(run));
    if (has_turn == run->has_turn)
        return false;
    run->has_turn = has_turn;
    node_gain(sched, run->node);
    return true;
}

/* New guaranteed tasks have come since it reserved, so there may be no end to them. */
static bool is_overtaken(const struct reservation *reservation) {
    RUNS_FOREACH (run, reservation->node)
        if (!run->is_borrowed && run->started > reservation->since)
            return true;
    return false;
}

/* Waiting for a few long tasks is worth idle resources, unless someone is left with nothing. */
static bool costs_others(const struct sched *sched, const struct reservation *reservation) {
    const bool may_be_endless = is_overtaken(reservation);
    for (size_t i = 0; i < sched->n_queues; i++)
        SORTED_ARRAY_FOREACH_ALL (const struct queue_user, other, &sched->queues[i]->waiting_users)
            if (other == reservation->lane->queue_user
                    ? may_be_endless && other->lanes.count > 1
                    : may_be_endless || other->held.amount[RESOURCE_CPUS] == 0)
                return true;
    return false;
}

/* One that loses its turn waits anew for the next. */
static void set_turn(const struct sched *sched, struct reservation *reservation, bool has_turn) {
    reservation->has_turn = has_turn;
    reservation->firm |= has_turn && reservation->node;
    if (!has_turn)
        reservation->lane->waiting_since = sched->now;
}

/* A task that fits the guarantee comes to be entitled, so other queues cannot keep it out. */
static bool review_reservation(struct sched *sched, struct queue *leaf, bool *is_short) {
    struct reservation *reservation = &leaf->reservation;
    struct lane *lane = reservation->lane;
    if (!reservation->node ||
        (lane_fits_guarantee(lane) && !reservation->has_turn && leaf->waiting_users.count < 2))
        return false;
    *is_short = true;
    const bool has_way = lane_fits_guarantee(lane) ||
                         could_get_in(reservation->node, lane->queue_user, lane->shape->demand);
    if (has_way)
        reservation->last_had_way = sched->now;
    if (has_waited(sched, leaf, reservation->last_had_way) && costs_others(sched, reservation)) {
        lane->is_kept_out = leaf->may_have_kept_out = true;
        reservation_close(sched, leaf);
        return true;
    }
    const int resource = shut_out_of(lane->queue_user, reservation->resources);
    /* Getting the turn may have the reservation made anew, which must not give it again at once. */
    const bool has_turn =
        has_way && resource != SCHED_NO_RESOURCE &&
        (reservation->has_turn || (reservation->since < sched->now &&
                                   is_due(sched, lane->queue_user, resource, lane->waiting_since)));
    if (has_turn == reservation->has_turn)
        return false;
    set_turn(sched, reservation, has_turn);
    return true;
}

static bool could_get_in_anywhere(const struct sched *sched, const struct lane *lane) {
    const struct node_span nodes = nodes_allowed(sched, &lane->shape->key.node);
    for (size_t i = 0; i < nodes.count; i++)
        if (shape_suits(lane->shape, nodes.at[i]) &&
            could_get_in(nodes.at[i], lane->queue_user, lane->shape->demand))
            return true;
    return !shape_suitable_node(sched, lane->shape) || lane_fits_guarantee(lane);
}

static bool review_kept_out(const struct sched *sched, struct queue *leaf, bool *is_short) {
    bool has_changed = false;
    leaf->may_have_kept_out = false;
    LIST_FOREACH (struct queue_user, queue_user, &leaf->all_users, queue_link)
        SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
            if (lane->is_kept_out && could_get_in_anywhere(sched, lane)) {
                lane->is_kept_out = false;
                has_changed = true;
            }
            leaf->may_have_kept_out |= lane->is_kept_out;
        }
    *is_short |= leaf->may_have_kept_out;
    return has_changed;
}

/* The next task of a user who has nothing. */
static struct lane *shut_out_lane(struct sched *sched, const struct queue_user *queue_user) {
    if (shut_out_of(queue_user, RESOURCE_BIT(RESOURCE_CPUS)) == SCHED_NO_RESOURCE ||
        queue_user->n_suspended > 0)
        return NULL;
    SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
        struct verdict verdict;
        lane_check_limits(sched, lane, &verdict);
        if (!lane->is_kept_out && (verdict.wait == WAIT_TURN || verdict.wait == WAIT_RESERVATION))
            return lane;
    }
    return NULL;
}

/* A queue has one reservation, which earlier jobs could keep for ever. So a task that is due for a
 * turn takes it over. Of several, it is the one that has waited longest. */
static bool review_shut_out(struct sched *sched, struct queue *leaf, bool *is_short) {
    struct reservation *reservation = &leaf->reservation;
    struct lane *first = NULL;
    SORTED_ARRAY_FOREACH_ALL (const struct queue_user, queue_user, &leaf->waiting_users) {
        struct lane *lane = shut_out_lane(sched, queue_user);
        if (!lane)
            continue;
        *is_short = true;
        lane->waiting_since = MIN(lane->waiting_since, sched->now);
        const int straddled = part_straddled(queue_user, lane->shape->demand);
        const int resource = straddled == SCHED_NO_RESOURCE ? RESOURCE_CPUS : straddled;
        if ((!first || lane->waiting_since < first->waiting_since) &&
            is_due(sched, queue_user, resource, lane->waiting_since) &&
            (lane_fits_guarantee(lane) || could_get_in_anywhere(sched, lane)))
            first = lane;
    }
    if (!first || !reservation->node || first == reservation->lane || reservation->has_turn ||
        reservation->since == sched->now ||
        lane_head(first)->rank < lane_head(reservation->lane)->rank)
        return false;
    reservation_close(sched, leaf);
    reservation_open(sched, first);
    leaf->overtake_limit.lane = NULL;
    set_turn(sched, reservation, true);
    return true;
}

/* A suspended run does not count, since it needs the idle CPUs to end. */
static bool is_kept_out_by_older(const struct reservation *reservation) {
    struct resources left = reservation->node->capacity;
    RUNS_FOREACH (run, reservation->node)
        if (run->started < reservation->stalled_by && !run_is_suspended(run))
            demand_add(&left, run_booking(run), -1);
    return demand_exceeds(reservation->lane->shape->demand, &left);
}

usec_t long_wait_patience(const struct lane *lane) {
    return lane->patience ?: lane->queue_user->queue->settings.least_turn;
}

/* Nobody knows how long a task will run. So the wait for those that were let in is longer each
 * time, and in the end outlasts them. */
static void review_stall(const struct sched *sched, struct reservation *reservation) {
    if (!reservation->is_stalled && sched->now >= reservation->patient_until) {
        reservation->stalled_by = sched->now;
        reservation->lane->patience =
            PATIENCE_GROWTH * MIN(long_wait_patience(reservation->lane) + 1, LONGEST_PATIENCE);
        reservation->is_stalled = true;
    }
    if (reservation->is_stalled) {
        reservation->patient_until = usec_add(sched->now, long_wait_patience(reservation->lane));
        reservation->is_stalled = is_kept_out_by_older(reservation);
    }
}

bool long_wait_holds_back(const struct claim *claim, const struct sched_node *node) {
    const struct reservation *reservation = &claim->queue_user->queue->reservation;
    return reservation->node == node && reservation->has_turn && !reservation->is_stalled &&
           reservation->lane->queue_user != claim->queue_user && !claim->run &&
           (reservation->resources & claim->demand.mask);
}

bool long_wait_review(struct sched *sched, struct queue *leaf, bool *is_short) {
    bool has_changed = leaf->may_have_kept_out && review_kept_out(sched, leaf, is_short);
    has_changed |= review_reservation(sched, leaf, is_short);
    if (leaf->is_coarse && leaf->waiting_users.count > 1)
        has_changed |= review_shut_out(sched, leaf, is_short);
    if (leaf->reservation.node && leaf->waiting_users.count > 1) {
        review_stall(sched, &leaf->reservation);
        *is_short = true;
    }
    LIST_FOREACH (struct sched_run, run, &leaf->suspended, queue_link)
        has_changed |= review_run(sched, run, is_short);
    if (has_changed)
        queue_touch(sched, leaf);
    return has_changed;
}
