/* Opens the claims that no guarantee backs: for a user's part, for a whole unit, and for a turn.
 *
 * A claim opens only where a trial has found victims for it, so it never holds resources in vain.
 */
#include "sched/internal.h"

/* After a claim has lost its plan, so that it is not opened and withdrawn over and over. */
#define RETRY_PAUSE (5 * USEC_PER_SEC)

enum {
    /* These bound the cost of a search. What they leave out is found by a later one. */
    RUNS_CONSIDERED = 32,
    NODES_CONSIDERED = 64,
    PLANS_TRIED = 8,
    CLAIMS_PER_NODE = 256,
};

/* A waiting or suspended task for which a claim is sought. */
struct trial {
    struct sched *sched;
    struct applicant applicant;
    struct claim claim;
    resource_mask_t above; /* the resources in which a teammate is above their part */
    usec_t late_after;
    uint64_t stamp;
    int n_runs_left;
    int n_plans_left;
};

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

static bool could_give(const struct trial *trial, const struct sched_run *run,
                       resource_mask_t lacking) {
    const struct lack lack = {.resources = lacking,
                              .all = lacking,
                              .claimant = trial->claim.queue_user->queue,
                              .claim = &trial->claim,
                              .swap_bytes = run->node->swap_bytes};
    return run->plan.yield || sharing_may_take(trial->sched, run, &lack);
}

/* Saves a plan where no run could give what the task lacks. */
static bool has_givers(const struct trial *trial, const struct sched_node *node,
                       resource_mask_t lacking) {
    RUNS_FOREACH (run, node)
        if (could_give(trial, run, lacking))
            return true;
    return false;
}

/* Idle resources that are kept for a reservation or a suspended run, or are busy outside, go to a
 * user who is owed them while a teammate has more than their part. What a stalled reservation keeps
 * goes even to a task that is larger than the part. */
static bool may_take_idle(const struct trial *trial, struct sched_node *node) {
    resource_mask_t denied;
    const struct reservation *reservation = &trial->claim.queue_user->queue->reservation;
    const bool is_stalled = reservation->node == node && reservation->is_stalled;
    if (trial->claim.ground != GROUND_PART &&
        !(trial->claim.ground == GROUND_USER_TURN && is_stalled))
        return false;
    if (node_obstacle(trial->sched, node, trial->claim.shape, &denied) == WAIT_TURN)
        denied = trial->claim.demand.mask;
    /* The memory of frozen tasks alone is no reason. */
    return (denied | RESOURCE_BIT(RESOURCE_CPUS)) & trial->above;
}

static bool has_claims_at_back(const struct sched_node *node) {
    const struct claim *last = TREE_ENTRY(node->claims.last, struct claim, node_link);
    LIST_FOREACH (struct sched_run, run, &node->suspended, suspended_link)
        if (run_is_being_paged_out(run) && run_keeps_work(run))
            return true;
    return last && last->urgency.late_after == USEC_NEVER;
}

static bool try_node(struct trial *trial, struct sched_node *node) {
    const struct claim *claim = &trial->claim;
    const struct queue *leaf = claim->queue_user->queue;
    if (node->stamp == trial->stamp || !claim_suits(claim, node) || !sharing_may_use(node) ||
        node->n_sharing_claims >= CLAIMS_PER_NODE)
        return false;
    /* More than one task at a time is only for a part, which has a measure. */
    if (claim->ground != GROUND_PART && claim->queue_user->n_sharing_claims > 0)
        return false;
    node->stamp = trial->stamp;
    if (claim_is_among_users(claim) && long_wait_holds_back(claim, node))
        return false;
    const resource_mask_t lacking = lacking_on(claim, node);
    if (lacking ? !has_givers(trial, node, lacking) : !may_take_idle(trial, node))
        return false;
    const int straddled = trial->applicant.lane && !claim_is_among_users(claim)
                              ? turn_straddled(leaf, claim->demand)
                              : SCHED_NO_RESOURCE;
    if (straddled != SCHED_NO_RESOURCE && !(lacking & RESOURCE_BIT(straddled)) &&
        !turn_is_first_on(trial->sched, node, leaf, claim->shape, straddled))
        return false;
    trial->n_plans_left--;
    trial->claim.urgency.late_after = has_claims_at_back(node) ? USEC_NEVER : trial->late_after;
    return plan_try(trial->sched, node, &trial->claim);
}

/* Only a run that could give what its user has too much of leads to a node worth trying. */
static bool try_run(struct trial *trial, const struct sched_run *run) {
    const resource_mask_t contested = trial->above & trial->claim.demand.mask;
    return trial->n_plans_left > 0 && (run_booking(run).mask & contested) &&
           trial->n_runs_left-- > 0 &&
           could_give(trial, run, RESOURCE_BIT(first_resource(contested))) &&
           try_node(trial, run->node);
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

static struct trial trial_of(struct sched *sched, struct applicant applicant,
                             enum claim_ground ground) {
    const struct queue *leaf = applicant.queue_user->queue;
    const usec_t since = leaf->review_state >= REVIEW_SOON ? leaf->unreviewed_since : sched->now;
    const usec_t due = usec_add(since, leaf->settings.reclaim_within);
    struct trial trial = {
        .sched = sched,
        .applicant = applicant,
        .claim = {.ground = ground,
                  .run = applicant.run,
                  .queue_user = applicant.queue_user,
                  .shape = applicant.shape,
                  .demand = applicant.demand},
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
    const int r = tried->run
                      ? claim_open_for_thaw(sched, tried->run, tried->ground, tried->deadline)
                      : claim_open(sched, lane_head(trial->applicant.lane), tried->ground,
                                   tried->deadline, &claim);
    if (r < 0)
        return r;
    if (tried->run)
        claim = tried->run->thaw_claim;
    else
        claim_move(sched, claim, node);
    if (has_claims_at_back(node))
        claim_move_sharing_back(sched, node);
    claim->contested = trial->above & claim->demand.mask;
    claim->was_covered = guarantee_covers(sched, claim);
    plan_make(sched, node);
    return tried->run ? STEP_CHANGED : claim_announce_open(claim, action);
}

int sharing_claim_among_users(struct sched *sched, struct applicant applicant,
                              enum claim_ground ground, resource_mask_t above,
                              struct sched_action *action) {
    struct trial trial = trial_of(sched, applicant, ground);
    trial.above = above;
    return open_on(&trial, find_node(&trial), action);
}

bool sharing_is_unit(const struct queue *leaf, struct demand demand) {
    const int r = turn_straddled(leaf, demand);
    return r >= RESOURCE_FIRST_NAMED && demand.amount[r] <= MILLI &&
           queue_entitlement(leaf, (size_t)r) == leaf->account[r].guarantee;
}

/* A unit that can be spared ends nobody's turn, so it is tried first. */
static struct sched_node *try_among_queues(struct trial *trial, struct sched_node *only) {
    const struct claim *claim = &trial->claim;
    for (enum claim_ground ground = GROUND_UNIT; ground <= GROUND_QUEUE_TURN; ground++) {
        if (ground == GROUND_UNIT && !sharing_is_unit(claim->queue_user->queue, claim->demand))
            continue;
        *trial = trial_of(trial->sched, trial->applicant, ground);
        struct sched_node *node = only ? (try_node(trial, only) ? only : NULL) : find_node(trial);
        if (node)
            return node;
    }
    return NULL;
}

int sharing_claim_turn_on(struct sched *sched, struct lane *lane, struct sched_node *node,
                          struct sched_action *action) {
    if (sched->now < lane->queue_user->queue->sharing_after)
        return STEP_IDLE;
    struct trial trial = trial_of(sched, applicant_of_lane(lane), GROUND_QUEUE_TURN);
    return open_on(&trial, try_among_queues(&trial, node), action);
}

int sharing_claim_among_queues(struct sched *sched, struct applicant applicant,
                               struct sched_action *action) {
    struct trial trial = trial_of(sched, applicant, GROUND_QUEUE_TURN);
    const struct queue *leaf = trial.claim.queue_user->queue;
    struct sched_node *node = try_among_queues(&trial, NULL);
    if (!node)
        return STEP_IDLE;
    const int r = turn_offer(sched, node, leaf, turn_straddled(leaf, trial.claim.demand), action);
    return r == STEP_IDLE ? open_on(&trial, node, action) : r;
}

static bool is_past_part(const struct claim *claim) {
    MASK_FOREACH (r, claim->contested)
        if (queue_user_holding(claim->queue_user, r) -
                (claim->ground == GROUND_PART ? 0 : claim->demand.amount[r] - 1) >
            part_amount(claim->queue_user, r))
            return true;
    return false;
}

/* A task that the guarantee has room for by now gets the better claim, with the same deadline. */
bool sharing_withdraw_outdated(struct sched *sched, struct queue *leaf) {
    for (struct tree_link *link = leaf->claims.last; link; link = tree_previous(link)) {
        struct claim *claim = CONTAINER_OF(link, struct claim, queue_link);
        if (!claim_is_sharing(claim) || claim->is_settled || claim->opened == sched->now)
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
