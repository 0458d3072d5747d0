/* The last resort of a node's plan: memory and GPUs from the outside use of queues that are over
 * their guarantee and have `reclaim-outside`. */
#include "sched/internal.h"

/* Outside processes are ended this long before the deadline: they get a moment to exit, and what
 * they freed counts only once it has been measured. */
#define OUTSIDE_MARGIN (10 * USEC_PER_SEC)
/* A claim stops counting on outside use that is still there this long after it was to end. */
#define OUTSIDE_PATIENCE (60 * USEC_PER_SEC)
/* The plan is made again this long before an end, since the holder's queue may have shrunk on other
 * nodes. */
#define LAST_LOOK USEC_PER_SEC

void outside_plan_forget(struct sched_node *node) {
    for (size_t i = 0; i < node->outside.use.n_holders; i++) {
        struct holder_plan *plan = &node->outside.plans[i];
        *plan = (struct holder_plan){.charge = plan->charge};
    }
}

/* What the holder's queue has left to give, by its guarantee and by what it has on this node. */
static int64_t excess_left(const struct node_outside *outside, const struct outside_charge *charge,
                           int resource) {
    const struct queue *leaf = charge->leaf;
    const int64_t excess = -queue_unused_guarantee(leaf, (size_t)resource) -
                           leaf->account[resource].tally[TALLY_LEAVING];
    int64_t left = MIN(excess, charge->booked.amount[resource]);
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        const struct holder_yield *yield = &outside->plans[i].tried;
        if (outside->plans[i].charge == charge)
            left -= resource == RESOURCE_MEMORY ? yield->memory_bytes
                                                : __builtin_popcountll(yield->gpus) * MILLI;
    }
    return left;
}

static int64_t may_give(const struct node_outside *outside, size_t position,
                        const struct claim *claim, int resource) {
    const struct outside_charge *charge = outside->plans[position].charge;
    if (!charge->leaf || !charge->leaf->settings.reclaim_outside ||
        charge->leaf == claim->queue_user->queue ||
        outside->use.holders[position].kind == HOLDER_SYSTEM)
        return 0;
    return excess_left(outside, charge, resource);
}

/* From the queue that is furthest over, and in it from the largest holder. */
static bool try_memory(struct node_outside *outside, const struct claim *claim,
                       struct free_resources *free) {
    struct holder_yield *best = NULL;
    int64_t best_excess = 0;
    int64_t best_held = 0;
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        struct holder_yield *yield = &outside->plans[i].tried;
        const int64_t held = outside->use.holders[i].memory_bytes - yield->memory_bytes;
        const int64_t excess = held > 0 ? may_give(outside, i, claim, RESOURCE_MEMORY) : 0;
        if (excess > 0 && (excess != best_excess ? excess > best_excess : held > best_held)) {
            best = yield;
            best_excess = excess;
            best_held = held;
        }
    }
    if (!best)
        return false;
    int64_t *free_bytes = &free->total.amount[RESOURCE_MEMORY];
    const int64_t bytes =
        MIN(claim->demand.amount[RESOURCE_MEMORY] - *free_bytes, MIN(best_excess, best_held));
    best->memory_bytes += bytes;
    *free_bytes += bytes;
    return true;
}

/* A GPU comes free only if no task keeps it and all who compute on it may be made to leave. */
static bool try_gpu(struct node_outside *outside, const struct claim *claim,
                    struct free_resources *free) {
    const int gpu = free->busy_resource;
    MASK_FOREACH (device, free->busy) {
        const device_mask_t bit = UINT64_C(1) << device;
        bool may_be_freed = free->loads->milli[gpu][device] == 0;
        for (size_t i = 0; i < outside->use.n_holders; i++)
            if (outside->use.holders[i].gpus & bit)
                may_be_freed &= may_give(outside, i, claim, gpu) > 0;
        if (!may_be_freed)
            continue;
        for (size_t i = 0; i < outside->use.n_holders; i++)
            outside->plans[i].tried.gpus |= outside->use.holders[i].gpus & bit;
        free_resources_set_busy(free, gpu, free->busy & ~bit);
        return true;
    }
    return false;
}

static bool try_to_serve(struct node_outside *outside, const struct claim *claim,
                         struct free_resources *free) {
    resource_mask_t lacking;
    for (size_t i = 0; i < outside->use.n_holders; i++)
        outside->plans[i].tried = outside->plans[i].yield;
    while ((lacking = free_resources_lack(free, claim->demand, &NO_RESOURCES))) {
        const int resource = first_resource(lacking);
        const bool has_gained =
            resource == RESOURCE_MEMORY
                ? try_memory(outside, claim, free)
                : free->busy && resource == free->busy_resource && try_gpu(outside, claim, free);
        if (!has_gained)
            return false;
    }
    return true;
}

/* A person gets their queue's grace if the claimant's `reclaim-within` has room for it, even when
 * their use began so late that the deadline is then missed. */
static usec_t end_for(const struct sched *sched, const struct claim *claim, usec_t grace) {
    const usec_t longest = claim->queue_user->queue->settings.reclaim_within - OUTSIDE_MARGIN;
    const usec_t notice = MIN(grace, MAX(longest, 0));
    return MAX(claim->urgency.due - OUTSIDE_MARGIN, usec_add(sched->now, notice));
}

static bool gives_more(const struct holder_plan *plan) {
    return plan->tried.memory_bytes != plan->yield.memory_bytes ||
           plan->tried.gpus != plan->yield.gpus;
}

/* A holder has one order at a time. A later claim joins it only if it is due soon after, and there
 * is still time for a whole warning. Otherwise it waits for that order to be carried out, and this
 * returns 0. */
static usec_t choose_end(const struct sched *sched, const struct node_outside *outside,
                         const struct claim *claim) {
    usec_t end = USEC_NEVER;
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        const struct holder_plan *plan = &outside->plans[i];
        if (!gives_more(plan))
            continue;
        const usec_t grace = plan->charge->leaf->settings.grace;
        const usec_t own = claim->outside_ends ?: MAX(end_for(sched, claim, grace), 1);
        const usec_t ordered = plan->claim ? plan->claim->outside_ends : own;
        if (own > ordered &&
            (own - ordered > usec_add(grace, OUTSIDE_MARGIN) || ordered - sched->now < grace))
            return 0;
        end = MIN(end, MIN(own, ordered));
    }
    return end;
}

static void commit(const struct sched *sched, struct node_outside *outside, struct claim *claim) {
    claim->needs_outside_use = true;
    claim->outside_ends = choose_end(sched, outside, claim);
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        struct holder_plan *plan = &outside->plans[i];
        if (!gives_more(plan))
            continue;
        if (claim->outside_ends > 0) {
            plan->ordered.memory_bytes += plan->tried.memory_bytes - plan->yield.memory_bytes;
            plan->ordered.gpus |= plan->tried.gpus & ~plan->yield.gpus;
            plan->claim = plan->claim ?: claim;
        }
        plan->yield = plan->tried;
    }
}

bool outside_plan_serve(const struct sched *sched, struct sched_node *node, struct claim *claim,
                        struct free_resources *free) {
    if (sched->policy->observe_only ||
        (claim->outside_ends > 0 && sched->now - claim->outside_ends >= OUTSIDE_PATIENCE))
        return false;
    struct free_resources tried = *free;
    if (!try_to_serve(&node->outside, claim, &tried))
        return false;
    commit(sched, &node->outside, claim);
    *free = tried;
    return true;
}

static uint64_t hash_order(uint64_t before, const struct outside_order *order) {
    const uint64_t parts[] = {before, hash_string(order->name), (uint64_t)order->keep_memory_bytes,
                              order->gpus, (uint64_t)order->end_at};
    return hash_bytes(parts, sizeof(parts));
}

usec_t outside_plan_publish(struct sched *sched, struct sched_node *node) {
    struct node_outside *outside = &node->outside;
    usec_t expires = USEC_NEVER;
    uint64_t digest = 0;
    outside->n_orders = 0;
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        const struct outside_holder *holder = &outside->use.holders[i];
        const struct holder_plan *plan = &outside->plans[i];
        if (!plan->claim)
            continue;
        const int64_t bytes = plan->ordered.memory_bytes;
        outside->orders[outside->n_orders] = (struct outside_order){
            .kind = holder->kind,
            .name = holder->name,
            .keep_memory_bytes = bytes > 0 ? holder->memory_bytes - bytes : UNLIMITED,
            .gpus = plan->ordered.gpus,
            .end_at = plan->claim->outside_ends,
            .for_job = plan->claim->job->id,
            .for_queue = plan->claim->queue_user->queue->path,
        };
        digest = hash_order(digest, &outside->orders[outside->n_orders++]);
        const usec_t last_look = plan->claim->outside_ends - LAST_LOOK;
        expires = MIN(expires, last_look > sched->now
                                   ? last_look
                                   : usec_add(plan->claim->outside_ends, OUTSIDE_PATIENCE));
    }
    if (digest != node->orders_digest && list_is_empty(&node->orders_link))
        list_append(&sched->nodes_with_new_orders, &node->orders_link);
    node->orders_digest = digest;
    return expires;
}

int outside_plan_announce(struct sched *sched, struct sched_action *action) {
    struct sched_node *node =
        LIST_FIRST(&sched->nodes_with_new_orders, struct sched_node, orders_link);
    if (node->plan_is_stale || node->n_events_at_plan != sched->n_events)
        plan_make(sched, node);
    list_remove(&node->orders_link);
    *action = (struct sched_action){.kind = SCHED_RECLAIM_OUTSIDE, .node = node, .explanation = ""};
    return STEP_ACTED;
}

size_t sched_node_outside_orders(const struct sched_node *node,
                                 const struct outside_order **ret_orders) {
    *ret_orders = node->outside.orders;
    return node->outside.n_orders;
}
