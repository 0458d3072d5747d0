/* Following a new policy, or a change in the capacity that it divides. */
#include "sched/internal.h"

#include <string.h>

int64_t portion_amount(struct portion portion, int64_t whole) {
    if (portion.kind == PORTION_UNSET)
        return PLENTY;
    return portion.kind == PORTION_SHARE ? mul_div(whole, portion.value, SHARE_WHOLE)
                                         : MIN(portion.value, PLENTY);
}

static bool is_leaner(const struct sched_node *node, const struct sched_node *other) {
    const int64_t *own = node->capacity.amount;
    if (own[RESOURCE_CPUS] == 0)
        return false;
    return !other || (__int128)own[RESOURCE_MEMORY] * other->capacity.amount[RESOURCE_CPUS] <
                         (__int128)other->capacity.amount[RESOURCE_MEMORY] * own[RESOURCE_CPUS];
}

static void total_nodes(struct sched *sched) {
    sched->capacity = sched->known_capacity = (struct resources){0};
    sched->shares_vmem = true;
    sched->leanest_node = NULL;
    for (size_t i = 0; i < sched->n_nodes; i++) {
        const struct sched_node *node = sched->nodes[i];
        const struct demand all = {node->capacity.amount, ALL_RESOURCES};
        demand_add(&sched->known_capacity, all, 1);
        demand_add(&sched->capacity, all, node_is_active(node));
        if (node->capacity.amount[RESOURCE_VMEM] == PLENTY)
            sched->shares_vmem = false;
        if (is_leaner(node, sched->leanest_node))
            sched->leanest_node = node;
    }
    if (!sched->shares_vmem)
        sched->capacity.amount[RESOURCE_VMEM] = sched->known_capacity.amount[RESOURCE_VMEM] = 0;
    sched->resources_in_use = demand_of(&sched->capacity).mask;
}

static void set_bounds(const struct sched *sched, struct queue *queue) {
    queue->bounds =
        queue->policy ? sched->bounds[queue->position]
                      : (struct queue_bounds){.ceiling = sched->capacity, .max_share = SHARE_WHOLE};
    /* Address space is shared out only if every node books it. */
    if (!sched->shares_vmem)
        queue->bounds.guarantee.amount[RESOURCE_VMEM] =
            queue->bounds.ceiling.amount[RESOURCE_VMEM] = PLENTY;
    for (int r = 0; r < RESOURCE_MAX; r++)
        queue->account[r].guarantee = queue->bounds.guarantee.amount[r];
    queue->has_ceiling = queue->parent && demand_exceeds(demand_of(&queue->parent->bounds.ceiling),
                                                         &queue->bounds.ceiling);
    queue->is_under_ceiling =
        queue->has_ceiling || (queue->parent && queue->parent->is_under_ceiling);
}

static void review_leaf(struct sched *sched, struct queue *leaf) {
    LIST_FOREACH (struct queue_user, queue_user, &leaf->all_users, queue_link) {
        queue_user_refresh_limits(sched, queue_user);
        window_touch(sched, queue_user);
        record_touch(sched, queue_user->record);
    }
    leaf->may_promote = leaf->may_be_overcommitted = true;
    leaf->ratio_is_stale = leaf->limits_may_stop = true;
    sched->longest_grace = MAX(sched->longest_grace, leaf->settings.grace);
    queue_touch(sched, leaf);
}

static void rebalance(struct sched *sched) {
    sched->bounds_are_stale = false;
    sched->bounds_version++;
    sched->n_events++;
    total_nodes(sched);
    record_touch(sched, sched->root.record);
    policy_divide(sched->policy, &sched->capacity, sched->bounds);
    policy_divide(sched->policy, &sched->known_capacity, sched->known_bounds);
    set_bounds(sched, &sched->root);
    sched->longest_grace = 0;
    for (size_t i = 0; i < sched->n_queues; i++) {
        set_bounds(sched, sched->queues[i]);
        if (sched->queues[i]->is_leaf)
            review_leaf(sched, sched->queues[i]);
    }
    for (size_t i = 0; i < sched->n_nodes; i++) {
        plan_invalidate(sched, sched->nodes[i]);
        node_gain(sched, sched->nodes[i]);
    }
}

void bounds_refresh(const struct sched *sched) {
    /* The cast is safe: every core is allocated, and the bounds are only a cache. */
    if (sched->bounds_are_stale)
        rebalance((struct sched *)sched);
}

/* Everything that a reload allocates, so that it can fail before it changes anything. */
struct reload {
    struct queue **queues;
    size_t capacity;
    struct queue_bounds *bounds;
    struct queue_bounds *known_bounds;
};

static void reload_abandon(struct sched *sched, struct reload *reload) {
    for (size_t i = 0; reload->queues && i < reload->capacity; i++)
        if (reload->queues[i] && !reload->queues[i]->parent)
            queue_free(sched, reload->queues[i]);
    free(reload->queues);
    free(reload->bounds);
    free(reload->known_bounds);
}

static size_t count_children(const struct queue_bounds *bounds, size_t parent) {
    size_t count = 0;
    for (int child = bounds[parent].first_child; child != QUEUE_NONE;
         child = bounds[child].next_sibling)
        count++;
    return count;
}

static int reload_prepare(struct sched *sched, const struct policy *policy, struct reload *reload) {
    reload->capacity = policy->n_queues + sched->n_queues;
    reload->queues = calloc(reload->capacity, sizeof(struct queue *));
    reload->bounds = calloc(policy->n_queues, sizeof(*reload->bounds));
    reload->known_bounds = calloc(policy->n_queues, sizeof(*reload->known_bounds));
    if (!reload->queues || !reload->bounds || !reload->known_bounds ||
        sorted_array_reserve(&sched->root.children, reload->capacity) < 0)
        return -ENOMEM;

    policy_divide(policy, &(struct resources){0}, reload->bounds);
    for (size_t i = 0; i < policy->n_queues; i++) {
        const bool is_leaf = reload->bounds[i].first_child == QUEUE_NONE;
        struct queue *old = queue_find(sched, policy->queues[i].path, is_leaf);
        reload->queues[i] = old ? old : queue_new(sched, policy->queues[i].path, is_leaf);
        if (!reload->queues[i] || sorted_array_reserve(&reload->queues[i]->children,
                                                       count_children(reload->bounds, i)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static void unhook(struct sched *sched, struct queue *queue) {
    queue->policy = NULL;
    queue->is_listed = false;
    sorted_array_empty(&queue->children);
    queue->parent = &sched->root;
    if (!queue->is_leaf) {
        memset(queue->account, 0, sizeof(queue->account));
        memset(queue->count, 0, sizeof(queue->count));
    }
}

static void adopt(struct sched *sched, struct queue *queue, const struct queue_policy *policy,
                  struct queue *parent) {
    if (!queue->parent)
        hash_insert(&sched->queues_by_path, &queue->path_link, hash_string(queue->path));
    const bool order_changes = queue->settings.priorities != policy->priorities;
    queue->parent = parent;
    queue->policy = policy;
    queue->settings = *policy;
    queue->settings.path = NULL;
    queue->settings.units = queue->settings.aliases = NULL;
    queue->settings.submit_acl = queue->settings.admin_acl = queue->settings.default_for = NULL;
    if (order_changes)
        waiting_resort(sched, queue);
    if (!queue->is_leaf)
        return;
    for (int tally = 0; tally < TALLY_COUNT; tally++) {
        const struct resources total = queue_total(queue, tally);
        queue_tally(parent, tally, (struct demand){total.amount, ALL_RESOURCES}, 1);
    }
    for (int count = 0; count < COUNT_COUNT; count++)
        queue_count(parent, count, queue->count[count]);
}

static void reload_apply(struct sched *sched, const struct policy *policy,
                         const struct reload *reload) {
    sorted_array_empty(&sched->root.children);
    for (size_t i = 0; i < sched->n_queues; i++)
        unhook(sched, sched->queues[i]);
    size_t count = 0;
    for (; count < policy->n_queues; count++) {
        const int parent = policy->queues[count].parent;
        adopt(sched, reload->queues[count], &policy->queues[count],
              parent == QUEUE_NO_PARENT ? &sched->root : reload->queues[parent]);
    }
    for (size_t i = 0; i < sched->n_queues; i++) {
        struct queue *queue = sched->queues[i];
        if (queue_has_drained(queue)) {
            hash_remove(&sched->queues_by_path, &queue->path_link);
            queue_free(sched, queue);
        } else if (!queue->policy) {
            reload->queues[count++] = queue;
        }
    }
    for (size_t i = 0; i < count; i++)
        reload->queues[i]->position = i;
    sched->n_queues = count;
}

int sched_set_policy(struct sched *sched, const struct policy *policy) {
    struct reload reload = {0};
    const int r = reload_prepare(sched, policy, &reload);
    if (r < 0) {
        reload_abandon(sched, &reload);
        return r;
    }
    for (size_t i = 0; i < sched->n_nodes; i++)
        outside_unbook(sched, sched->nodes[i]);
    reload_apply(sched, policy, &reload);
    free(sched->queues);
    free(sched->bounds);
    free(sched->known_bounds);
    sched->queues = reload.queues;
    sched->queues_capacity = reload.capacity;
    sched->bounds = reload.bounds;
    sched->known_bounds = reload.known_bounds;
    sched->policy = policy;
    sched->nodes_version++;
    for (size_t i = 0; i < sched->n_nodes; i++)
        outside_book(sched, sched->nodes[i]);
    sched->bounds_are_stale = true;
    return 0;
}
