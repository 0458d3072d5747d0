/* Reservations: each queue has at most one, and so has each node. Queues that find every node
 * taken get the next free one in the order in which they asked. */
#include "sched/internal.h"
#include "sched/raise.h"

enum {
    /* Nodes compared for a reservation. Looking at all would cost more than the choice gains. */
    NODES_SAMPLED = 3
};

static struct queue *queue_of(struct reservation *reservation) {
    return CONTAINER_OF(reservation, struct queue, reservation);
}

bool reservation_suits(const struct shape *shape, const struct sched_node *node) {
    return shape_suits(shape, node) && !outside_bars(node, shape->demand);
}

void reservation_widen(struct sched *sched, struct sched_node *node) {
    struct reservation *reservation = node->reservation;
    node->knows_reserved_start = false;
    /* The node may now keep its resources for another suspended run, or for none. */
    if (!list_is_empty(&node->suspended))
        node_gain(sched, node);
    if (!reservation)
        return;
    const resource_mask_t lacking =
        free_resources_lack(&node->free, reservation->lane->shape->demand, &node->claimed);
    if (lacking && !reservation->resources)
        list_append(&sched->new_reservations, &reservation->link);
    reservation->resources |= lacking;
    /* The reserving task's expected start may have moved, so other tasks may now end before it. */
    if (reservation->firm)
        node_gain(sched, node);
}

static void take_node(struct sched *sched, struct reservation *reservation,
                      struct sched_node *node) {
    assert(!reservation->node && !node->reservation);
    reservation->node = node;
    reservation->since = reservation->last_had_way = sched->now;
    reservation->patient_until = usec_add(sched->now, long_wait_patience(reservation->lane));
    reservation->lane->waiting_since = MIN(reservation->lane->waiting_since, sched->now);
    node->reservation = reservation;
    list_remove(&reservation->link);
    reservation_widen(sched, node);
    if (queue_of(reservation)->is_coarse)
        review_soon(sched, queue_of(reservation));
}

/* The largest part of the request that is missing. */
static double shortfall(const struct sched_node *node, struct demand demand) {
    double worst = node->bars_borrowers;
    MASK_FOREACH (r, demand.mask) {
        const int64_t free = node->free.total.amount[r] - node->claimed.amount[r];
        const double part = (double)(demand.amount[r] - free) / (double)demand.amount[r];
        worst = MAX(worst, part);
    }
    return worst;
}

static struct sched_node *choose_node(const struct sched *sched, struct shape *shape) {
    struct sched_node *best = NULL;
    size_t n_sampled = 0;
    for (size_t i = 0; i < shape_node_count(sched, shape) && n_sampled < NODES_SAMPLED; i++) {
        struct sched_node *node = shape_next_node(sched, shape);
        if (node->reservation || !reservation_suits(shape, node))
            continue;
        n_sampled++;
        if (!best || shortfall(node, shape->demand) < shortfall(best, shape->demand))
            best = node;
    }
    return best;
}

void reservation_open(struct sched *sched, struct lane *lane) {
    struct reservation *reservation = &lane->queue_user->queue->reservation;
    assert(!reservation->lane);
    reservation->lane = lane;
    lane->queue_user->queue->limits_may_stop = true;
    struct sched_node *node = choose_node(sched, lane->shape);
    if (node)
        take_node(sched, reservation, node);
    else
        list_append(&sched->nodeless_reservations, &reservation->link);
}

static void pass_on(struct sched *sched, struct sched_node *node) {
    LIST_FOREACH (struct reservation, next, &sched->nodeless_reservations, link)
        if (reservation_suits(next->lane->shape, node)) {
            take_node(sched, next, node);
            /* Its limits may have changed while it waited. */
            queue_touch(sched, queue_of(next));
            return;
        }
}

void reservation_close(struct sched *sched, struct queue *leaf) {
    struct reservation *reservation = &leaf->reservation;
    struct sched_node *node = reservation->node;
    const bool has_turned_away = reservation->firm;
    list_remove(&reservation->link);
    reservation->lane = NULL;
    reservation->node = NULL;
    reservation->resources = 0;
    reservation->firm = reservation->has_turn = reservation->is_stalled = false;
    queue_touch(sched, leaf);
    if (!node)
        return;
    node->reservation = NULL;
    pass_on(sched, node);
    if (has_turned_away)
        node_gain(sched, node);
}

void reservation_forget(struct sched *sched, struct lane *lane) {
    struct queue *leaf = lane->queue_user->queue;
    lane->waiting_since = USEC_NEVER;
    lane->patience = 0;
    if (leaf->overtake_limit.lane == lane) {
        leaf->overtake_limit.lane = NULL;
        queue_touch(sched, leaf);
    }
    if (leaf->reservation.lane == lane)
        reservation_close(sched, leaf);
}

static bool limits_stop(const struct sched *sched, const struct lane *lane) {
    struct verdict verdict;
    lane_check_limits(sched, lane, &verdict);
    return verdict.wait != WAIT_TURN && !verdict.is_entitled;
}

static void review_limits(struct sched *sched, struct queue *leaf) {
    if (leaf->overtake_limit.lane && !lane_may_limit_overtaking(sched, leaf->overtake_limit.lane))
        leaf->overtake_limit.lane = NULL;
    if (leaf->reservation.lane && limits_stop(sched, leaf->reservation.lane))
        reservation_close(sched, leaf);

    const struct lane *overtaken = leaf->overtake_limit.lane;
    const struct lane *reserving = leaf->reservation.lane;
    leaf->limits_may_stop =
        (overtaken && lane_has_limits(overtaken)) ||
        (reserving && (lane_has_limits(reserving) || (overtaken && overtaken != reserving)));
}

static bool accepts_for_limit(struct sched *sched, const struct lane *lane, void *userdata UNUSED) {
    return lane_may_limit_overtaking(sched, lane);
}

/* Without this, teammates would take turns task by task, however long their tasks are. */
static void review_turn(struct sched *sched, struct queue *leaf) {
    if (leaf->overtake_limit.lane &&
        next_task_passes_from(sched, leaf->overtake_limit.lane, accepts_for_limit))
        leaf->overtake_limit.lane = NULL;
    /* One that has its turn stays. So does one whose overtake limit would stop its successor. */
    if (leaf->reservation.lane && !leaf->reservation.has_turn &&
        leaf->reservation.lane != leaf->overtake_limit.lane &&
        next_task_passes_from(sched, leaf->reservation.lane, place_accepts))
        reservation_close(sched, leaf);
}

void reservation_review(struct sched *sched, struct queue *leaf) {
    if (leaf->is_coarse && leaf->waiting_users.count > 1)
        review_turn(sched, leaf);
    if (leaf->limits_may_stop)
        review_limits(sched, leaf);
    if (leaf->reservation.firm)
        node_notice(sched, leaf->reservation.node);
}

/* Makes the reservation firm if its task was overtaken in a resource of which its queue or user has
 * too little. Queues and users are ordered by their dominant resource, so that could otherwise go
 * on for ever. If it is not firm even so, it must not keep the node from those who wait for one. */
void reservation_note_overtaking(struct sched *sched, struct sched_node *node,
                                 const struct sched_run *run) {
    const struct queue_user *overtaker = run->queue_user;
    struct reservation *reservation = node->reservation;
    if (!reservation || !(reservation->resources & run->shape->demand.mask))
        return;
    const struct queue_user *queue_user = reservation->lane->queue_user;
    const struct demand reserved =
        demand_only(reservation->lane->shape->demand, reservation->resources);
    const int resource = first_resource(reservation->resources);
    if (overtaker->queue != queue_user->queue)
        reservation->firm |= !queue_lacks(queue_user->queue, queue_unused_guarantee, reserved);
    else if (overtaker != queue_user)
        reservation->firm |=
            queue_user->held.amount[resource] == 0 && overtaker->held.amount[resource] > 0;
    /* One that has only now got the node had no chance against this task. */
    if (!reservation->firm && run->is_borrowed && reservation->since < sched->now &&
        !list_is_empty(&sched->nodeless_reservations))
        reservation_close(sched, queue_user->queue);
}

static usec_t end_with_limit(const struct sched_run *run, usec_t time_limit) {
    if (run->is_stuck || run_is_suspended(run))
        return USEC_NEVER;
    const usec_t limit = usec_add(run->started + run->suspended_for, time_limit);
    return MIN(limit, run->stops_at);
}

static usec_t run_ends_by(const struct sched_run *run) {
    return end_with_limit(run, run->time_limit);
}

static int compare_ends(const void *a, const void *b) {
    const usec_t first = run_ends_by(*(struct sched_run *const *)a);
    const usec_t second = run_ends_by(*(struct sched_run *const *)b);
    return COMPARE(first, second);
}

/* When time limits will have freed enough for the reserving task. USEC_NEVER if that takes the end
 * of a task with no time limit. */
static usec_t estimate_start(const struct sched *sched, const struct sched_node *node) {
    struct sched_run **runs = sched->scratch.runs;
    size_t count = 0;
    RUNS_FOREACH (run, node)
        if (run_ends_by(run) != USEC_NEVER)
            runs[count++] = run;
    if (count > 1)
        qsort(runs, count, sizeof(struct sched_run *), compare_ends);
    struct resources free = node->free.total;
    for (size_t i = 0; i < count; i++) {
        demand_add(&free, run_booking(runs[i]), 1);
        if (!demand_exceeds_rest(node->reservation->lane->shape->demand, &free, &node->claimed))
            return run_ends_by(runs[i]);
    }
    return USEC_NEVER;
}

static usec_t reserved_start(const struct sched *sched, struct sched_node *node) {
    if (!node->knows_reserved_start)
        node->reserved_start = estimate_start(sched, node);
    node->knows_reserved_start = true;
    return node->reserved_start;
}

static bool ends_in_time(const struct sched *sched, struct sched_node *node,
                         const struct shape *shape) {
    if (shape->key.time_limit == USEC_NEVER)
        return false;
    const usec_t start = reserved_start(sched, node);
    return start != USEC_NEVER && usec_add(sched->now, shape->key.time_limit) <= start;
}

job_id_t sched_run_reserving_job(const struct sched_run *run) {
    const struct reservation *reservation = run->node->reservation;
    const struct sched_job *job = reservation ? lane_head(reservation->lane)->job : NULL;
    return job && job != run->job ? job->id : 0;
}

job_id_t sched_run_would_delay(struct sched *sched, const struct sched_run *run, usec_t time_limit,
                               int64_t memory_bytes) {
    struct sched_node *node = run->node;
    const struct reservation *reservation = node->reservation;
    const job_id_t reserving = sched_run_reserving_job(run);
    if (reserving == 0)
        return 0;
    const int64_t more_bytes = memory_bytes - run_memory(run);
    const usec_t start = reserved_start(sched, node);
    if (start == USEC_NEVER)
        return more_bytes > 0 && reservation->resources & RESOURCE_BIT(RESOURCE_MEMORY) ? reserving
                                                                                        : 0;
    if (end_with_limit(run, time_limit) <= start)
        return 0;
    struct resources free = node->free.total;
    free.amount[RESOURCE_MEMORY] -= more_bytes;
    RUNS_FOREACH (other, node)
        if (other != run && run_ends_by(other) <= start)
            demand_add(&free, run_booking(other), 1);
    return demand_exceeds_rest(reservation->lane->shape->demand, &free, &node->claimed) ? reserving
                                                                                        : 0;
}

/* The reserved start moves only if the run's end passes it. Finding it anew for each task of an
 * array would sort the node's runs as many times. */
void sched_run_set_time_limit(struct sched *sched, struct sched_run *run, usec_t time_limit) {
    struct sched_node *node = run->node;
    const bool keeps_start =
        node->knows_reserved_start && (run_ends_by(run) > node->reserved_start ||
                                       end_with_limit(run, time_limit) <= node->reserved_start);
    run->time_limit = time_limit;
    reservation_widen(sched, node);
    node->knows_reserved_start = keeps_start;
}

resource_mask_t reservation_denies(struct sched *sched, struct sched_node *node,
                                   const struct shape *shape) {
    const struct reservation *reservation = node->reservation;
    const struct demand reserved = reservation->lane->shape->demand;
    const resource_mask_t lacking = free_resources_lack(&node->free, reserved, &node->claimed);
    if (!lacking && !reservation->firm)
        return 0;
    resource_mask_t denied = lacking & shape->demand.mask;
    MASK_FOREACH (r, reservation->resources & shape->demand.mask)
        if (shape->demand.amount[r] + reserved.amount[r] >
            node->free.total.amount[r] - node->claimed.amount[r])
            denied |= RESOURCE_BIT(r);
    return denied && lacking && ends_in_time(sched, node, shape) ? 0 : denied;
}

void reservation_contest(struct sched *sched, struct sched_node *node, const struct shape *shape) {
    if (node->reservation->firm)
        return;
    node->reservation->firm = true;
    node->reservation->firm = reservation_denies(sched, node, shape);
    if (node->reservation->firm)
        node_notice(sched, node);
}

int reservation_announce(struct sched *sched, struct sched_action *action) {
    assert(!list_is_empty(&sched->new_reservations));
    struct reservation *reservation =
        CONTAINER_OF(list_pop(&sched->new_reservations), struct reservation, link);
    const struct range *head = lane_head(reservation->lane);
    const struct demand reserved =
        demand_only(reservation->lane->shape->demand, reservation->resources);
    operations_note(sched, &(struct operation){OPERATION_RESERVATION, head->job, head->first,
                                               queue_of(reservation), reservation->node, reserved});
    (void)action_for_task(head->job, head->first, SCHED_RESERVE, action);
    action->node = reservation->node;
    action->resources = demand_resources(reserved);
    return STEP_ACTED;
}
