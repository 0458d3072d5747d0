/* Opening, moving and closing claims. A claim counts against its queue from the moment it opens,
 * and holds resources on the node that claim-node.c chooses for it. */
#include "sched/internal.h"

/* Even a deadline of zero leaves this long for the kill before it counts as missed. */
#define SHORTEST_DEADLINE USEC_PER_SEC

const char *const claim_ground_names[GROUND_COUNT] = {
    [GROUND_GUARANTEE] = "guarantee",   [GROUND_PART] = "part",
    [GROUND_USER_TURN] = "user-turn",   [GROUND_UNIT] = "unit",
    [GROUND_QUEUE_TURN] = "queue-turn",
};

/* Orders by `late_after` first. Otherwise a new claim with a deadline of zero would take the
 * resources of one that is nearly due, for which no other victim could be gone in time. */
bool claim_before(const struct claim *a, const struct claim *b) {
    if (a->urgency.late_after != b->urgency.late_after)
        return a->urgency.late_after < b->urgency.late_after;
    if (a->urgency.due != b->urgency.due)
        return a->urgency.due < b->urgency.due;
    return a->urgency.serial < b->urgency.serial;
}

static bool before_on_node(const struct tree_link *a, const struct tree_link *b) {
    return claim_before(CONTAINER_OF(a, struct claim, node_link),
                        CONTAINER_OF(b, struct claim, node_link));
}

static bool before_in_queue(const struct tree_link *a, const struct tree_link *b) {
    return claim_before(CONTAINER_OF(a, struct claim, queue_link),
                        CONTAINER_OF(b, struct claim, queue_link));
}

static bool before_in_shape(const struct tree_link *a, const struct tree_link *b) {
    return claim_before(CONTAINER_OF(a, struct claim, shape_link),
                        CONTAINER_OF(b, struct claim, shape_link));
}

static uint64_t hash_task(const struct sched_job *job, uint32_t task) {
    return hash_u64(hash_u64((uint64_t)job->id) + task);
}

struct claim *claim_find(const struct sched *sched, const struct sched_job *job, uint32_t task) {
    HASH_FOREACH_MATCH (struct claim, claim, &sched->claims, task_link, hash_task(job, task))
        if (claim->job == job && claim->task == task)
            return claim;
    return NULL;
}

const struct queue *claim_exceeded_ceiling(const struct claim *claim) {
    ANCESTRY_FOREACH (queue, claim->queue_user->queue)
        MASK_FOREACH (r, queue->has_ceiling ? claim->demand.mask : 0)
            if (queue_headroom(queue, r) < 0)
                return queue;
    return NULL;
}

void claim_set_promised(struct claim *claim, bool promised) {
    if (promised != claim->is_promised)
        queue_tally(claim->queue_user->queue, TALLY_PROMISED, claim->demand, promised ? 1 : -1);
    claim->is_promised = promised;
}

static void count_on_node(const struct claim *claim, int times) {
    struct sched_node *node = claim->node;
    demand_add(&node->claimed, claim->demand, claim->is_blocked ? 0 : times);
    node->n_claims += (uint32_t)times;
    node->n_sharing_claims += claim_is_sharing(claim) ? (uint32_t)times : 0;
    MASK_FOREACH (r, claim->demand.mask)
        node->n_claims_for[r] += (uint32_t)times;
    node->knows_reserved_start = false;
}

void claim_count_on_trial(struct claim *claim, struct sched_node *node, int times) {
    claim->node = node;
    count_on_node(claim, times);
    if (times > 0)
        tree_insert(&node->claims, &claim->node_link, before_on_node);
    else
        tree_remove(&node->claims, &claim->node_link);
}

void claim_set_blocked(struct sched *sched, struct claim *claim, bool blocked) {
    if (blocked == claim->is_blocked)
        return;
    count_on_node(claim, -1);
    claim->is_blocked = blocked;
    count_on_node(claim, 1);
    reservation_widen(sched, claim->node);
    node_gain(sched, claim->node);
}

static void leave_node(struct claim *claim) {
    claim_set_promised(claim, false);
    claim->is_hopeless = false;
    claim->n_victims = 0;
    list_remove(&claim->link);
    if (!claim->node)
        return;
    count_on_node(claim, -1);
    claim->is_blocked = false;
    tree_remove(&claim->node->claims, &claim->node_link);
    claim->node = NULL;
}

/* Later claims may have been waiting behind it, or may be within reach now. */
static void leave_node_and_replan(struct sched *sched, struct claim *claim) {
    struct sched_node *node = claim->node;
    leave_node(claim);
    if (!node)
        return;
    plan_recheck(sched, node);
    node_gain(sched, node);
}

void claim_move(struct sched *sched, struct claim *claim, struct sched_node *node) {
    leave_node_and_replan(sched, claim);
    if (!node) {
        list_append(&sched->new_claims, &claim->link);
        return;
    }
    claim->node = node;
    count_on_node(claim, 1);
    tree_insert(&node->claims, &claim->node_link, before_on_node);
    reservation_widen(sched, node);
    plan_invalidate(sched, node);
    node_notice(sched, node);
}

void claim_note_task_end(const struct sched *sched, struct queue *leaf) {
    if (leaf->inherited_deadline.round == sched->round)
        return;
    TREE_FOREACH (struct claim, claim, &leaf->claims, queue_link)
        if (!claim_is_sharing(claim)) {
            leaf->inherited_deadline =
                (struct inherited_deadline){sched->round, claim->urgency.due};
            return;
        }
}

static usec_t inherit(const struct sched *sched,
                      const struct inherited_deadline *inherited_deadline, usec_t deadline) {
    const bool is_live =
        inherited_deadline->round == sched->round && inherited_deadline->due > sched->now;
    return is_live ? MIN(inherited_deadline->due, deadline) : deadline;
}

static void set_urgency(struct claim *claim, struct urgency urgency) {
    claim->urgency = urgency;
    tree_update(&claim->node->claims, &claim->node_link, before_on_node);
    tree_update(&claim->queue_user->queue->claims, &claim->queue_link, before_in_queue);
    if (claim->range)
        tree_update(&claim->shape->claims, &claim->shape_link, before_in_shape);
}

void claim_move_sharing_back(struct sched *sched, struct sched_node *node) {
    struct tree_link *previous;
    for (struct tree_link *link = node->claims.last; link; link = previous) {
        struct claim *claim = CONTAINER_OF(link, struct claim, node_link);
        previous = tree_previous(link);
        if (claim_is_sharing(claim))
            set_urgency(claim,
                        (struct urgency){claim->urgency.due, USEC_NEVER, claim->urgency.serial});
    }
    plan_invalidate(sched, node);
    node_notice(sched, node);
}

struct claim *claim_swap_with_oldest(struct sched *sched, struct claim *claim) {
    struct claim *oldest =
        LIST_FIRST(&claim->queue_user->queue->claims_by_age, struct claim, age_link);
    if (claim->urgency.due == claim->deadline || claim->is_settled || oldest == claim ||
        claim_is_sharing(claim) || claim_is_sharing(oldest) || oldest->run || claim->run ||
        oldest->shape != claim->shape || oldest->node != claim->node || oldest->is_hopeless ||
        claim->is_hopeless || oldest->urgency.due > claim->deadline)
        return claim;
    const struct urgency later = oldest->urgency;
    set_urgency(oldest, claim->urgency);
    set_urgency(claim, later);
    plan_recheck(sched, claim->node);
    return oldest;
}

static void count_in_queue(struct sched *sched, const struct claim *claim, int times) {
    struct queue_user *queue_user = claim->queue_user;
    queue_user_count(queue_user, COUNT_CLAIMS, times);
    queue_user_charge(sched, queue_user, claim->shape,
                      claim_is_sharing(claim) ? TALLY_SHARING : TALLY_CLAIMED, claim->demand,
                      times);
    if (!claim_is_sharing(claim))
        return;
    queue_user->n_sharing_claims += (uint32_t)times;
    queue_user->queue->n_sharing_claims += (uint32_t)times;
}

void claim_set_deadline(struct sched *sched, struct claim *claim, usec_t deadline) {
    const struct queue_user *queue_user = claim->queue_user;
    const usec_t due = inherit(sched,
                               claim_is_sharing(claim) ? &queue_user->inherited_deadline
                                                       : &queue_user->queue->inherited_deadline,
                               deadline);
    claim->opened = sched->now;
    claim->deadline = deadline;
    claim->urgency =
        (struct urgency){due, MAX(due, sched->now + SHORTEST_DEADLINE), ++sched->serial};
}

static void enter(struct sched *sched, struct claim *claim, usec_t deadline) {
    struct queue *leaf = claim->queue_user->queue;
    claim_set_deadline(sched, claim, deadline);
    list_append(&leaf->claims_by_age, &claim->age_link);
    claim->miss.kind = TIMER_MISS;
    list_init(&claim->link);
    tree_insert(&leaf->claims, &claim->queue_link, before_in_queue);
    count_in_queue(sched, claim, 1);
}

int claim_open(struct sched *sched, struct range *range, enum claim_ground ground, usec_t due,
               struct claim **ret_claim) {
    assert(!range->is_claimed);
    AUTO_FREE struct claim *claim = malloc(sizeof(*claim));
    if (!claim || range_split(sched, range, 1) < 0)
        return -ENOMEM;
    struct shape *shape = range->lane->shape;
    *claim = (struct claim){
        .ground = ground,
        .job = range->job,
        .task = range->first,
        .range = range,
        .queue_user = range->lane->queue_user,
        .shape = shape,
        .demand = shape->demand,
    };
    range_leave_lane(sched, range);
    range->is_claimed = true;
    throttle_count(sched, claim->job, 1);
    enter(sched, claim, due);
    hash_insert(&sched->claims, &claim->task_link, hash_task(claim->job, claim->task));
    if (!shape->claims.first)
        list_append(&sched->claimed_shapes, &shape->claimed_link);
    tree_insert(&shape->claims, &claim->shape_link, before_in_shape);
    if (!claim_is_sharing(claim))
        timer_move(sched, &claim->miss, usec_add(MAX(due, sched->now + SHORTEST_DEADLINE), 1));
    claim_move(sched, claim, NULL);
    window_admit(sched, claim->job);
    *ret_claim = MOVE(claim);
    return 0;
}

int claim_announce_open(const struct claim *claim, struct sched_action *action) {
    (void)action_for_task(claim->job, claim->task, SCHED_CLAIM, action);
    action->resources = claim->shape->key.request;
    action->moment = claim->deadline;
    action->claimant.ground = claim->ground;
    return STEP_ACTED;
}

int claim_open_for_thaw(struct sched *sched, struct sched_run *run, enum claim_ground ground,
                        usec_t due) {
    assert(run_is_suspended(run) && !run->thaw_claim);
    struct claim *claim = malloc(sizeof(*claim));
    if (!claim)
        return -ENOMEM;
    *claim = (struct claim){
        .ground = ground,
        .job = run->job,
        .task = run->task,
        .run = run,
        .queue_user = run->queue_user,
        .shape = run->shape,
        .demand = run_missing(run),
    };
    run->thaw_claim = claim;
    enter(sched, claim, due);
    claim_move(sched, claim, run->node);
    return 0;
}

static void release_task(struct sched *sched, struct claim *claim) {
    hash_remove(&sched->claims, &claim->task_link);
    tree_remove(&claim->shape->claims, &claim->shape_link);
    if (!claim->shape->claims.first)
        list_remove(&claim->shape->claimed_link);
    throttle_count(sched, claim->job, -1);
    claim->range->is_claimed = false;
    window_note_range(sched, claim->range);
    list_append(&sched->closed_claims, &claim->link);
    claim->job->has_closed_claims = true;
}

static void finish(struct sched *sched, struct claim *claim) {
    struct queue *leaf = claim->queue_user->queue;
    timer_move(sched, &claim->miss, USEC_NEVER);
    tree_remove(&leaf->claims, &claim->queue_link);
    list_remove(&claim->age_link);
    count_in_queue(sched, claim, -1);
    if (claim->range) {
        release_task(sched, claim);
    } else {
        claim->run->thaw_claim = NULL;
        free(claim);
    }
}

void claim_close(struct sched *sched, struct claim *claim) {
    struct range *range = claim->range;
    claim->queue_user->queue->may_promote = true;
    leave_node_and_replan(sched, claim);
    finish(sched, claim);
    if (range)
        range_enter_lane(sched, range);
}

/* What these may take depends on how much of its guarantee the queue has left. */
static void recheck_claims_among_queues(struct sched *sched, const struct queue *leaf) {
    TREE_FOREACH (struct claim, claim, &leaf->claims, queue_link)
        if (claim_is_sharing(claim) && !claim_is_among_users(claim) && claim->node)
            plan_invalidate(sched, claim->node);
}

/* A claim that starts as planned leaves the rest of the plan valid, so a node with thousands of
 * claims is not planned again for each. */
void claim_meet(struct sched *sched, struct claim *claim, const struct sched_node *node) {
    struct sched_node *planned = claim->node;
    /* A user of short tasks would otherwise meet each claim with their own, and never get more. */
    if (claim->ground == GROUND_PART) {
        claim->queue_user->inherited_deadline =
            (struct inherited_deadline){sched->round, claim->urgency.due};
        review_now(sched, claim->queue_user->queue);
    }
    if (planned != node) {
        leave_node_and_replan(sched, claim);
    } else {
        if (claim->demand.mask & planned->free.devices)
            node_gain(sched, planned);
        if (claim->is_hopeless || (claim->demand.mask & planned->free.devices))
            plan_invalidate(sched, planned);
        else if (claim->n_victims > 0)
            plan_recheck(sched, planned);
        leave_node(claim);
        /* No later claim will have the plan made again, and it may be keeping runs frozen. */
        if (planned->n_claims == 0 && planned->plan_is_stale)
            plan_invalidate(sched, planned);
    }
    if (claim_is_sharing(claim))
        recheck_claims_among_queues(sched, claim->queue_user->queue);
    finish(sched, claim);
}

void claim_forget_job(struct sched *sched, const struct sched_job *job) {
    if (!job->has_closed_claims)
        return;
    LIST_FOREACH (struct claim, claim, &sched->closed_claims, link)
        if (claim->job == job) {
            list_remove(&claim->link);
            free(claim);
        }
}

int claim_announce_closed(struct sched *sched, struct sched_action *action) {
    AUTO_FREE struct claim *claim = LIST_FIRST(&sched->closed_claims, struct claim, link);
    if (!claim)
        return STEP_IDLE;
    list_remove(&claim->link);
    (void)action_for_task(claim->job, claim->task, SCHED_UNCLAIM, action);
    action->claimant.ground = claim->ground;
    return STEP_ACTED;
}

int sched_claim_restore(struct sched *sched, struct sched_job *job, uint32_t task, usec_t due) {
    struct range *range = range_from(job, task);
    if (!range || task < range->first)
        return -ENOENT;
    if (range->is_claimed)
        return 0;
    if (task > range->first) {
        if (range_split(sched, range, task - range->first) < 0)
            return -ENOMEM;
        range = range_from(job, task);
    }
    struct claim *claim;
    const int r = claim_open(sched, range, GROUND_GUARANTEE, due, &claim);
    if (r < 0)
        return r;
    struct queue *leaf = claim->queue_user->queue;
    claim->opened = due - leaf->settings.reclaim_within;
    leaf->may_be_overcommitted = true;
    return 0;
}
