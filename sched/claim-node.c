/* Choosing the node on which a claim holds resources and takes victims.
 *
 * The search goes down the queue tree as the choice of a victim does, and tries the nodes of the
 * tasks that should go first. Only if none of those will do does it look through all nodes. */
#include "sched/internal.h"

enum {
    SIBLINGS_COMPARED = 8,
    RUNS_CONSIDERED = 64,
    SURPLUSES_CONSIDERED = 8,
    PLANS_TRIED = 16,
    URGENT_RETRIES_AT_ONCE = 64,
};

/* The time between two searches for the hopeless claims. */
#define RETRY_PAUSE USEC_PER_SEC
/* This close to its deadline, a hopeless claim is retried without that pause. */
#define URGENT_WITHIN USEC_PER_SEC

struct search {
    struct sched *sched;
    struct claim *claim;
    uint64_t stamp;
    int resource;
    int n_runs_left;
    int n_plans_left;
    bool may_displace; /* may take what is held for later claims, or for hopeless ones */
};

/* What the node holds for the claims that are more urgent than this one and can be served. */
static struct resources claimed_ahead(const struct sched_node *node, const struct claim *own) {
    struct resources claimed = {0};
    TREE_FOREACH (struct claim, claim, &node->claims, node_link) {
        if (!claim_before(claim, own))
            break;
        demand_add(&claimed, claim->demand, !claim->is_hopeless && !claim_is_sharing(claim));
    }
    return claimed;
}

static bool could_free_enough(const struct search *search, const struct sched_node *node) {
    const struct claim *claim = search->claim;
    if (!shape_suits(claim->shape, node))
        return false;
    const struct resources claimed =
        search->may_displace ? claimed_ahead(node, claim) : node->claimed;
    MASK_FOREACH (r, claim->demand.mask)
        if (claim->demand.amount[r] >
            node->free.total.amount[r] + node->borrowed.amount[r] - claimed.amount[r])
            return false;
    return true;
}

static bool try_node(struct search *search, struct sched_node *node) {
    if (node->stamp == search->stamp || !could_free_enough(search, node))
        return false;
    node->stamp = search->stamp;
    claim_move(search->sched, search->claim, node);
    if (!plan_is_cheap(node))
        return true;
    search->n_plans_left--;
    plan_make(search->sched, node);
    if (search->claim->is_promised)
        return true;
    claim_move(search->sched, search->claim, NULL);
    return false;
}

static bool is_over(const struct search *search) {
    return search->n_runs_left <= 0 || search->n_plans_left <= 0;
}

static struct sched_run *last_unplanned(const struct queue_user *queue_user) {
    SORTED_ARRAY_FOREACH_BACKWARD (struct sched_run, run, &queue_user->borrowed, SHAPE_MARKS)
        if (!run->plan.yield && !run->is_killed)
            return run;
    return NULL;
}

static bool try_user(struct search *search, const struct queue_user *queue_user) {
    SORTED_ARRAY_FOREACH_BACKWARD (struct sched_run, run, &queue_user->borrowed, SHAPE_MARKS) {
        if (run->plan.yield)
            continue;
        if (try_node(search, run->node))
            return true;
        search->n_runs_left--;
        if (is_over(search))
            break;
    }
    return false;
}

static bool try_leaf(struct search *search, const struct queue *leaf) {
    search->n_runs_left--;
    if (!queue_excess(leaf, search->claim->demand.mask, TALLY_LEAVING))
        return false;
    const struct sched_run *first = NULL;
    LIST_FOREACH (struct queue_user, queue_user, &leaf->borrowers, borrower_link) {
        const struct sched_run *run = last_unplanned(queue_user);
        if (run && (!first || victim_goes_before(search->sched, run, first)))
            first = run;
    }
    return first && try_user(search, first->queue_user);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the queue tree */
static bool try_subtree(struct search *search, const struct queue *queue) {
    if (queue->is_leaf)
        return try_leaf(search, queue);
    struct queue *children[SIBLINGS_COMPARED];
    size_t count = 0;
    SORTED_ARRAY_FOREACH_BACKWARD (struct queue, child, &queue->children, MARK_BORROWS) {
        if (child != search->claim->queue_user->queue &&
            (!child->is_leaf || queue_excess(child, search->claim->demand.mask, TALLY_LEAVING)))
            children[count++] = child;
        if (count == SIBLINGS_COMPARED)
            break;
    }
    while (count > 0 && !is_over(search)) {
        int64_t amount = search->claim->demand.amount[search->resource];
        const size_t next = victim_choose_sibling(children, count, search->resource, &amount);
        if (try_subtree(search, children[next]))
            return true;
        children[next] = children[--count];
    }
    return false;
}

/* Goes on from where the last such search ended, so that a series of them covers every node. */
static bool try_each_node(struct search *search) {
    search->n_plans_left = PLANS_TRIED * PLANS_TRIED;
    for (size_t i = 0; i < search->sched->n_nodes && search->n_plans_left > 0; i++) {
        struct sched_node *node = shape_next_node(search->sched, search->claim->shape);
        if ((!search->may_displace || node->n_claims > 0) && try_node(search, node))
            return true;
    }
    return false;
}

/* First tries to leave other claims alone, and only then displaces less urgent ones. */
static bool try_all_nodes(struct search *search) {
    struct sched *sched = search->sched;
    struct shape *shape = search->claim->shape;
    if (sched->now < shape->search_after)
        return false;
    if (try_each_node(search))
        return true;
    search->may_displace = true;
    if (try_each_node(search))
        return true;
    /* With few nodes a search is cheap, so it is repeated without a pause. */
    if (sched->n_nodes > RUNS_CONSIDERED)
        shape->search_after = usec_add(sched->now, RETRY_PAUSE);
    return false;
}

static int scarcest_resource(const struct sched *sched, struct demand demand) {
    int scarcest = RESOURCE_CPUS;
    double largest = 0;
    MASK_FOREACH (r, demand.mask & sched->resources_in_use) {
        const double share = (double)demand.amount[r] / (double)sched->capacity.amount[r];
        if (share > largest) {
            largest = share;
            scarcest = (int)r;
        }
    }
    return scarcest;
}

static struct sched_node *find_surplus(const struct sched *sched, const struct claim *claim) {
    int n_left = SURPLUSES_CONSIDERED;
    if (claim->run || claim_is_sharing(claim) || claim_exceeded_ceiling(claim))
        return NULL;
    LIST_FOREACH (struct sched_node, node, &sched->surplus_nodes, surplus_link) {
        if (n_left-- == 0)
            break;
        if (node != claim->node && !node->plan_is_stale && node->n_claims > 0 &&
            node->n_sharing_claims == 0 && plan_is_cheap(node) &&
            !demand_exceeds(claim->demand, &node->surplus) && shape_suits(claim->shape, node))
            return node;
    }
    return NULL;
}

bool claim_node_move_to_surplus(struct sched *sched, struct claim *claim) {
    struct sched_node *node = claim->is_settled ? NULL : find_surplus(sched, claim);
    if (!node)
        return false;
    claim->is_settled = true;
    claim_move(sched, claim, node);
    plan_make(sched, node);
    return true;
}

static bool try_surplus(struct search *search) {
    struct sched_node *node = find_surplus(search->sched, search->claim);
    return node && try_node(search, node);
}

static struct sched_node *any_suitable_node(const struct sched *sched, struct shape *shape) {
    for (size_t i = 0; i < shape_node_count(sched, shape); i++) {
        struct sched_node *node = shape_next_node(sched, shape);
        if (shape_suits(shape, node))
            return node;
    }
    return NULL;
}

/* A claim that no node can serve still gets a node, where it holds resources as they come free. */
static void choose_node(struct sched *sched, struct claim *claim) {
    struct sched_node *old = claim->node;
    const struct queue *capping = claim_exceeded_ceiling(claim);
    struct search search = {
        .sched = sched,
        .claim = claim,
        .stamp = ++sched->serial,
        .resource = scarcest_resource(sched, claim->demand),
        .n_runs_left = RUNS_CONSIDERED,
        .n_plans_left = PLANS_TRIED,
    };
    if (old)
        old->stamp = search.stamp;
    if (sched->n_active_nodes > 1 && !claim->shape->key.node &&
        (try_surplus(&search) || try_subtree(&search, capping ? capping : &sched->root) ||
         try_all_nodes(&search)))
        return;
    struct sched_node *node = old ? old : any_suitable_node(sched, claim->shape);
    if (!node) {
        claim_close(sched, claim);
    } else if (!claim->node) {
        claim_move(sched, claim, node);
        /* The next claim's search must know that this one is hopeless. */
        if (sched->n_active_nodes > 1 && plan_is_cheap(node))
            plan_make(sched, node);
    }
}

void claim_node_note_hopeless(struct sched *sched, const struct claim *claim) {
    if (!claim->is_missed && !claim->run)
        sched->urgent_retry.moment =
            MIN(sched->urgent_retry.moment, claim->urgency.due - URGENT_WITHIN);
}

/* A search is worth repeating only after something has happened. */
static usec_t retry_moment(const struct sched *sched, const struct retry *retry) {
    const bool is_worth_a_try = !list_is_empty(&sched->hopeless_claims) &&
                                sched->n_active_nodes > 1 && retry->n_events != sched->n_events;
    return is_worth_a_try ? retry->moment : USEC_NEVER;
}

usec_t claim_node_wakeup(const struct sched *sched) {
    return MIN(retry_moment(sched, &sched->retry), retry_moment(sched, &sched->urgent_retry));
}

static bool is_urgent(const struct sched *sched, const struct claim *claim) {
    return !claim->is_missed && !claim->run && claim->urgency.due - URGENT_WITHIN <= sched->now;
}

static void retry_hopeless(struct sched *sched, bool only_urgent) {
    struct list claims;
    list_init(&claims);
    list_splice(&claims, &sched->hopeless_claims);
    int n_left = URGENT_RETRIES_AT_ONCE;
    struct claim *claim;
    while ((claim = LIST_FIRST(&claims, struct claim, link))) {
        list_remove(&claim->link);
        list_append(&sched->hopeless_claims, &claim->link);
        claim_node_note_hopeless(sched, claim);
        if (only_urgent && (!is_urgent(sched, claim) || n_left-- <= 0))
            continue;
        plan_invalidate(sched, claim->node);
        if (!claim->run)
            choose_node(sched, claim);
    }
}

int claim_node_choose(struct sched *sched) {
    struct claim *claim = LIST_FIRST(&sched->new_claims, struct claim, link);
    if (claim && claim_is_sharing(claim)) {
        sharing_withdraw(sched, claim);
    } else if (claim) {
        choose_node(sched, claim);
    } else if (retry_moment(sched, &sched->retry) <= sched->now) {
        retry_hopeless(sched, false);
        sched->retry = (struct retry){usec_add(sched->now, RETRY_PAUSE), sched->n_events};
    } else {
        return STEP_IDLE;
    }
    return STEP_CHANGED;
}

int claim_node_retry_urgent(struct sched *sched) {
    if (retry_moment(sched, &sched->urgent_retry) > sched->now)
        return STEP_IDLE;
    sched->urgent_retry = (struct retry){USEC_NEVER, sched->n_events};
    retry_hopeless(sched, true);
    return STEP_CHANGED;
}
