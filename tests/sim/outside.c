/* Logins and services that use the nodes outside capsched, and the orders to end them. */
#include "tests/sim/world.h"

#include <inttypes.h>
#include <string.h>

/* From an order's end until the core hears what it has freed. */
#define READING_DELAY (3 * USEC_PER_SEC)

/* Each user logs in for one queue. The other holders have no jobs. */
static const char *holder_name(int queue) {
    return queue >= N_PATHS - N_USERS ? USERS[N_PATHS - 1 - queue] : PATHS[queue];
}

void outside_tell(struct world *world, struct node *node) {
    struct outside_holder holders[N_PATHS];
    for (int i = 0; i < N_PATHS; i++)
        holders[i] = (struct outside_holder){HOLDER_USER,
                                             holder_name(i),
                                             PATHS[i],
                                             node->holders[i].cpus_milli,
                                             node->holders[i].memory_bytes,
                                             node->holders[i].gpus};
    const struct outside_use use = {.holders = holders, .n_holders = N_PATHS};
    CALL(world, sched_node_set_outside(world->sched, node->handle, &use));
}

device_mask_t outside_gpus(const struct node *node) {
    device_mask_t gpus = 0;
    for (int i = 0; i < N_PATHS; i++)
        gpus |= node->holders[i].gpus;
    return gpus;
}

/* A task's GPU is closed to nobody, but two uses of one would make these sums ambiguous. */
static device_mask_t draw_unused_gpu(struct world *world, const struct node *node) {
    const int64_t count = node->capacity.of[GPU] / MILLI;
    device_mask_t gpu = count > 0 && one_in(world, 3) ? UINT64_C(1) << draw(world, count) : 0;
    TASK_FOREACH (task, world)
        if (task->run && &world->nodes[task->node] == node)
            gpu &= ~task->gpus;
    return gpu & ~outside_gpus(node);
}

void outside_change(struct world *world, struct node *node) {
    const int queue = (int)draw(world, N_PATHS);
    struct holder *holder = &node->holders[queue];
    if (!node->handle)
        return;
    holder->cpus_milli = holder->memory_bytes = 0;
    holder->gpus = 0;
    if (one_in(world, world->queues[queue].position == QUEUE_NONE ? 8 : 2)) {
        holder->cpus_milli = DRAW_FROM(world, 0, 0, 1, 2, 4) * MILLI;
        holder->memory_bytes = DRAW_FROM(world, 0, 64, 1024, 4096, 8192) * MIB;
        holder->gpus = draw_unused_gpu(world, node);
    }
    tell(world, "%s uses %" PRId64 "m cpu, %" PRId64 "M and GPUs %" PRIx64 " outside on %s",
         PATHS[queue], holder->cpus_milli, holder->memory_bytes / MIB, holder->gpus, node->name);
    outside_tell(world, node);
    world->last_outside_change = world->now;
}

void outside_end_all(struct world *world, struct node *node) {
    memset(node->holders, 0, sizeof(node->holders));
    outside_tell(world, node);
    world->last_outside_change = world->now;
}

static void check_order(const struct world *world, const struct node *node, int queue,
                        const struct outside_order *order) {
    const int position = world->queues[queue].position;
    require(world, position != QUEUE_NONE && world->config->policy.queues[position].reclaim_outside,
            NULL, "outside use is ended only where the admin allows it");
    struct amounts excess = sum_in_queue(world, PART_ALL & ~PART_SHARING, queue);
    amounts_add(&excess, guarantee_of(world, queue), -1);
    const int64_t bytes = node->holders[queue].memory_bytes - order->keep_memory_bytes;
    require(world,
            (bytes <= 0 || bytes <= excess.of[RESOURCE_MEMORY]) &&
                (!order->gpus || excess.of[GPU] > 0),
            NULL, "outside use within the guarantee is never ended");
    bool has_claim = false;
    TASK_FOREACH (task, world)
        has_claim |=
            task->job->spec.id == order->for_job && (task->has_claim || task->claim_node != ANY);
    require(world, has_claim, NULL, "outside use is ended only for a claim");
}

void outside_take_orders(struct world *world, struct node *node) {
    const struct outside_order *orders;
    const size_t count = sched_node_outside_orders(node->handle, &orders);
    for (int queue = 0; queue < N_PATHS; queue++) {
        node->holders[queue].is_ordered = false;
        for (size_t i = 0; i < count; i++) {
            if (strcmp(orders[i].name, holder_name(queue)) != 0)
                continue;
            tell(world, "  %s on %s must give way outside, at %.3f", PATHS[queue], node->name,
                 (double)orders[i].end_at / USEC_PER_SEC);
            check_order(world, node, queue, &orders[i]);
            node->holders[queue].is_ordered = true;
            node->holders[queue].order = orders[i];
        }
    }
}

static usec_t measured_at(const struct world *world, const struct holder *holder) {
    return holder->is_ordered ? MAX(holder->order.end_at + READING_DELAY, world->now) : USEC_NEVER;
}

usec_t outside_next_end(const struct world *world) {
    usec_t moment = USEC_NEVER;
    for (int node = 0; world->traits.outside_use && node < world->n_nodes; node++)
        for (int queue = 0; queue < N_PATHS; queue++)
            moment = MIN(moment, measured_at(world, &world->nodes[node].holders[queue]));
    return moment;
}

void outside_carry_out_orders(struct world *world) {
    for (int i = 0; world->traits.outside_use && i < world->n_nodes * N_PATHS; i++) {
        struct node *node = &world->nodes[i / N_PATHS];
        struct holder *holder = &node->holders[i % N_PATHS];
        if (measured_at(world, holder) > world->now)
            continue;
        tell(world, "%s gives way outside on %s", PATHS[i % N_PATHS], node->name);
        holder->is_ordered = false;
        holder->memory_bytes = MIN(holder->memory_bytes, holder->order.keep_memory_bytes);
        holder->gpus &= ~holder->order.gpus;
        outside_tell(world, node);
        world->last_outside_change = world->now;
        world->totals->outside_reclaims++;
    }
}

static struct amounts amounts_held(const struct holder *holder) {
    return (struct amounts){{[RESOURCE_CPUS] = holder->cpus_milli,
                             [RESOURCE_MEMORY] = holder->memory_bytes,
                             [GPU] = __builtin_popcountll(holder->gpus) * MILLI}};
}

void outside_add(const struct world *world, const struct selection *selection,
                 struct amounts *total) {
    for (int node = 0; node < world->n_nodes; node++)
        for (int queue = 0; world->nodes[node].is_active && queue < N_PATHS; queue++) {
            const struct holder *holder = &world->nodes[node].holders[queue];
            if (!(holder->cpus_milli || holder->memory_bytes || holder->gpus) ||
                !selects_place(world, selection, queue, node) ||
                (selection->user != ANY && USERS[selection->user] != holder_name(queue)) ||
                (selection->queue != ANY && world->queues[queue].position == QUEUE_NONE))
                continue;
            const struct amounts held = amounts_held(holder);
            for (int r = 0; r < N_RESOURCES; r++)
                if (selection->parts & (r == RESOURCE_CPUS ? PART_OUTSIDE_CPUS : PART_OUTSIDE))
                    total->of[r] += held.of[r];
        }
}

struct amounts outside_of_no_queue(const struct world *world) {
    struct amounts total = {0};
    for (int queue = 0; world->traits.outside_use && queue < N_PATHS; queue++)
        for (int i = 0; world->queues[queue].position == QUEUE_NONE && i < world->n_nodes; i++)
            amounts_add(&total, amounts_held(&world->nodes[i].holders[queue]),
                        world->nodes[i].is_active);
    return total;
}

/* The guarantee, less the queue's part of the CPUs that are used outside by no queue. */
static struct amounts usable_guarantee(const struct world *world, int queue) {
    struct amounts guarantee = guarantee_of(world, queue);
    int64_t *cpus_milli = &guarantee.of[RESOURCE_CPUS];
    if (*cpus_milli > 0)
        *cpus_milli -= *cpus_milli * outside_of_no_queue(world).of[RESOURCE_CPUS] /
                       world->capacity.of[RESOURCE_CPUS];
    return guarantee;
}

bool is_entitled(const struct world *world, const struct task *task) {
    return fits_beside(task->request, sum_in_queue(world, PART_SHARE, task->queue),
                       usable_guarantee(world, task->queue));
}

bool outside_cpus_allow(const struct world *world, const struct task *task, int node) {
    if (!world->traits.outside_use ||
        sum_on_node(world, PART_OUTSIDE_CPUS, node).of[RESOURCE_CPUS] == 0)
        return true;
    const int64_t of_tasks =
        sum_in_queue(world, PART_ALL & ~PART_SHARING, task->queue).of[RESOURCE_CPUS];
    if (guarantee_of(world, task->queue).of[RESOURCE_CPUS] > 0 &&
        (of_tasks == 0 || of_tasks < usable_guarantee(world, task->queue).of[RESOURCE_CPUS]))
        return true;
    const unsigned parts =
        PART_USED | PART_OUTSIDE_CPUS | (world->is_at_rest ? PART_CLAIMED | PART_SHARING : 0);
    return sum_on_node(world, parts, node).of[RESOURCE_CPUS] + task->request.of[RESOURCE_CPUS] <=
           world->nodes[node].capacity.of[RESOURCE_CPUS];
}
