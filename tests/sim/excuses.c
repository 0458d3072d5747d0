/* When a claim may miss its deadline through no fault of the core. */
#include "tests/sim/world.h"

static bool holds_more_than_guaranteed(const struct world *world, int queue) {
    const struct amounts held = sum_in_queue(world, PART_ALL & ~PART_UNCOVERED, queue);
    return !fits_beside(held, (struct amounts){0}, guarantee_of(world, queue));
}

static bool deadlines_may_slip(const struct world *world) {
    const struct amounts of_no_queue = outside_of_no_queue(world);
    if (of_no_queue.of[RESOURCE_MEMORY] > 0 || of_no_queue.of[GPU] > 0)
        return true;
    if (world->traits.reloads || world->traits.outages || world->traits.leftovers ||
        world->traits.outside_use)
        for (int queue = 0; queue < N_PATHS; queue++)
            if (holds_more_than_guaranteed(world, queue))
                return true;
    return false;
}

/* `node` may be ANY. */
static struct amounts sum_staying(const struct world *world, unsigned parts, int queue, int node) {
    struct selection selection = select_parts(parts);
    selection.queue = queue;
    selection.node = node;
    selection.without_dying = true;
    return sum(world, selection);
}

static struct amounts sum_stuck(const struct world *world, int queue, int subtree, int node) {
    struct selection selection = select_parts(PART_RUNNING);
    selection.queue = queue;
    selection.subtree = subtree;
    selection.node = node;
    selection.only_stuck = true;
    return sum(world, selection);
}

/* What the queue's borrowers there hold and a kill would free. */
static struct amounts sum_reclaimable(const struct world *world, int queue, int node) {
    struct amounts total = sum_staying(world, PART_BORROWED, queue, node);
    amounts_add(&total, sum_stuck(world, queue, ANY, node), -1);
    return total;
}

static bool has_rival(const struct world *world, const struct task *task, int node) {
    TASK_FOREACH (other, world)
        if (other != task && other->claim_node == node)
            return true;
    return false;
}

/* What the queue must give on this node, even if claims on other nodes count on all that they can
 * of it first. */
static struct amounts sure_yield(const struct world *world, const struct task *task, int queue,
                                 int node) {
    struct amounts excess = sum_staying(world, PART_ALL & ~PART_SHARING, queue, ANY);
    amounts_add(&excess, guarantee_of(world, queue), -1);
    TASK_FOREACH (other, world)
        if (other->run && other->queue == queue && other->node != node && !other->is_killed &&
            (other->is_borrowed || other->stops_at != USEC_NEVER) &&
            has_rival(world, task, other->node))
            amounts_add(&excess, booking_of(other), -1);
    struct amounts yield = sum_reclaimable(world, queue, node);
    for (int r = 0; r < N_RESOURCES; r++)
        yield.of[r] = MIN(yield.of[r], MAX(excess.of[r], 0));
    return yield;
}

/* Even if the queue's other borrowers there go first, it is still over its guarantee in GPUs. */
static bool surely_frees_gpus(const struct world *world, const struct task *task,
                              const struct task *holder) {
    if (holder->is_killed || !holder->is_borrowed)
        return holder->is_killed && !holder->is_stuck;
    const int64_t borrowed = sum_reclaimable(world, holder->queue, holder->node).of[GPU];
    return sure_yield(world, task, holder->queue, holder->node).of[GPU] >
           borrowed - holder->request.of[GPU];
}

static int64_t count_devices(const struct task *task) {
    return (task->request.of[GPU] + MILLI - 1) / MILLI;
}

static bool has_fraction(const struct world *world, int node) {
    TASK_FOREACH (task, world)
        if ((task->run ? task->node : task->claim_node) == node &&
            task->request.of[GPU] % MILLI != 0)
            return true;
    return false;
}

/* Parts of GPUs that stay may leave enough free in all, but not on the devices that a claim needs.
 * Each other claim there may take devices first. */
static bool fractions_block(const struct world *world, const struct task *task, int node) {
    const device_mask_t busy = outside_gpus(&world->nodes[node]);
    if (task->request.of[GPU] == 0 || (!has_fraction(world, node) && !busy))
        return false;
    int64_t n_usable = 0;
    for (int gpu = 0; gpu < world->nodes[node].capacity.of[GPU] / MILLI; gpu++) {
        int64_t load = MIN(task->request.of[GPU], MILLI);
        TASK_FOREACH (other, world)
            if (other->run && other->node == node && (other->gpus >> gpu & 1) &&
                !surely_frees_gpus(world, task, other))
                load += MIN(other->request.of[GPU], MILLI);
        n_usable += load <= MILLI && !(busy >> gpu & 1);
    }
    TASK_FOREACH (other, world)
        if (other != task && other->has_claim && other->claim_node == node)
            n_usable -= count_devices(other);
    return n_usable < count_devices(task);
}

/* Whether the claim fits beside the node's other claims, leaving out those that would not fit even
 * with all borrowed tasks gone. */
static bool node_can_serve(const struct world *world, const struct task *task, int node) {
    const struct amounts capacity = world->nodes[node].capacity;
    const struct amounts fixed = sum_staying(world, PART_USED & ~PART_UNCOVERED, ANY, node);
    struct amounts taken = sum_staying(world, PART_ALL & ~PART_SHARING, ANY, node);
    TASK_FOREACH (other, world)
        if (other->has_claim && !other->ground && other->claim_node == node &&
            (other == task || !fits_beside(other->request, fixed, capacity)))
            amounts_add(&taken, other->request, -1);
    for (int queue = 0; queue < N_PATHS; queue++)
        amounts_add(&taken, sure_yield(world, task, queue, node), -1);
    return may_start_on(world, task, node) &&
           would_end_in_time(world, task, node, task->claim_due) &&
           fits_beside(task->request, taken, capacity) && !fractions_block(world, task, node);
}

/* Headroom under a ceiling must also come from the claim's own node, which may have no victim for
 * it. */
static bool is_under_full_ceiling(const struct world *world, const struct task *task) {
    struct amounts crumb = {0};
    for (int r = 0; r < N_RESOURCES; r++)
        crumb.of[r] = task->request.of[r] > 0;
    return !ceilings_allow(world, task->queue, crumb, PART_ALL);
}

static bool stuck_tasks_hold_some(const struct world *world, const struct task *task, int subtree) {
    return !fits_beside(task->request, sum_stuck(world, ANY, subtree, ANY), task->request);
}

static bool stuck_tasks_fill_ceiling(const struct world *world, const struct task *task) {
    const struct queue_policy *queues = world->config->policy.queues;
    for (int i = world->queues[task->queue].position; i != QUEUE_NONE; i = queues[i].parent)
        if (queues[i].max_capacity.all.kind != PORTION_UNSET &&
            stuck_tasks_hold_some(world, task, i))
            return is_under_full_ceiling(world, task);
    return false;
}

static bool is_blocked_on_one_node(const struct world *world, const struct task *task) {
    return fractions_block(world, task, 0) || stuck_tasks_fill_ceiling(world, task) ||
           (stuck_tasks_hold_some(world, task, ANY) && !node_can_serve(world, task, 0));
}

static bool is_blocked(const struct world *world, const struct task *task) {
    if (world->n_nodes == 1)
        return is_blocked_on_one_node(world, task);
    if (is_under_full_ceiling(world, task))
        return true;
    for (int node = 0; node < world->n_nodes; node++)
        if (node_can_serve(world, task, node))
            return false;
    return true;
}

/* A disruption just before a deadline, or the end of a blockage then, leaves no time for the kills
 * that become necessary. */
void excuses_note(struct world *world) {
    const bool may_slip = deadlines_may_slip(world);
    TASK_FOREACH (task, world) {
        if (!task->has_claim || task->ground)
            continue;
        const bool was_blocked = task->is_blocked;
        task->is_blocked = is_blocked(world, task);
        if (world->now > task->claim_due - LONGEST_TEARDOWN)
            task->is_excused |= may_slip || world->last_disruption == world->now ||
                                world->last_absence == world->now ||
                                world->last_outside_change == world->now || was_blocked ||
                                task->is_blocked;
    }
}
