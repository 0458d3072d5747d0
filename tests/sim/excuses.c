/* When a claim may miss its deadline through no fault of the core. */
#include "tests/sim/world.h"

static bool holds_more_than_guaranteed(const struct world *world, int queue) {
    const struct amounts held =
        sum_in_queue(world, PART_GUARANTEED | PART_LEFTOVER | PART_CLAIMED, queue);
    return !fits_beside(held, (struct amounts){0}, guarantee_of(world, queue));
}

static bool deadlines_may_slip(const struct world *world) {
    TASK_FOREACH (task, world)
        if (task->is_stuck ||
            ((task->run || task->has_claim) && task->request.of[GPU] % MILLI != 0))
            return true;
    if (world->traits.reloads || world->traits.outages || world->traits.leftovers)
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

static bool has_rival(const struct world *world, const struct task *task, int node) {
    TASK_FOREACH (other, world)
        if (other != task && other->site == node)
            return true;
    return false;
}

/* What the queue must give on this node, even if claims on other nodes count on all that they can
 * of it first. */
static struct amounts sure_yield(const struct world *world, const struct task *task, int queue,
                                 int node) {
    struct amounts excess = sum_staying(world, PART_ALL, queue, ANY);
    amounts_add(&excess, guarantee_of(world, queue), -1);
    TASK_FOREACH (other, world)
        if (other->run && other->queue == queue && other->node != node && !other->is_killed &&
            (other->is_borrowed || other->stops_at != USEC_NEVER) &&
            has_rival(world, task, other->node))
            amounts_add(&excess, booking_of(other), -1);
    struct amounts yield = sum_staying(world, PART_BORROWED, queue, node);
    for (int r = 0; r < N_RESOURCES; r++)
        yield.of[r] = MIN(yield.of[r], MAX(excess.of[r], 0));
    return yield;
}

/* Beside the other claims there, but for those that it could not serve with all borrowers gone. */
static bool node_can_serve(const struct world *world, const struct task *task, int node) {
    const struct amounts capacity = world->nodes[node].capacity;
    const struct amounts fixed = sum_staying(world, PART_USED & ~PART_BORROWED, ANY, node);
    struct amounts taken = sum_staying(world, PART_ALL, ANY, node);
    TASK_FOREACH (other, world)
        if (other->has_claim && other->site == node &&
            (other == task || !fits_beside(other->request, fixed, capacity)))
            amounts_add(&taken, other->request, -1);
    for (int queue = 0; queue < N_PATHS; queue++)
        amounts_add(&taken, sure_yield(world, task, queue, node), -1);
    return may_start_on(world, task, node) && fits_beside(task->request, taken, capacity);
}

/* Room under a ceiling has to come from the claim's own node too, which may have none to give. */
static bool is_under_full_ceiling(const struct world *world, const struct task *task) {
    struct amounts crumb = {0};
    for (int r = 0; r < N_RESOURCES; r++)
        crumb.of[r] = task->request.of[r] > 0;
    return !ceilings_allow(world, task->queue, crumb, PART_ALL);
}

static bool is_fragmented(const struct world *world, const struct task *task) {
    if (world->n_nodes == 1)
        return false;
    if (is_under_full_ceiling(world, task))
        return true;
    for (int node = 0; node < world->n_nodes; node++)
        if (node_can_serve(world, task, node))
            return false;
    return true;
}

/* An upset just before a deadline, or the end of fragmentation then, leaves no time for the kills
 * that it calls for. */
void excuses_note(struct world *world) {
    const bool may_slip = deadlines_may_slip(world);
    TASK_FOREACH (task, world) {
        if (!task->has_claim)
            continue;
        const bool was_fragmented = task->is_fragmented;
        task->is_fragmented = is_fragmented(world, task);
        if (world->now > task->claim_due - LONGEST_TEARDOWN)
            task->is_excused |= may_slip || world->last_upset == world->now ||
                                world->last_absence == world->now || was_fragmented ||
                                task->is_fragmented;
    }
}
