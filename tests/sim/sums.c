/* Who holds what, added up afresh from the world's record of its tasks. */
#include "tests/sim/world.h"

#include <string.h>

struct amounts amounts_of(const struct resources *resources) {
    struct amounts amounts;
    memcpy(amounts.of, resources->amount, sizeof(amounts.of));
    return amounts;
}

struct resources resources_of(struct amounts amounts) {
    struct resources resources = {0};
    memcpy(resources.amount, amounts.of, sizeof(amounts.of));
    return resources;
}

void amounts_add(struct amounts *total, struct amounts more, int times) {
    for (int r = 0; r < N_RESOURCES; r++)
        total->of[r] += times * more.of[r];
}

bool fits_beside(struct amounts request, struct amounts taken, struct amounts limit) {
    for (int r = 0; r < N_RESOURCES; r++)
        if (request.of[r] > 0 && request.of[r] + taken.of[r] > limit.of[r])
            return false;
    return true;
}

struct amounts missing_of(const struct task *task) {
    return (struct amounts){
        {[RESOURCE_CPUS] = task->is_suspended ? task->request.of[RESOURCE_CPUS] : 0,
         [RESOURCE_MEMORY] = task->is_paged_out ? task->request.of[RESOURCE_MEMORY] : 0}};
}

struct amounts booking_of(const struct task *task) {
    struct amounts booking = task->request;
    amounts_add(&booking, missing_of(task), -1);
    return booking;
}

usec_t work_of(const struct task *task, usec_t moment) {
    return (task->is_suspended ? task->suspended_at : moment) - task->started - task->suspended_for;
}

struct amounts guarantee_of(const struct world *world, int queue) {
    const int position = world->queues[queue].position;
    if (position == QUEUE_NONE)
        return (struct amounts){0};
    return amounts_of(&world->bounds[position].guarantee);
}

struct selection select_parts(unsigned parts) {
    return (struct selection){
        .parts = parts, .queue = ANY, .subtree = ANY, .node = ANY, .user = ANY};
}

bool selects_place(const struct world *world, const struct selection *selection, int queue,
                   int node) {
    if ((selection->queue != ANY && selection->queue != queue) ||
        (selection->node != ANY && selection->node != node))
        return false;
    int position = world->queues[queue].position;
    while (selection->subtree != ANY && position != QUEUE_NONE && position != selection->subtree)
        position = world->config->policy.queues[position].parent;
    return selection->subtree == ANY || position == selection->subtree;
}

static void add_task(const struct world *world, const struct selection *selection,
                     const struct task *task, struct amounts *total) {
    if (!selects_place(world, selection, task->queue, task->run ? task->node : task->claim_node) ||
        (selection->user != ANY && selection->user != task->job->user) ||
        (selection->only_pinned && !task->job->spec.no_preempt) ||
        (selection->only_stuck && !task->is_stuck))
        return;
    const bool wants_claim = selection->parts & (task->ground ? PART_SHARING : PART_CLAIMED);
    if (!task->run) {
        amounts_add(total, task->request, wants_claim);
        return;
    }
    if (!world->nodes[task->node].is_active ||
        (selection->without_dying && task->is_killed && !task->is_stuck))
        return;
    if (selection->parts & (task->is_borrowed ? PART_BORROWED : PART_GUARANTEED))
        amounts_add(total, booking_of(task), 1);
    if (wants_claim && task->claim_node != ANY)
        amounts_add(total, missing_of(task), 1);
}

struct amounts sum(const struct world *world, struct selection selection) {
    struct amounts total = {0};
    TASK_FOREACH (task, world)
        if (task->run || task->has_claim)
            add_task(world, &selection, task, &total);
    if (world->traits.outside_use)
        outside_add(world, &selection, &total);
    if (!(selection.parts & PART_LEFTOVER) || !world->traits.leftovers)
        return total;
    for (int node = 0; node < world->n_nodes; node++)
        for (int queue = 0; queue < N_PATHS; queue++)
            if (world->nodes[node].is_active && selects_place(world, &selection, queue, node))
                total.of[RESOURCE_MEMORY] += world->nodes[node].leftover_bytes[queue];
    return total;
}

struct amounts sum_in_queue(const struct world *world, unsigned parts, int queue) {
    struct selection selection = select_parts(parts);
    selection.queue = queue;
    return sum(world, selection);
}

struct amounts sum_on_node(const struct world *world, unsigned parts, int node) {
    struct selection selection = select_parts(parts);
    selection.node = node;
    return sum(world, selection);
}

bool gpus_fit(const struct world *world, int node, int64_t amount_milli) {
    const int64_t share = MIN(amount_milli, MILLI);
    for (int gpu = 0; gpu < world->nodes[node].capacity.of[GPU] / MILLI && amount_milli > 0;
         gpu++) {
        int64_t load = share;
        TASK_FOREACH (task, world)
            if (task->run && task->node == node && (task->gpus >> gpu & 1))
                load += MIN(task->request.of[GPU], MILLI);
        if (load <= MILLI && !(outside_gpus(&world->nodes[node]) >> gpu & 1))
            amount_milli -= share;
    }
    return amount_milli <= 0;
}

bool ceilings_allow(const struct world *world, int queue, struct amounts request, unsigned parts) {
    const struct policy *policy = &world->config->policy;
    struct selection selection = select_parts(parts);
    if (!world->traits.ceilings)
        return true;
    for (int i = world->queues[queue].position; i != QUEUE_NONE; i = policy->queues[i].parent) {
        selection.subtree = i;
        if (policy->queues[i].max_capacity.all.kind != PORTION_UNSET &&
            !fits_beside(request, sum(world, selection), amounts_of(&world->bounds[i].ceiling)))
            return false;
    }
    return true;
}

static bool cpus_within(const struct world *world, struct selection selection,
                        struct amounts request, struct portion limit) {
    return limit.kind == PORTION_UNSET ||
           sum(world, selection).of[RESOURCE_CPUS] + request.of[RESOURCE_CPUS] <= limit.value;
}

bool user_max_allows(const struct world *world, const struct task *task, struct amounts request) {
    struct selection selection = select_parts(PART_RUNNING | PART_CLAIMED | PART_SHARING);
    selection.queue = task->queue;
    selection.user = task->job->user;
    return cpus_within(world, selection, request, world->queues[task->queue].user_max);
}

bool caps_allow(const struct world *world, const struct task *task) {
    const struct job *job = task->job;
    uint32_t n_active = 0;
    if (job->spec.at_once > 0) {
        TASK_FOREACH (other, world)
            n_active += other->job == job && (other->run || other->has_claim);
        if (n_active >= job->spec.at_once)
            return false;
    }
    struct selection pinned = select_parts(PART_RUNNING | PART_CLAIMED | PART_SHARING);
    pinned.user = job->user;
    pinned.only_pinned = true;
    return user_max_allows(world, task, task->request) &&
           (!job->spec.no_preempt ||
            cpus_within(world, pinned, task->request,
                        world->config->policy.allotment.of[RESOURCE_CPUS]));
}

bool is_pinned(const struct world *world, const struct task *task) {
    return task->job->spec.no_preempt || !world->queues[task->queue].preemptible;
}

bool would_end_in_time(const struct world *world, const struct task *task, int node, usec_t start) {
    const usec_t closes_at = world->nodes[node].closes_at;
    const usec_t limit = task->job->spec.time_limit;
    return task->run || closes_at == 0 ||
           (limit == USEC_NEVER ? UNNAMED_TIME : limit) <= closes_at - start;
}

bool may_start_on(const struct world *world, const struct task *task, int node) {
    return world->nodes[node].is_active && !world->nodes[node].is_away &&
           would_end_in_time(world, task, node, world->now) &&
           (task->run || task->job->node == ANY || task->job->node == node);
}

bool has_active_home(const struct world *world, const struct task *task) {
    for (int i = 0; i < world->n_nodes; i++)
        if (may_start_on(world, task, i) &&
            fits_beside(task->request, (struct amounts){0}, world->nodes[i].capacity))
            return true;
    return false;
}
