/* Books what runs on a node outside capsched.
 *
 * Memory and GPUs are taken from what is free on the node. CPUs are not, because the kernel's
 * weights take them back for a queue that is owed them; they only keep borrowers out. All three
 * count as their queue's use. */
#include "base/text.h"
#include "sched/internal.h"

#include <string.h>

/* A busy process reads a little under one CPU. Anything lighter is not worth a task's place. */
static int64_t whole_cpus(int64_t cpus_milli) {
    return (cpus_milli + MILLI / 4) / MILLI * MILLI;
}

/* -1 if the node has no GPUs as devices. */
static int find_gpu_resource(const struct sched *sched, const struct sched_node *node) {
    const int gpu = resource_find(&sched->policy->resource_names, "gpu");
    return gpu >= 0 && (node->free.devices & RESOURCE_BIT(gpu)) ? gpu : -1;
}

static struct outside_charge *charge_for(struct node_outside *outside, struct queue *leaf) {
    for (size_t i = 0; i < outside->n_charges; i++)
        if (outside->charges[i].leaf == leaf)
            return &outside->charges[i];
    outside->charges[outside->n_charges] = (struct outside_charge){.leaf = leaf};
    return &outside->charges[outside->n_charges++];
}

static void sum_by_queue(const struct sched *sched, struct node_outside *outside) {
    outside->n_charges = 0;
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        const struct outside_holder *holder = &outside->use.holders[i];
        struct queue *leaf = holder->queue ? queue_find(sched, holder->queue, true) : NULL;
        struct outside_charge *charge = charge_for(outside, leaf && leaf->policy ? leaf : NULL);
        charge->measured.amount[RESOURCE_CPUS] += holder->cpus_milli;
        charge->measured.amount[RESOURCE_MEMORY] += holder->memory_bytes;
        charge->gpus |= holder->gpus;
        outside->plans[i].charge = charge;
    }
}

/* The spare amount covers first what belongs to no queue, and then the same part of each queue's
 * use. Returns the total that is left to book. */
static int64_t book_beyond_spare(struct node_outside *outside, int resource, int64_t spare) {
    int64_t of_queues = 0;
    int64_t of_none = 0;
    for (size_t i = 0; i < outside->n_charges; i++)
        *(outside->charges[i].leaf ? &of_queues : &of_none) +=
            outside->charges[i].measured.amount[resource];
    const int64_t total = MAX(of_queues + of_none - spare, 0);
    for (size_t i = 0; i < outside->n_charges; i++) {
        struct outside_charge *charge = &outside->charges[i];
        const int64_t own = charge->measured.amount[resource];
        if (!charge->leaf)
            charge->booked.amount[resource] = MAX(own - spare, 0);
        else if (own > 0)
            charge->booked.amount[resource] = mul_div(own, MIN(total, of_queues), of_queues);
    }
    return total;
}

static void book_gpus(struct sched_node *node, int gpu) {
    struct node_outside *outside = &node->outside;
    const int count = node->free.loads->count[gpu];
    const device_mask_t existing = count < DEVICES_MAX ? (UINT64_C(1) << count) - 1 : UINT64_MAX;
    device_mask_t busy = 0;
    for (size_t i = 0; i < outside->n_charges; i++) {
        struct outside_charge *charge = &outside->charges[i];
        charge->gpus &= existing;
        charge->measured.amount[gpu] = __builtin_popcountll(charge->gpus) * MILLI;
        charge->booked.amount[gpu] = charge->measured.amount[gpu];
        busy |= charge->gpus;
    }
    outside->booked.amount[gpu] = __builtin_popcountll(busy) * MILLI;
    free_resources_set_busy(&node->free, gpu, busy);
}

/* A holder has the same part of what is booked for its queue as it has of what was measured. */
static void charge_user(struct queue_user *queue_user, const struct outside_holder *holder,
                        const struct outside_charge *charge, int times) {
    MASK_FOREACH (r, demand_of(&charge->booked).mask) {
        const int64_t measured = charge->measured.amount[r];
        const int64_t amount = mul_div(MIN(outside_amount(holder, (int)r), measured),
                                       charge->booked.amount[r], measured);
        queue_user->outside.amount[r] += times * (r == RESOURCE_CPUS ? whole_cpus(amount) : amount);
    }
    queue_user->has_outside = demand_of(&queue_user->outside).mask;
    queue_user->share = SHARE_UNKNOWN;
}

void outside_find_user(const struct sched *sched, struct queue_user *queue_user) {
    for (size_t i = 0; sched->n_nodes_with_outside > 0 && i < sched->n_nodes; i++) {
        const struct node_outside *outside = &sched->nodes[i]->outside;
        if (!outside->booked_mask || !node_is_active(sched->nodes[i]))
            continue;
        for (size_t j = 0; j < outside->use.n_holders; j++)
            if (outside->plans[j].charge->leaf == queue_user->queue &&
                text_equal(outside->use.holders[j].name, queue_user->user->name))
                charge_user(queue_user, &outside->use.holders[j], outside->plans[j].charge, 1);
    }
}

static void account_users(struct sched *sched, const struct node_outside *outside, int times) {
    for (size_t i = 0; outside->booked_mask && i < outside->use.n_holders; i++) {
        const struct outside_holder *holder = &outside->use.holders[i];
        const struct outside_charge *charge = outside->plans[i].charge;
        struct queue_user *queue_user =
            queue_user_find(user_find(sched, holder->name), charge->leaf);
        if (!queue_user)
            continue;
        charge_user(queue_user, holder, charge, times);
        record_touch(sched, queue_user->record);
    }
}

void outside_account(struct sched *sched, const struct sched_node *node, int times) {
    account_users(sched, &node->outside, times);
    for (size_t i = 0; i < node->outside.n_charges; i++) {
        const struct outside_charge *charge = &node->outside.charges[i];
        if (!charge->leaf) {
            sched->unqueued_cpus_milli += times * charge->booked.amount[RESOURCE_CPUS];
            continue;
        }
        queue_tally(charge->leaf, TALLY_USED, demand_of(&charge->booked), times);
        queue_tally(charge->leaf, TALLY_OUTSIDE, demand_of(&charge->booked), times);
        queue_tally(charge->leaf, TALLY_MEASURED, demand_of(&charge->measured), times);
        charge->leaf->may_promote = charge->leaf->ratio_is_stale = true;
        queue_touch(sched, charge->leaf);
    }
}

void outside_unbook(struct sched *sched, struct sched_node *node) {
    struct node_outside *outside = &node->outside;
    if (node_is_active(node))
        outside_account(sched, node, -1);
    node->free.total.amount[RESOURCE_MEMORY] += outside->booked.amount[RESOURCE_MEMORY];
    if (node->free.busy)
        free_resources_set_busy(&node->free, node->free.busy_resource, 0);
    sched->n_nodes_with_outside -= outside->booked_mask != 0;
    outside->booked = NO_RESOURCES;
    outside->booked_mask = 0;
    outside->n_charges = 0;
}

void outside_book(struct sched *sched, struct sched_node *node) {
    struct node_outside *outside = &node->outside;
    int64_t *booked = outside->booked.amount;
    sum_by_queue(sched, outside);
    booked[RESOURCE_CPUS] =
        whole_cpus(book_beyond_spare(outside, RESOURCE_CPUS, outside->use.spare_cpus_milli));
    booked[RESOURCE_MEMORY] =
        book_beyond_spare(outside, RESOURCE_MEMORY, outside->use.spare_memory_bytes);
    node->free.total.amount[RESOURCE_MEMORY] -= booked[RESOURCE_MEMORY];
    for (size_t i = 0; i < outside->n_charges; i++) {
        int64_t *cpus_milli = &outside->charges[i].booked.amount[RESOURCE_CPUS];
        *cpus_milli = whole_cpus(*cpus_milli);
    }
    const int gpu = find_gpu_resource(sched, node);
    if (gpu >= 0)
        book_gpus(node, gpu);
    outside->booked_mask = demand_of(&outside->booked).mask;
    sched->n_nodes_with_outside += outside->booked_mask != 0;
    if (node_is_active(node))
        outside_account(sched, node, 1);
}

void outside_clear(struct node_outside *outside) {
    for (size_t i = 0; i < outside->use.n_holders; i++) {
        free((char *)outside->use.holders[i].name);
        free((char *)outside->use.holders[i].queue);
    }
    free((struct outside_holder *)outside->use.holders);
    free(outside->charges);
    free(outside->plans);
    free(outside->orders);
}

/* Also allocates all that booking and planning need, so that they cannot fail. */
static int copy_use(const struct outside_use *use, struct node_outside *ret) {
    struct outside_holder *holders = calloc(use->n_holders + 1, sizeof(*holders));
    *ret = (struct node_outside){
        .use = {holders, 0, use->spare_cpus_milli, use->spare_memory_bytes},
        .charges = calloc(use->n_holders + 1, sizeof(*ret->charges)),
        .plans = calloc(use->n_holders + 1, sizeof(*ret->plans)),
        .orders = calloc(use->n_holders + 1, sizeof(*ret->orders)),
    };
    bool is_complete = holders && ret->charges && ret->plans && ret->orders;
    for (size_t i = 0; is_complete && i < use->n_holders; i++) {
        const struct outside_holder *given = &use->holders[i];
        holders[i] = *given;
        holders[i].name = strdup(given->name);
        holders[i].queue = given->queue ? strdup(given->queue) : NULL;
        ret->use.n_holders++;
        is_complete = holders[i].name && (holders[i].queue || !given->queue);
    }
    if (!is_complete)
        outside_clear(ret);
    return is_complete ? 0 : -ENOMEM;
}

/* Any queue's waiting tasks may have been kept out by the node's outside use, or may be now. */
static void follow_booking(struct sched *sched, struct sched_node *node) {
    sched->nodes_version++;
    sched->n_events++;
    for (size_t i = 0; i < sched->n_queues; i++)
        if (sched->queues[i]->waiting_users.count > 0) {
            sched->queues[i]->limits_may_stop = true;
            queue_touch(sched, sched->queues[i]);
        }
    const struct reservation *reservation = node->reservation;
    if (reservation && !reservation_suits(reservation->lane->shape, node))
        reservation_close(sched, reservation->lane->queue_user->queue);
    reservation_widen(sched, node);
    node_gain(sched, node);
}

int sched_node_set_outside(struct sched *sched, struct sched_node *node,
                           const struct outside_use *use) {
    struct node_outside copy;
    if (copy_use(use, &copy) < 0)
        return -ENOMEM;
    const bool was_booked = node->outside.booked_mask != 0;
    outside_unbook(sched, node);
    outside_clear(&node->outside);
    node->outside = copy;
    outside_book(sched, node);
    if (was_booked || node->outside.booked_mask)
        follow_booking(sched, node);
    plan_invalidate(sched, node);
    return 0;
}

const struct outside_use *sched_node_outside(const struct sched_node *node) {
    return &node->outside.use;
}

int64_t outside_amount(const struct outside_holder *holder, int resource) {
    if (resource == RESOURCE_CPUS)
        return holder->cpus_milli;
    return resource == RESOURCE_MEMORY ? holder->memory_bytes
                                       : __builtin_popcountll(holder->gpus) * MILLI;
}

resource_mask_t outside_bars(const struct sched_node *node, struct demand demand) {
    const resource_mask_t taken = node->outside.booked_mask & ~RESOURCE_BIT(RESOURCE_CPUS);
    return demand_exceeds_rest(demand_only(demand, taken), &node->capacity, &node->outside.booked);
}

int64_t outside_unqueued_part(const struct sched *sched, const struct queue *leaf) {
    const int64_t capacity = sched->capacity.amount[RESOURCE_CPUS];
    if (sched->unqueued_cpus_milli == 0 || capacity == 0)
        return 0;
    return mul_div(leaf->account[RESOURCE_CPUS].guarantee, sched->unqueued_cpus_milli, capacity);
}

static bool is_owed_cpus(const struct sched *sched, const struct queue *leaf) {
    const struct account *cpus = &leaf->account[RESOURCE_CPUS];
    const int64_t of_tasks =
        cpus->tally[TALLY_USED] - cpus->tally[TALLY_OUTSIDE] + cpus->tally[TALLY_CLAIMED];
    return cpus->guarantee > 0 &&
           (of_tasks == 0 || of_tasks < cpus->guarantee - outside_unqueued_part(sched, leaf));
}

bool outside_keeps_cpus(const struct sched *sched, const struct sched_node *node,
                        const struct lane *lane) {
    const int64_t outside = node->outside.booked.amount[RESOURCE_CPUS];
    const int64_t needed = lane->shape->demand.amount[RESOURCE_CPUS];
    return outside > 0 && needed > 0 &&
           needed + outside >
               node->free.total.amount[RESOURCE_CPUS] - node->claimed.amount[RESOURCE_CPUS] &&
           !is_owed_cpus(sched, lane->queue_user->queue);
}
