/* What the caller tells the core about nodes. */
#include "base/array.h"
#include "base/text.h"
#include "sched/internal.h"

#include <assert.h>
#include <string.h>

/* Pressure averages lag, so a node takes borrowed tasks again only after this long without
 * pressure. */
#define PRESSURE_HOLD_OFF (60 * USEC_PER_SEC)

static struct sched_node *node_find(const struct sched *sched, const char *name) {
    HASH_FOREACH_MATCH (struct sched_node, node, &sched->nodes_by_name, name_link,
                        hash_string(name))
        if (text_equal(node->name, name))
            return node;
    return NULL;
}

struct node_span nodes_allowed(const struct sched *sched, struct sched_node *const *only) {
    return *only ? (struct node_span){only, 1} : (struct node_span){sched->nodes, sched->n_nodes};
}

static struct sched_node *node_new(struct sched *sched, const char *name) {
    if (ARRAY_RESERVE(sched->nodes, sched->nodes_capacity, sched->n_nodes + 1) < 0 ||
        ARRAY_RESERVE(sched->gains, sched->gains_capacity, 2 * (sched->n_nodes + 1)) < 0)
        return NULL;
    AUTO_FREE char *copy = strdup(name);
    struct sched_node *node = copy ? calloc(1, sizeof(*node)) : NULL;
    if (!node)
        return NULL;
    node->name = MOVE(copy);
    list_init(&node->suspended);
    list_init(&node->leftovers);
    list_init(&node->changed_link);
    list_init(&node->capped_link);
    list_init(&node->thaw_link);
    list_init(&node->reserved_link);
    list_init(&node->surplus_link);
    list_init(&node->orders_link);
    node->last_reclaim = INT64_MIN;
    node->closes_at = node->time_left = USEC_NEVER;
    node->plan_timer.kind = TIMER_PLAN;
    node->pressure_timer.kind = TIMER_PRESSURE;
    sched->nodes[sched->n_nodes++] = node;
    sched->n_active_nodes++;
    hash_insert(&sched->nodes_by_name, &node->name_link, hash_string(name));
    return node;
}

int node_reserve_run(struct sched_node *node) {
    if (ARRAY_RESERVE(node->runs, node->runs_capacity, node->n_runs + 2) < 0)
        return -ENOMEM;
    node->runs[node->n_runs] = NULL;
    return 0;
}

void node_add_run(struct sched_node *node, struct sched_run *run) {
    assert(node->n_runs + 1 < node->runs_capacity);
    node->runs[node->n_runs++] = run;
    node->runs[node->n_runs] = NULL;
}

/* Searches from the end, because a reclaim takes the newest runs. The others keep their order. */
void node_remove_run(struct sched_node *node, const struct sched_run *run) {
    uint32_t i = node->n_runs;
    do
        assert(i > 0);
    while (node->runs[--i] != run);
    memmove(&node->runs[i], &node->runs[i + 1], (node->n_runs-- - i) * sizeof(struct sched_run *));
}

void node_discard(struct sched *sched, struct sched_node *node) {
    LIST_FOREACH (struct leftover, leftover, &node->leftovers, link) {
        leftover->queue->n_leftovers--;
        free(leftover);
    }
    outside_clear(&node->outside);
    operations_release_name(sched, node->name);
    free(node->runs);
    free(node->free.loads);
    free(node);
}

static resource_mask_t device_resources(const struct sched_node_spec *spec) {
    resource_mask_t devices = 0;
    for (int r = 0; r < RESOURCE_MAX; r++)
        if (spec->is_devices[r])
            devices |= RESOURCE_BIT(r);
    return devices;
}

static void set_capacity(struct sched_node *node, const struct sched_node_spec *spec) {
    struct resources capacity = spec->capacity;
    if (capacity.amount[RESOURCE_VMEM] == 0 || capacity.amount[RESOURCE_VMEM] > PLENTY)
        capacity.amount[RESOURCE_VMEM] = PLENTY;
    node->free.devices = device_resources(spec);
    MASK_FOREACH (r, node->free.devices)
        node->free.loads->count[r] = (uint8_t)MIN(capacity.amount[r] / MILLI, DEVICES_MAX);
    for (int r = 0; r < RESOURCE_MAX; r++)
        node->free.total.amount[r] += capacity.amount[r] - node->capacity.amount[r];
    node->capacity = capacity;
}

void node_follow_change(struct sched *sched, struct sched_node *node) {
    sched->nodes_version++;
    sched->bounds_are_stale = true;
    node->knows_reserved_start = false;
    struct tree_link *next;
    for (struct tree_link *link = node->claims.first; link; link = next) {
        struct claim *claim = CONTAINER_OF(link, struct claim, node_link);
        next = tree_next(link);
        if (claim_suits(claim, node))
            continue;
        if (claim->run)
            claim_close(sched, claim);
        else
            claim_move(sched, claim, NULL);
    }
    if (node->reservation && !reservation_suits(node->reservation->lane->shape, node))
        reservation_close(sched, node->reservation->lane->queue_user->queue);
    reservation_widen(sched, node);
    node_gain(sched, node);
}

int sched_node_put(struct sched *sched, const struct sched_node_spec *spec,
                   struct sched_node **ret_node) {
    struct sched_node *node = node_find(sched, spec->name);
    AUTO_FREE struct device_loads *loads = NULL;
    if (device_resources(spec) && !(node && node->free.loads)) {
        loads = calloc(1, sizeof(*loads));
        if (!loads)
            return -ENOMEM;
    }
    if (!node)
        node = node_new(sched, spec->name);
    if (!node)
        return -ENOMEM;
    if (loads)
        node->free.loads = MOVE(loads);
    outside_unbook(sched, node);
    set_capacity(node, spec);
    outside_book(sched, node);
    node_follow_change(sched, node);
    *ret_node = node;
    return 0;
}

static void leftover_account(struct sched *sched, struct queue *leaf, int64_t bytes) {
    const struct resources memory = {.amount[RESOURCE_MEMORY] = bytes};
    queue_tally(leaf, TALLY_USED, (struct demand){memory.amount, RESOURCE_BIT(RESOURCE_MEMORY)}, 1);
    queue_count(leaf, COUNT_LEFTOVER_BYTES, bytes);
    leaf->may_promote = leaf->ratio_is_stale = true;
    queue_touch(sched, leaf);
}

static void node_account(struct sched *sched, struct sched_node *node, int times) {
    RUNS_FOREACH (run, node)
        run_account(sched, run, times);
    LIST_FOREACH (struct leftover, leftover, &node->leftovers, link)
        leftover_account(sched, leftover->queue, times * leftover->bytes);
    outside_account(sched, node, times);
}

void sched_node_set_state(struct sched *sched, struct sched_node *node, enum node_state state) {
    const bool was_active = node_is_active(node);
    if (was_active && state != NODE_ACTIVE) {
        node_account(sched, node, -1);
        sched->n_active_nodes--;
    }
    node->state = state;
    if (!was_active && state == NODE_ACTIVE) {
        node_account(sched, node, 1);
        sched->n_active_nodes++;
    }
    if (was_active != node_is_active(node))
        node_follow_change(sched, node);
    else if (!was_active)
        node_gain(sched, node);
}

void sched_node_set_away(struct sched *sched, struct sched_node *node, bool is_away) {
    if (node->is_away == is_away)
        return;
    node->is_away = is_away;
    node_follow_change(sched, node);
}

bool sched_node_could_hold(const struct sched_node *node, const struct resources *request) {
    return !demand_exceeds(demand_of(request), &node->capacity);
}

/* The other nodes keep their order, because it breaks ties. */
static void unlist(struct sched *sched, struct sched_node *node) {
    size_t count = 0;
    for (size_t i = 0; i < sched->n_nodes; i++)
        if (sched->nodes[i] != node)
            sched->nodes[count++] = sched->nodes[i];
    sched->n_nodes = count;
    hash_remove(&sched->nodes_by_name, &node->name_link);
    list_remove(&node->changed_link);
    list_remove(&node->capped_link);
    list_remove(&node->thaw_link);
    list_remove(&node->reserved_link);
    list_remove(&node->surplus_link);
    list_remove(&node->orders_link);
}

int sched_node_remove(struct sched *sched, struct sched_node *node) {
    if (node->n_runs > 0 || node->n_shapes > 0)
        return -EBUSY;
    sched_node_set_state(sched, node, NODE_DECOMMISSIONED);
    outside_unbook(sched, node);
    timer_move(sched, &node->plan_timer, USEC_NEVER);
    timer_move(sched, &node->pressure_timer, USEC_NEVER);
    unlist(sched, node);
    sched->bounds_are_stale = true;
    node_discard(sched, node);
    return 0;
}

void sched_node_set_pressure(struct sched *sched, struct sched_node *node, bool short_of_memory,
                             usec_t now) {
    if (node->is_short == short_of_memory)
        return;
    node->is_short = short_of_memory;
    node->bars_borrowers = true;
    if (node->n_sharing_claims > 0)
        plan_invalidate(sched, node);
    timer_move(sched, &node->pressure_timer,
               short_of_memory ? now : usec_add(now, PRESSURE_HOLD_OFF));
}

void sched_node_set_swap(struct sched *sched, struct sched_node *node, int64_t swap_bytes) {
    if (node->swap_bytes == swap_bytes)
        return;
    node->swap_bytes = swap_bytes;
    review_note_gain(sched);
    plan_invalidate(sched, node);
}

static struct leftover *leftover_find(const struct sched_node *node, const char *queue) {
    LIST_FOREACH (struct leftover, leftover, &node->leftovers, link)
        if (text_equal(leftover->queue->path, queue))
            return leftover;
    return NULL;
}

static struct leftover *leftover_new(struct sched *sched, struct sched_node *node,
                                     const char *queue) {
    AUTO_FREE struct leftover *leftover = calloc(1, sizeof(*leftover));
    if (!leftover || queue_acquire_leaf(sched, queue, &leftover->queue) < 0)
        return NULL;
    leftover->queue->n_leftovers++;
    list_append(&node->leftovers, &leftover->link);
    return MOVE(leftover);
}

int sched_node_set_leftover(struct sched *sched, struct sched_node *node, const char *queue,
                            int64_t memory_bytes) {
    struct leftover *leftover = leftover_find(node, queue);
    const int64_t growth = memory_bytes - (leftover ? leftover->bytes : 0);
    if (growth == 0)
        return 0;
    if (!leftover)
        leftover = leftover_new(sched, node, queue);
    if (!leftover)
        return -ENOMEM;

    leftover->bytes = memory_bytes;
    node->free.total.amount[RESOURCE_MEMORY] -= growth;
    node->knows_reserved_start = false;
    if (node_is_active(node))
        leftover_account(sched, leftover->queue, growth);
    if (memory_bytes == 0) {
        leftover->queue->n_leftovers--;
        list_remove(&leftover->link);
        free(leftover);
    }
    reservation_widen(sched, node);
    plan_invalidate(sched, node);
    node_gain(sched, node);
    return 0;
}
