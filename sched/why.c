/* Explains why a task waits, with the figures and names for the user. */
#include "sched/internal.h"

const char *const sched_wait_names[WAIT_REASON_COUNT] = {
    [WAIT_NONE] = "none",
    [WAIT_TURN] = "turn",
    [WAIT_THROTTLE] = "throttle",
    [WAIT_NO_NODE] = "no-node",
    [WAIT_USER_MAX] = "user-max",
    [WAIT_ALLOTMENT] = "allotment",
    [WAIT_GUARANTEE] = "guarantee",
    [WAIT_CEILING] = "ceiling",
    [WAIT_RESOURCES] = "resources",
    [WAIT_FRAGMENTED] = "fragmented",
    [WAIT_RESERVATION] = "reservation",
    [WAIT_PRESSURE] = "pressure",
    [WAIT_OUTSIDE] = "outside-use",
    [WAIT_SUSPENDED_AHEAD] = "suspended-ahead",
    [WAIT_MAINTENANCE] = "maintenance",
};

static void set_resource(struct sched_why *why, struct demand demand, resource_mask_t resources) {
    if (!resources)
        return;
    why->resource = first_resource(resources);
    why->needed = demand.amount[why->resource];
}

static void rank_holder(struct sched_why *why, const struct sched_holder *holder) {
    size_t i = why->n_holders;
    if (holder->amount == 0)
        return;
    for (; i > 0 && why->holders[i - 1].amount < holder->amount; i--)
        if (i < SCHED_HOLDERS_MAX)
            why->holders[i] = why->holders[i - 1];
    if (i < SCHED_HOLDERS_MAX)
        why->holders[i] = *holder;
    why->n_holders = MIN(why->n_holders + 1, SCHED_HOLDERS_MAX);
}

static int64_t amount_held(const struct sched_run *run, int resource) {
    const struct demand booking = run_booking(run);
    return booking.mask & RESOURCE_BIT(resource) ? booking.amount[resource] : 0;
}

/* `node` is NULL for all nodes. */
static int64_t held_on(const struct sched_run *run, const struct sched_node *node, int resource) {
    return !node || run->node == node ? amount_held(run, resource) : 0;
}

static void add_holder(struct sched_why *why, const struct queue_user *queue_user,
                       const struct sched_node *node) {
    struct sched_holder holder = {.queue = queue_user->queue->path, .user = queue_user->user->name};
    SORTED_ARRAY_FOREACH_ALL (const struct sched_run, run, &queue_user->borrowed)
        holder.borrowed += held_on(run, node, why->resource);
    holder.amount = holder.borrowed;
    LIST_FOREACH (struct sched_run, run, &queue_user->guaranteed, link)
        holder.amount += held_on(run, node, why->resource);
    rank_holder(why, &holder);
}

/* `subtree` is NULL for all holders, those of no queue too. */
static void add_outside_holders(const struct sched_node *node, const struct queue *subtree,
                                struct sched_why *why) {
    const struct node_outside *outside = &node->outside;
    if (why->resource == SCHED_NO_RESOURCE || !(outside->booked_mask & RESOURCE_BIT(why->resource)))
        return;
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        const struct queue *leaf = outside->plans[i].charge->leaf;
        if (!subtree || queue_is_within(leaf, subtree))
            rank_holder(why, &(struct sched_holder){
                                 .queue = leaf ? leaf->path : NULL,
                                 .user = outside->use.holders[i].name,
                                 .amount = outside_amount(&outside->use.holders[i], why->resource),
                                 .is_outside = true});
    }
}

static void add_holders_on_node(struct sched *sched, const struct sched_node *node,
                                struct sched_why *why) {
    const uint64_t stamp = ++sched->serial;
    RUNS_FOREACH (run, node) {
        if (run->is_stuck)
            why->stuck += amount_held(run, why->resource);
        if (run->queue_user->stamp != stamp)
            add_holder(why, run->queue_user, node);
        run->queue_user->stamp = stamp;
    }
    LIST_FOREACH (struct leftover, leftover, &node->leftovers, link)
        why->leftover_bytes += leftover->bytes;
    if (why->outside > 0)
        add_outside_holders(node, NULL, why);
}

static void add_holders_in_subtree(const struct sched *sched, const struct queue *subtree,
                                   struct sched_why *why) {
    for (size_t i = 0; i < sched->n_queues; i++)
        if (queue_is_within(sched->queues[i], subtree))
            LIST_FOREACH (struct queue_user, queue_user, &sched->queues[i]->all_users, queue_link)
                add_holder(why, queue_user, NULL);
    const size_t r = (size_t)why->resource;
    why->outside = subtree->account[r].tally[TALLY_OUTSIDE] - queue_yielding(subtree, r);
    for (size_t i = 0; why->outside > 0 && i < sched->n_nodes; i++)
        if (node_is_active(sched->nodes[i]))
            add_outside_holders(sched->nodes[i], subtree, why);
}

static void describe_node(struct sched *sched, const struct sched_node *node,
                          const struct resources *held, struct sched_why *why) {
    why->node = node->name;
    if (why->reason == WAIT_RESERVATION)
        why->ahead_job = lane_head(node->reservation->lane)->job->id;
    if (why->reason == WAIT_SUSPENDED_AHEAD)
        why->ahead_job = thaw_next_on(node)->job->id;
    if (why->resource == SCHED_NO_RESOURCE)
        return;
    why->free = node->free.total.amount[why->resource] - held->amount[why->resource];
    if (why->resource != RESOURCE_CPUS || why->reason == WAIT_OUTSIDE)
        why->outside = node->outside.booked.amount[why->resource];
    if (why->resource == RESOURCE_CPUS)
        why->free -= why->outside;
    if (why->reason == WAIT_RESOURCES && why->outside > 0 &&
        why->needed <= why->free + why->outside)
        why->reason = WAIT_OUTSIDE;
    add_holders_on_node(sched, node, why);
}

static void explain_no_node(const struct sched *sched, const struct shape *shape,
                            struct sched_why *why) {
    const struct demand demand = shape->demand;
    const struct node_span nodes = nodes_allowed(sched, &shape->key.node);
    const struct sched_node *closing = closing_in_the_way(sched, shape);
    if (closing) {
        why->reason = WAIT_MAINTENANCE;
        why->node = closing->name;
        return;
    }
    struct resources largest = {0};
    for (size_t i = 0; i < nodes.count; i++)
        MASK_FOREACH (r, node_takes_work(nodes.at[i]) ? demand.mask : 0)
            largest.amount[r] = MAX(largest.amount[r], nodes.at[i]->capacity.amount[r]);
    why->node = shape->key.node ? shape->key.node->name : NULL;
    set_resource(why, demand, demand_exceeds(demand, &largest));
    if (why->resource != SCHED_NO_RESOURCE)
        why->free = largest.amount[why->resource];
}

static void explain_limit(const struct sched *sched, const struct queue_user *queue_user,
                          const struct verdict *verdict, struct sched_why *why) {
    const size_t r = (size_t)why->resource;
    why->queue = verdict->queue->path;
    if (verdict->wait == WAIT_USER_MAX) {
        why->free = queue_user->cap.amount[r] - queue_user->held.amount[r];
        add_holder(why, queue_user, NULL);
    } else if (verdict->wait == WAIT_ALLOTMENT) {
        why->free = queue_user->user->allotment.amount[r] - queue_user->user->pinned.amount[r];
    } else if (verdict->wait == WAIT_RESERVATION) {
        why->ahead_job = lane_head(verdict->ahead)->job->id;
        why->free = queue_unused_guarantee(verdict->queue, r);
    } else {
        why->free = verdict->wait == WAIT_CEILING ? queue_headroom(verdict->queue, r)
                                                  : queue_left_for_pinned(verdict->queue, r);
        add_holders_in_subtree(sched, verdict->queue, why);
    }
}

static void explain_lane(struct sched *sched, const struct lane *lane, struct sched_why *why) {
    const struct reservation *reservation = &lane->queue_user->queue->reservation;
    const struct demand demand = lane->shape->demand;
    struct verdict verdict;
    lane_check_limits(sched, lane, &verdict);
    why->reason = verdict.wait;
    why->has_reservation = reservation->lane == lane && reservation->node;
    if (verdict.wait == WAIT_NO_NODE) {
        explain_no_node(sched, lane->shape, why);
    } else if (verdict.wait == WAIT_OUTSIDE) {
        const struct sched_node *node = shape_suitable_node(sched, lane->shape);
        set_resource(why, demand, outside_bars(node, demand));
        describe_node(sched, node, &node->claimed, why);
    } else if (verdict.wait != WAIT_TURN) {
        set_resource(why, demand, verdict.resources);
        explain_limit(sched, lane->queue_user, &verdict, why);
    } else {
        struct sched_node *node =
            why->has_reservation ? reservation->node : shape_suitable_node(sched, lane->shape);
        why->reason = node_obstacle(sched, node, lane->shape, &verdict.resources);
        if (why->reason == WAIT_TURN && !verdict.is_entitled &&
            outside_keeps_cpus(sched, node, lane)) {
            why->reason = WAIT_OUTSIDE;
            verdict.resources = RESOURCE_BIT(RESOURCE_CPUS);
        }
        set_resource(why, demand, verdict.resources);
        describe_node(sched, node, &node->claimed, why);
    }
}

static struct resources held_ahead_of(const struct sched_node *node, const struct claim *own) {
    struct resources held = {0};
    TREE_FOREACH (struct claim, claim, &node->claims, node_link) {
        if (claim == own)
            break;
        demand_add(&held, claim->demand, own ? !claim->is_hopeless : !claim->is_blocked);
    }
    return held;
}

/* `claim` is the task's own, or NULL. */
static void explain_shortage(struct sched *sched, const struct queue *leaf, struct demand demand,
                             const struct sched_node *node, const struct claim *claim,
                             struct sched_why *why) {
    const struct resources others = held_ahead_of(node, claim);
    const resource_mask_t missing = demand_exceeds_rest(demand, &node->free.total, &others);
    const resource_mask_t lacking =
        missing ? missing : free_resources_lack(&node->free, demand, &NO_RESOURCES);
    why->reason = lacking && !missing ? WAIT_FRAGMENTED : WAIT_RESOURCES;
    const resource_mask_t outside =
        claim && claim->is_blocked
            ? lacking & node->outside.booked_mask & ~RESOURCE_BIT(RESOURCE_CPUS)
            : 0;
    if (outside)
        why->reason = WAIT_OUTSIDE;
    set_resource(why, demand, outside ? outside : lacking);
    describe_node(sched, node, &others, why);
    if (lacking)
        return;
    why->reason = WAIT_TURN;
    ANCESTRY_FOREACH (queue, leaf)
        MASK_FOREACH (r, queue->has_ceiling ? demand.mask : 0) {
            const int64_t headroom = queue_headroom(queue, r) + (claim ? demand.amount[r] : 0);
            if (headroom >= demand.amount[r])
                continue;
            why->reason = WAIT_CEILING;
            why->queue = queue->path;
            set_resource(why, demand, RESOURCE_BIT(r));
            why->free = headroom;
            add_holders_in_subtree(sched, queue, why);
            return;
        }
}

static void explain_claim(struct sched *sched, const struct claim *claim, struct sched_why *why) {
    why->reason = WAIT_TURN;
    why->claim_ground = claim->ground;
    why->claim_due = claim->deadline;
    why->claim_has_no_plan = claim->is_hopeless;
    if (claim->node)
        explain_shortage(sched, claim->queue_user->queue, claim->demand, claim->node, claim, why);
}

static void explain_suspended(struct sched *sched, const struct sched_job *job,
                              struct sched_why *why) {
    LIST_FOREACH (struct sched_run, run, &job->queue_user->queue->suspended, queue_link) {
        if (run->job != job)
            continue;
        why->task = run->task;
        why->suspended = true;
        if (run->thaw_claim)
            explain_claim(sched, run->thaw_claim, why);
        else
            explain_shortage(sched, run->queue, run_missing(run), run->node, NULL, why);
        return;
    }
}

void sched_why(struct sched *sched, const struct sched_job *job, struct sched_why *ret) {
    bounds_refresh(sched);
    *ret = (struct sched_why){.resource = SCHED_NO_RESOURCE,
                              .queue = job->queue_user->queue->path,
                              .claim_due = USEC_NEVER};
    const struct range *first = range_from(job, 0);
    if (first)
        ret->task = first->first;

    if (!first) {
        explain_suspended(sched, job, ret);
    } else if (first->is_claimed) {
        explain_claim(sched, claim_find(sched, job, first->first), ret);
    } else if (job->is_throttled) {
        ret->reason = WAIT_THROTTLE;
        ret->needed = job->at_once;
    } else {
        explain_lane(sched, first->lane, ret);
        ret->has_reservation = ret->has_reservation && lane_head(first->lane) == first;
    }
    ret->free = MAX(ret->free, 0);
}
