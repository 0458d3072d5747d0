/* Reviews a changed leaf, and opens the claims that no guarantee backs: for a user's part, for a
 * whole unit, and for a turn.
 *
 * This comes after all that can start has started. A claim opens only where a trial has found
 * victims for it, so it never holds resources in vain. */
#include "sched/internal.h"

/* One changed leaf is reviewed in this time, however many tasks come and go. Deadlines count from
 * the change itself. */
#define REVIEW_PAUSE (100 * USEC_PER_MSEC)
/* Someone may have fallen far behind, or a least turn may have ended. */
#define TURN_PAUSE (60 * USEC_PER_SEC)
/* A change in one leaf may help someone who is short in another. */
#define CHANGE_PAUSE USEC_PER_SEC
/* After a claim has lost its plan, so that it is not opened and withdrawn over and over. */
#define RETRY_PAUSE (5 * USEC_PER_SEC)

enum {
    /* Users of a large queue always differ by a task or two, which ends put right at no cost. */
    PART_TOLERANCE = 16,
    /* These bound the cost of a review. What they leave out is found by a later one. */
    TASKS_TRIED = 8,
    RUNS_CONSIDERED = 64,
    NODES_CONSIDERED = 64,
    PLANS_TRIED = 8,
    CLAIMS_PER_NODE = 256,
};

/* A waiting or suspended task for which a claim is sought. */
struct trial {
    struct sched *sched;
    struct lane *lane; /* NULL for a suspended run */
    struct claim claim;
    resource_mask_t above; /* the resources in which a teammate is above their part */
    usec_t late_after;
    uint64_t stamp;
    int n_runs_left;
    int n_plans_left;
};

static void set_state(struct sched *sched, struct queue *leaf, enum review_state state) {
    list_remove(&leaf->review_link);
    if (state == REVIEW_LATER && list_is_empty(&sched->reviews[state]))
        sched->review_later_at = usec_add(sched->now, TURN_PAUSE);
    if (state != REVIEW_NONE)
        list_append(&sched->reviews[state], &leaf->review_link);
    if (leaf->review_state < REVIEW_SOON)
        leaf->unreviewed_since = sched->now;
    leaf->review_state = state;
}

void sharing_review_now(struct sched *sched, struct queue *leaf) {
    if (leaf->review_state != REVIEW_NOW)
        set_state(sched, leaf, REVIEW_NOW);
}

void sharing_review_soon(struct sched *sched, struct queue *leaf) {
    if (leaf->review_state < REVIEW_SOON)
        set_state(sched, leaf, REVIEW_SOON);
}

void sharing_note_gain(struct sched *sched) {
    sched->review_later_at = MIN(sched->review_later_at, sched->now + CHANGE_PAUSE);
}

void sharing_note_change(struct sched *sched, struct queue *leaf) {
    sharing_note_gain(sched);
    if (leaf->n_sharing_claims > 0)
        sharing_review_now(sched, leaf);
    else if (!list_is_empty(&leaf->suspended) || !list_is_empty(&leaf->turn_link) ||
             (leaf->n_users > 1 && leaf->waiting_users.count > 0))
        sharing_review_soon(sched, leaf);
}

usec_t sharing_wakeup(const struct sched *sched, enum review_state state) {
    if (list_is_empty(&sched->reviews[state]))
        return USEC_NEVER;
    return state == REVIEW_SOON ? sched->review_soon_at : sched->review_later_at;
}

bool sharing_may_use(const struct sched_node *node) {
    if (node->has_hopeless_claims)
        TREE_FOREACH (struct claim, claim, &node->claims, node_link)
            if (claim->is_hopeless && !claim->is_blocked && !claim_is_sharing(claim))
                return false;
    return !node->bars_borrowers;
}

void sharing_withdraw(struct sched *sched, struct claim *claim) {
    claim->queue_user->queue->sharing_after = usec_add(sched->now, RETRY_PAUSE);
    claim_close(sched, claim);
}

static resource_mask_t lacking_on(const struct claim *claim, const struct sched_node *node) {
    const struct queue *capping = queue_capping(claim->queue_user->queue, claim->demand);
    return free_resources_lack(&node->free, claim->demand, &node->claimed) |
           (capping ? queue_lacks(capping, queue_headroom, claim->demand) : 0);
}

/* Saves a plan where no run could give what the task lacks. */
static bool has_givers(const struct trial *trial, const struct sched_node *node,
                       resource_mask_t lacking) {
    const struct lack lack = {.resources = lacking,
                              .all = lacking,
                              .claimant = trial->claim.queue_user->queue,
                              .claim = &trial->claim,
                              .swap_bytes = node->swap_bytes};
    RUNS_FOREACH (run, node)
        if (run->plan.yield || sharing_may_take(trial->sched, run, &lack))
            return true;
    return false;
}

/* Idle resources that are kept for a reservation or a suspended run, or are busy outside, go to a
 * user who is owed them while a teammate has more than their part. */
static bool may_take_idle(const struct trial *trial, struct sched_node *node) {
    resource_mask_t denied;
    if (trial->claim.ground != GROUND_PART)
        return false;
    if (node_obstacle(trial->sched, node, trial->claim.shape, &denied) == WAIT_TURN)
        denied = trial->claim.demand.mask;
    /* The memory of frozen tasks alone is no reason. */
    return (denied | RESOURCE_BIT(RESOURCE_CPUS)) & trial->above;
}

static bool has_claims_at_back(const struct sched_node *node) {
    const struct claim *last = TREE_ENTRY(node->claims.last, struct claim, node_link);
    return last && last->urgency.late_after == USEC_NEVER;
}

static bool try_node(struct trial *trial, struct sched_node *node) {
    const struct claim *claim = &trial->claim;
    const struct queue *leaf = claim->queue_user->queue;
    if (node->stamp == trial->stamp || !shape_suits(claim->shape, node) || !sharing_may_use(node) ||
        node->n_sharing_claims >= CLAIMS_PER_NODE)
        return false;
    /* More than one task at a time is only for a part, which has a measure. */
    if (claim->ground != GROUND_PART && claim->queue_user->n_sharing_claims > 0)
        return false;
    node->stamp = trial->stamp;
    const resource_mask_t lacking = lacking_on(claim, node);
    if (lacking ? !has_givers(trial, node, lacking) : !may_take_idle(trial, node))
        return false;
    const int straddled = trial->lane && !claim_is_among_users(claim)
                              ? turn_straddled(leaf, claim->demand)
                              : SCHED_NO_RESOURCE;
    if (straddled != SCHED_NO_RESOURCE && !(lacking & RESOURCE_BIT(straddled)) &&
        !turn_is_first_on(trial->sched, node, leaf, claim->shape, straddled))
        return false;
    trial->n_plans_left--;
    trial->claim.urgency.late_after = has_claims_at_back(node) ? USEC_NEVER : trial->late_after;
    return plan_try(trial->sched, node, &trial->claim);
}

/* Only a run that holds what its user has too much of leads to a node worth trying. */
static bool try_run(struct trial *trial, const struct sched_run *run) {
    return (run_booking(run).mask & trial->above & trial->claim.demand.mask) &&
           trial->n_runs_left-- > 0 && trial->n_plans_left > 0 && try_node(trial, run->node);
}

static struct sched_node *try_runs_of(struct trial *trial, const struct queue_user *teammate) {
    SORTED_ARRAY_FOREACH_BACKWARD (struct sched_run, run, &teammate->borrowed, SHAPE_MARKS)
        if (try_run(trial, run))
            return run->node;
    LIST_FOREACH (struct sched_run, run, &teammate->guaranteed, link)
        if (try_run(trial, run))
            return run->node;
    return NULL;
}

static struct sched_node *try_each_node(struct trial *trial) {
    struct shape *shape = trial->claim.shape;
    const size_t count = MIN(shape_node_count(trial->sched, shape), (size_t)NODES_CONSIDERED);
    for (size_t i = 0; i < count && trial->n_plans_left > 0; i++) {
        struct sched_node *node = shape_next_node(trial->sched, shape);
        if (try_node(trial, node))
            return node;
    }
    return NULL;
}

static const struct queue_user *furthest_above(const struct trial *trial) {
    const size_t r = (size_t)first_resource(trial->above & trial->claim.demand.mask);
    const struct queue_user *furthest = NULL;
    LIST_FOREACH (struct queue_user, queue_user, &trial->claim.queue_user->queue->all_users,
                  queue_link)
        if (queue_user->count[COUNT_RUNNING] > 0 &&
            (!furthest || sharing_surplus(queue_user, r) > sharing_surplus(furthest, r)))
            furthest = queue_user;
    return furthest;
}

static struct sched_node *find_node(struct trial *trial) {
    if (trial->claim.run)
        return try_node(trial, trial->claim.run->node) ? trial->claim.run->node : NULL;
    const struct queue_user *teammate =
        claim_is_among_users(&trial->claim) && trial->sched->n_nodes > 1 ? furthest_above(trial)
                                                                         : NULL;
    struct sched_node *node = teammate ? try_runs_of(trial, teammate) : NULL;
    return node || (teammate && trial->sched->n_nodes > NODES_CONSIDERED) ? node
                                                                          : try_each_node(trial);
}

/* `lane` or `run` is NULL. */
static struct trial trial_of(struct sched *sched, struct lane *lane, struct sched_run *run,
                             enum claim_ground ground) {
    struct queue_user *queue_user = lane ? lane->queue_user : run->queue_user;
    const struct queue *leaf = queue_user->queue;
    const usec_t since = leaf->review_state >= REVIEW_SOON ? leaf->unreviewed_since : sched->now;
    const usec_t due = usec_add(since, leaf->settings.reclaim_within);
    struct trial trial = {
        .sched = sched,
        .lane = lane,
        .claim = {.ground = ground,
                  .run = run,
                  .queue_user = queue_user,
                  .shape = lane ? lane->shape : run->shape,
                  .demand = lane ? lane->shape->demand : run_missing(run)},
        .stamp = ++sched->serial,
        .n_runs_left = RUNS_CONSIDERED,
        .n_plans_left = PLANS_TRIED,
    };
    claim_set_deadline(sched, &trial.claim, MAX(due, sched->now));
    trial.late_after = trial.claim.urgency.late_after;
    return trial;
}

/* Whether the guarantee has room for the open claim, beside its queue's other sharing claims. */
static bool guarantee_covers(const struct sched *sched, const struct claim *claim) {
    const struct queue *leaf = claim->queue_user->queue;
    MASK_FOREACH (r, claim->shape->demand.mask)
        if (queue_entitlement(leaf, r) <
            (r == RESOURCE_CPUS ? outside_unqueued_part(sched, leaf) : 0))
            return false;
    return true;
}

static int open_on(const struct trial *trial, struct sched_node *node,
                   struct sched_action *action) {
    struct sched *sched = trial->sched;
    const struct claim *tried = &trial->claim;
    struct claim *claim = NULL;
    if (!node)
        return STEP_IDLE;
    const int r =
        tried->run
            ? claim_open_for_thaw(sched, tried->run, tried->ground, tried->deadline)
            : claim_open(sched, lane_head(trial->lane), tried->ground, tried->deadline, &claim);
    if (r < 0)
        return r;
    if (tried->run)
        claim = tried->run->thaw_claim;
    else
        claim_move(sched, claim, node);
    if (has_claims_at_back(node))
        claim_move_sharing_back(sched, node);
    claim->was_covered = guarantee_covers(sched, claim);
    plan_make(sched, node);
    return tried->run ? STEP_CHANGED : claim_announce_open(claim, action);
}

static enum claim_ground ground_among_queues(const struct queue *leaf, struct demand demand) {
    const size_t r = (size_t)turn_straddled(leaf, demand);
    const bool holds_none = queue_entitlement(leaf, r) == leaf->account[r].guarantee;
    return r >= RESOURCE_FIRST_NAMED && holds_none && demand.amount[r] <= MILLI ? GROUND_UNIT
                                                                                : GROUND_QUEUE_TURN;
}

int sharing_claim_turn(struct sched *sched, struct lane *lane, struct sched_node *node,
                       struct sched_action *action) {
    const struct queue *leaf = lane->queue_user->queue;
    struct trial trial =
        trial_of(sched, lane, NULL, ground_among_queues(leaf, lane->shape->demand));
    if (sched->now < leaf->sharing_after)
        return STEP_IDLE;
    return open_on(&trial, try_node(&trial, node) ? node : NULL, action);
}

/* What one review of a leaf has found so far. */
struct review {
    struct sched *sched;
    struct queue *leaf;
    resource_mask_t above; /* the resources in which a user is above their part */
    bool is_short;         /* someone is left who may have a claim later */
    struct sched_action *action;
};

/* GROUND_GUARANTEE if the user has no right to this from their teammates. As in the order of tasks,
 * a user who has their part of any resource has their part. Only the memory of frozen tasks does
 * not count against thawing them. */
static enum claim_ground ground_among_users(const struct review *review,
                                            const struct queue_user *queue_user,
                                            struct demand demand) {
    const bool has_begun = queue_user->n_sharing_claims > 0 ||
                           queue_user->inherited_deadline.round == review->sched->round;
    bool is_short = false;
    bool fits = true;
    MASK_FOREACH (r, demand.mask | (review->sched->resources_in_use & ~BASIC_RESOURCES)) {
        const int64_t part = MIN(part_amount(queue_user, r), review->leaf->divided.amount[r]);
        const int64_t held = queue_user_holding(queue_user, r);
        if (!(demand.mask & RESOURCE_BIT(r))) {
            if (held > 0 && held >= part && r != RESOURCE_VMEM)
                return GROUND_GUARANTEE;
            continue;
        }
        if (held >= part)
            return GROUND_GUARANTEE;
        fits &= demand.amount[r] <= part - held;
        is_short |=
            (review->above & RESOURCE_BIT(r)) && (has_begun || held < part - part / PART_TOLERANCE);
    }
    if (!is_short)
        return GROUND_GUARANTEE;
    return fits ? GROUND_PART : GROUND_USER_TURN;
}

static bool lane_may_claim(const struct sched *sched, const struct lane *lane) {
    struct verdict verdict;
    lane_check_limits(sched, lane, &verdict);
    return lane_may_borrow(lane) && (verdict.wait == WAIT_TURN || verdict.wait == WAIT_CEILING ||
                                     verdict.wait == WAIT_RESERVATION);
}

static bool run_may_claim(const struct sched_run *run) {
    return node_takes_work(run->node) && thaw_is_wanted(run) && !run->plan.yield;
}

/* `lane` or `run` is NULL. */
static int try_among_users(struct review *review, struct lane *lane, struct sched_run *run,
                           int n_tried[GROUND_COUNT]) {
    const enum claim_ground ground =
        lane ? ground_among_users(review, lane->queue_user, lane->shape->demand)
             : ground_among_users(review, run->queue_user, run_missing(run));
    if (ground == GROUND_GUARANTEE || n_tried[ground] == TASKS_TRIED ||
        !(lane ? lane_may_claim(review->sched, lane) : run_may_claim(run)))
        return STEP_IDLE;
    struct trial trial = trial_of(review->sched, lane, run, ground);
    trial.above = review->above;
    review->is_short = true;
    n_tried[ground]++;
    return open_on(&trial, find_node(&trial), review->action);
}

static int review_user(struct review *review, const struct queue_user *queue_user) {
    int n_runs_tried[GROUND_COUNT] = {0};
    int n_lanes_tried[GROUND_COUNT] = {0};
    if (queue_user->n_suspended > 0)
        LIST_FOREACH (struct sched_run, run, &review->leaf->suspended, queue_link) {
            const int r = run->queue_user == queue_user
                              ? try_among_users(review, NULL, run, n_runs_tried)
                              : STEP_IDLE;
            if (r != STEP_IDLE)
                return r;
        }
    SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
        const int r = try_among_users(review, lane, NULL, n_lanes_tried);
        if (r != STEP_IDLE)
            return r;
    }
    return STEP_IDLE;
}

static resource_mask_t above_parts(const struct sched *sched, const struct queue *leaf) {
    resource_mask_t above = 0;
    LIST_FOREACH (struct queue_user, queue_user, &leaf->all_users, queue_link)
        MASK_FOREACH (r, queue_user->count[COUNT_RUNNING] > 0 ? sched->resources_in_use : 0)
            if (queue_user_holding(queue_user, r) - queue_user->claimed.amount[r] >
                part_amount(queue_user, r))
                above |= RESOURCE_BIT(r);
    return above;
}

/* The user who has least goes first, so that a few victims are shared out evenly. */
static int review_users(struct review *review) {
    const uint64_t stamp = ++review->sched->serial;
    for (review->above = above_parts(review->sched, review->leaf); review->above;) {
        struct queue_user *least = NULL;
        LIST_FOREACH (struct queue_user, queue_user, &review->leaf->all_users, queue_link)
            if (queue_user->stamp != stamp &&
                (queue_user->lanes.count > 0 || queue_user->n_suspended > 0) &&
                (!least ||
                 weighted_share(review->sched, queue_user) < weighted_share(review->sched, least)))
                least = queue_user;
        if (!least)
            break;
        least->stamp = stamp;
        const int r = review_user(review, least);
        if (r != STEP_IDLE)
            return r;
    }
    return STEP_IDLE;
}

static int try_among_queues(struct review *review, struct lane *lane, struct sched_run *run) {
    struct trial trial =
        trial_of(review->sched, lane, run,
                 ground_among_queues(review->leaf, lane ? lane->shape->demand : run_missing(run)));
    review->is_short = true;
    struct sched_node *node = find_node(&trial);
    const int r = node
                      ? turn_offer(review->sched, node, review->leaf,
                                   turn_straddled(review->leaf, trial.claim.demand), review->action)
                      : STEP_IDLE;
    return r == STEP_IDLE ? open_on(&trial, node, review->action) : r;
}

static int review_queue(struct review *review) {
    LIST_FOREACH (struct sched_run, run, &review->leaf->suspended, queue_link)
        if (turn_straddled(review->leaf, run_missing(run)) != SCHED_NO_RESOURCE &&
            run_may_claim(run) && thaw_is_allowed(run)) {
            const int r = try_among_queues(review, NULL, run);
            if (r != STEP_IDLE)
                return r;
            break;
        }
    if (list_is_empty(&review->leaf->turn_link))
        return STEP_IDLE;
    struct lane *next = turn_lane(review->sched, review->leaf);
    int r = next ? try_among_queues(review, next, NULL) : STEP_IDLE;
    if (r != STEP_IDLE)
        return r;
    /* The next task may be too large for what can be had. */
    int n_left = next ? TASKS_TRIED : 0;
    SORTED_ARRAY_FOREACH_ALL (struct queue_user, queue_user, &review->leaf->waiting_users)
        SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
            if (n_left == 0)
                return STEP_IDLE;
            if (lane == next || !turn_accepts(review->sched, lane, NULL) ||
                ground_among_queues(review->leaf, lane->shape->demand) != GROUND_UNIT)
                continue;
            n_left--;
            if ((r = try_among_queues(review, lane, NULL)) != STEP_IDLE)
                return r;
        }
    return STEP_IDLE;
}

static bool is_past_part(const struct claim *claim) {
    MASK_FOREACH (r, claim->demand.mask)
        if (queue_user_holding(claim->queue_user, r) -
                (claim->ground == GROUND_PART ? 0 : claim->demand.amount[r] - 1) >
            part_amount(claim->queue_user, r))
            return true;
    return false;
}

/* A task that the guarantee has room for by now gets the better claim, with the same deadline. */
static bool withdraw_one(struct sched *sched, struct queue *leaf) {
    for (struct tree_link *link = leaf->claims.last; link; link = tree_previous(link)) {
        struct claim *claim = CONTAINER_OF(link, struct claim, queue_link);
        if (!claim_is_sharing(claim) || claim->is_settled)
            continue;
        const bool is_covered = !claim->was_covered && guarantee_covers(sched, claim);
        if (is_covered)
            leaf->inherited_deadline =
                (struct inherited_deadline){sched->round, claim->urgency.due};
        if (is_covered || (claim_is_among_users(claim) && is_past_part(claim))) {
            claim_close(sched, claim);
            return true;
        }
    }
    return false;
}

static int review_leaf(struct sched *sched, struct queue *leaf, struct sched_action *action) {
    struct review review = {.sched = sched, .leaf = leaf, .action = action};
    part_divide(sched, leaf);
    if ((leaf->n_sharing_claims > 0 && withdraw_one(sched, leaf)) ||
        long_wait_review(sched, leaf, &review.is_short))
        return STEP_CHANGED;
    if (sched->now < leaf->sharing_after) {
        set_state(sched, leaf, REVIEW_SOON);
        leaf->unreviewed_since = sched->now;
        return STEP_IDLE;
    }
    int r = review_users(&review);
    if (r == STEP_IDLE)
        r = review_queue(&review);
    if (r == STEP_IDLE)
        set_state(sched, leaf, review.is_short ? REVIEW_LATER : REVIEW_NONE);
    return r;
}

int sharing_review(struct sched *sched, struct sched_action *action) {
    if (sharing_wakeup(sched, REVIEW_LATER) <= sched->now)
        LIST_FOREACH (struct queue, leaf, &sched->reviews[REVIEW_LATER], review_link)
            sharing_review_soon(sched, leaf);
    if (sharing_wakeup(sched, REVIEW_SOON) <= sched->now) {
        sched->review_soon_at = usec_add(sched->now, REVIEW_PAUSE);
        sharing_review_now(sched,
                           LIST_FIRST(&sched->reviews[REVIEW_SOON], struct queue, review_link));
    }
    const struct list *due = &sched->reviews[REVIEW_NOW];
    if (list_is_empty(due))
        return STEP_IDLE;
    const int r = review_leaf(sched, LIST_FIRST(due, struct queue, review_link), action);
    /* A trial may have changed a node's plan. */
    return r == STEP_IDLE ? STEP_CHANGED : r;
}
