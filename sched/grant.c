/* Free resources go to claims first, earliest deadline first. */
#include "sched/internal.h"

static int grant(struct sched *sched, struct claim *claim, struct sched_node *node,
                 struct sched_action *action) {
    claim = claim_swap_with_oldest(sched, claim);
    if (claim->run)
        return thaw_run(sched, claim->run, action);
    return run_begin(sched, claim->range, node, claim, action);
}

/* What a walk through a node's claims has passed over. Those claims keep their resources. */
struct walk {
    uint64_t stamp;
    struct resources passed;
};

static struct resources *passed_in(struct queue *queue, const struct walk *walk) {
    if (queue->stamp != walk->stamp)
        queue->passed = (struct resources){0};
    queue->stamp = walk->stamp;
    return &queue->passed;
}

static bool fits_ceilings(const struct claim *claim, const struct walk *walk) {
    ANCESTRY_FOREACH (queue, claim->queue_user->queue) {
        if (!queue->has_ceiling)
            continue;
        const struct resources *passed = passed_in(queue, walk);
        MASK_FOREACH (r, claim->demand.mask)
            if (claim->demand.amount[r] + passed->amount[r] > queue_unused_ceiling(queue, r))
                return false;
    }
    return true;
}

static void pass(const struct claim *claim, struct walk *walk) {
    demand_add(&walk->passed, claim->demand, 1);
    ANCESTRY_FOREACH (queue, claim->queue_user->queue)
        if (queue->has_ceiling)
            demand_add(passed_in(queue, walk), claim->demand, 1);
}

/* Nothing is left of a resource that every claim on the node asks for. */
static bool is_exhausted(const struct sched_node *node, const struct claim *claim,
                         const struct walk *walk) {
    MASK_FOREACH (r, claim->demand.mask)
        if (node->n_claims_for[r] == node->n_claims &&
            node->free.total.amount[r] <= walk->passed.amount[r])
            return true;
    return false;
}

static struct claim *first_that_fits(struct sched *sched, struct sched_node *node) {
    if (node->n_claims == 0)
        return NULL;
    struct walk walk = {.stamp = ++sched->serial};
    TREE_FOREACH (struct claim, claim, &node->claims, node_link) {
        if (is_exhausted(node, claim, &walk))
            break;
        if (claim_is_sharing(claim) && !sharing_may_use(node))
            continue;
        if (!free_resources_lack(&node->free, claim->demand, &walk.passed)) {
            if (fits_ceilings(claim, &walk))
                return claim;
            if (list_is_empty(&node->capped_link))
                list_append(&sched->capped_nodes, &node->capped_link);
        }
        /* A hopeless claim holds nothing against later ones, or they would miss their deadlines
         * too. */
        if (!claim->is_hopeless)
            pass(claim, &walk);
    }
    return NULL;
}

int grant_on_changed_nodes(struct sched *sched, struct sched_action *action) {
    struct sched_node *node;
    while ((node = LIST_FIRST(&sched->changed_nodes, struct sched_node, changed_link))) {
        struct claim *claim = first_that_fits(sched, node);
        if (claim)
            return grant(sched, claim, node, action);
        list_remove(&node->changed_link);
        if (node->reservation && node->reservation->firm && list_is_empty(&node->reserved_link))
            list_append(&sched->reserved_nodes, &node->reserved_link);
    }
    return STEP_IDLE;
}

/* A sharing claim goes before others only on its own node. */
static struct claim *first_for(struct sched *sched, const struct shape *shape,
                               struct sched_node *node) {
    resource_mask_t ignored;
    TREE_FOREACH (struct claim, claim, &shape->claims, shape_link)
        if (!claim_exceeded_ceiling(claim) &&
            (!claim_is_sharing(claim) || node_obstacle(sched, node, shape, &ignored) == WAIT_TURN))
            return claim;
    return NULL;
}

int grant_elsewhere(struct sched *sched, struct sched_action *action) {
    if (sched->n_active_nodes < 2)
        return STEP_IDLE;
    struct claim *first = NULL;
    LIST_FOREACH (struct shape, shape, &sched->claimed_shapes, claimed_link) {
        struct sched_node *node = fit_entitled(sched, shape);
        struct claim *claim = node ? first_for(sched, shape, node) : NULL;
        if (claim && (!first || claim_before(claim, first)))
            first = claim;
    }
    if (first)
        return grant(sched, first, fit_entitled(sched, first->shape), action);
    sched->claims_may_fit = false;
    return STEP_IDLE;
}

int grant_reservations(struct sched *sched, struct sched_action *action) {
    struct sched_node *node;
    while ((node = LIST_FIRST(&sched->reserved_nodes, struct sched_node, reserved_link))) {
        const int r = place_reserved(sched, node, action);
        if (r != STEP_IDLE)
            return r;
        list_remove(&node->reserved_link);
    }
    return STEP_IDLE;
}
