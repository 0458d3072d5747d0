/* Users, and what each holds and may hold in each queue. */
#include "base/text.h"
#include "sched/internal.h"

static void override_limit(struct resources *limit, const struct portions *portions,
                           const struct resources *capacity) {
    for (int r = 0; r < RESOURCE_MAX; r++) {
        const struct portion portion = portions_get(portions, r);
        /* A percentage of a resource that no node has is no limit. */
        if (portion.kind == PORTION_AMOUNT ||
            (portion.kind == PORTION_SHARE && capacity->amount[r]))
            limit->amount[r] = portion_amount(portion, capacity->amount[r]);
    }
}

static void apply_rules(const struct policy *policy, const char *user, const char *queue,
                        const struct resources *capacity, struct user_limits *limits) {
    for (size_t i = 0; i < policy->n_users; i++) {
        const struct user_policy *rule = &policy->users[i];
        const bool is_here =
            queue && rule->queue ? text_equal(rule->queue, queue) : rule->queue == queue;
        if (!is_here || !text_equal(rule->name, user))
            continue;
        if (rule->weight_milli > 0)
            limits->weight_milli = rule->weight_milli;
        override_limit(&limits->cap, &rule->user_max, capacity);
        override_limit(&limits->allotment, &rule->allotment, capacity);
    }
}

void user_limits_get(const struct sched *sched, const struct queue *leaf, const char *user,
                     const struct resources *capacity, struct user_limits *ret) {
    ret->weight_milli = MILLI;
    for (int r = 0; r < RESOURCE_MAX; r++)
        ret->cap.amount[r] = ret->allotment.amount[r] = PLENTY;
    override_limit(&ret->allotment, &sched->policy->allotment, capacity);
    override_limit(&ret->cap, &leaf->settings.user_max, capacity);
    apply_rules(sched->policy, user, NULL, capacity, ret);
    /* From the root down, so that the nearest setting wins. */
    for (const struct queue *queue = &sched->root; (queue = queue_child_toward(queue, leaf));)
        apply_rules(sched->policy, user, queue->path, capacity, ret);
}

static bool limits_anything(const struct resources *limit) {
    for (int r = 0; r < RESOURCE_MAX; r++)
        if (limit->amount[r] < PLENTY)
            return true;
    return false;
}

void queue_user_refresh_limits(const struct sched *sched, struct queue_user *queue_user) {
    struct user_limits limits;
    user_limits_get(sched, queue_user->queue, queue_user->user->name, &sched->capacity, &limits);
    if (queue_user_is_active(queue_user))
        queue_user->queue->active_weight_milli += limits.weight_milli - queue_user->weight_milli;
    queue_user->weight_milli = limits.weight_milli;
    queue_user->share = SHARE_UNKNOWN;
    queue_user->cap = limits.cap;
    queue_user->has_cap = limits_anything(&limits.cap);
    queue_user->user->allotment = limits.allotment;
    queue_user->user->has_allotment = limits_anything(&limits.allotment);
}

struct user *user_find(const struct sched *sched, const char *name) {
    HASH_FOREACH_MATCH (struct user, user, &sched->users, link, hash_string(name))
        if (text_equal(user->name, name))
            return user;
    return NULL;
}

static struct user *user_new(struct sched *sched, const char *name) {
    const size_t size = strlen(name) + 1;
    struct user *user = calloc(1, sizeof(*user) + size);
    if (!user)
        return NULL;
    memcpy(user->name, name, size);
    list_init(&user->in_queues);
    hash_insert(&sched->users, &user->link, hash_string(name));
    return user;
}

static struct queue_user *queue_user_new(struct sched *sched, struct queue *leaf, struct user *user,
                                         const char *name) {
    struct record *record;
    if (sorted_array_reserve(&leaf->waiting_users, leaf->n_users + 1) < 0 ||
        record_acquire(sched, leaf->path, name, &record) < 0)
        return NULL;
    struct queue_user *queue_user = calloc(1, sizeof(*queue_user));
    if (!queue_user)
        return NULL;
    queue_user->user = user ? user : user_new(sched, name);
    if (!queue_user->user) {
        free(queue_user);
        return NULL;
    }
    queue_user->queue = leaf;
    leaf->n_users++;
    queue_user->window_is_stale = true;
    queue_user->serial = ++sched->serial;
    list_append(&leaf->all_users, &queue_user->queue_link);
    list_append(&queue_user->user->in_queues, &queue_user->user_link);
    list_init(&queue_user->guaranteed);
    list_init(&queue_user->borrower_link);
    list_init(&queue_user->window_link);
    list_init(&queue_user->window);
    queue_user_refresh_limits(sched, queue_user);
    queue_user->record = record;
    record->queue_user = queue_user;
    outside_find_user(sched, queue_user);
    record_touch(sched, record);
    return queue_user;
}

/* It is on both lists, and either may be long, so the search ends with the shorter one. */
struct queue_user *queue_user_find(const struct user *user, const struct queue *leaf) {
    if (!user || !leaf)
        return NULL;
    struct queue_user *of_leaf = LIST_FIRST(&leaf->all_users, struct queue_user, queue_link);
    LIST_FOREACH (struct queue_user, of_user, &user->in_queues, user_link) {
        if (of_user->queue == leaf)
            return of_user;
        if (!of_leaf || of_leaf->user == user)
            return of_leaf;
        of_leaf = LIST_NEXT(&leaf->all_users, of_leaf, struct queue_user, queue_link);
    }
    return NULL;
}

int queue_user_acquire(struct sched *sched, const char *queue, const char *user,
                       struct queue_user **ret) {
    struct queue *leaf;
    const int r = queue_acquire_leaf(sched, queue, &leaf);
    if (r < 0)
        return r;
    struct user *known = user_find(sched, user);
    struct queue_user *queue_user = queue_user_find(known, leaf);
    if (!queue_user)
        queue_user = queue_user_new(sched, leaf, known, user);
    if (!queue_user)
        return -ENOMEM;
    queue_user->n_references++;
    *ret = queue_user;
    return 0;
}

void queue_user_release(struct sched *sched, struct queue_user *queue_user) {
    if (!queue_user || --queue_user->n_references > 0)
        return;
    assert(queue_user->n_lanes == 0 && !queue_user_is_active(queue_user));
    assert(list_is_empty(&queue_user->window));
    list_remove(&queue_user->queue_link);
    list_remove(&queue_user->user_link);
    list_remove(&queue_user->window_link);
    if (list_is_empty(&queue_user->user->in_queues)) {
        hash_remove(&sched->users, &queue_user->user->link);
        free(queue_user->user);
    }
    queue_user->queue->n_users--;
    queue_user->record->queue_user = NULL;
    record_touch(sched, queue_user->record);
    sorted_array_free(&queue_user->lanes);
    sorted_array_free(&queue_user->borrowed);
    free(queue_user);
}

bool queue_user_is_active(const struct queue_user *queue_user) {
    return queue_user->count[COUNT_RUNNING] > 0 || queue_user->count[COUNT_WAITING] > 0;
}

void queue_user_count(struct queue_user *queue_user, enum count count, int64_t change) {
    const bool was_active = queue_user_is_active(queue_user);
    if (!was_active)
        queue_user->active_serial = ++queue_user->queue->turn_serial;
    queue_user->count[count] += change;
    queue_count(queue_user->queue, count, change);
    queue_user->queue->active_weight_milli +=
        (queue_user_is_active(queue_user) - was_active) * queue_user->weight_milli;
}

static void note_release(struct sched *sched, const struct queue_user *queue_user,
                         const struct shape *shape) {
    if (shape->key.no_preempt && queue_user->user->has_allotment)
        LIST_FOREACH (struct queue_user, other, &queue_user->user->in_queues, user_link)
            queue_touch(sched, other->queue);
    ANCESTRY_FOREACH (queue, queue_user->queue)
        if (queue->has_ceiling && queue->count[COUNT_CLAIMS] > 0)
            LIST_FOREACH (struct sched_node, node, &sched->capped_nodes, capped_link) {
                list_remove(&node->capped_link);
                node_notice(sched, node);
            }
}

void queue_user_note_change(struct sched *sched, const struct queue_user *queue_user,
                            const struct shape *shape, int times) {
    sched->n_events++;
    queue_touch(sched, queue_user->queue);
    if (times < 0 && (shape->key.no_preempt || !list_is_empty(&sched->capped_nodes)))
        note_release(sched, queue_user, shape);
}

void queue_user_charge(struct sched *sched, struct queue_user *queue_user,
                       const struct shape *shape, enum tally tally, struct demand demand,
                       int times) {
    demand_add(&queue_user->held, demand, times);
    if (tally == TALLY_USED)
        record_touch(sched, queue_user->record);
    else
        demand_add(&queue_user->claimed, demand, times);
    queue_user->share = SHARE_UNKNOWN;
    if (shape->key.no_preempt)
        demand_add(&queue_user->user->pinned, demand, times);
    queue_tally(queue_user->queue, tally, demand, times);
    queue_user->queue->ratio_is_stale = true;
    queue_user_note_change(sched, queue_user, shape, times);
}

int64_t queue_user_memory_left(const struct queue_user *queue_user, const struct shape *shape) {
    const struct user *user = queue_user->user;
    int64_t bytes =
        queue_user->cap.amount[RESOURCE_MEMORY] - queue_user->held.amount[RESOURCE_MEMORY];
    if (shape->key.no_preempt)
        bytes = MIN(bytes,
                    user->allotment.amount[RESOURCE_MEMORY] - user->pinned.amount[RESOURCE_MEMORY]);
    ANCESTRY_FOREACH (queue, queue_user->queue)
        if (queue->has_ceiling)
            bytes = MIN(bytes, queue_headroom(queue, RESOURCE_MEMORY));
    return bytes;
}

double queue_user_limit(const struct queue_user *queue_user) {
    const double weight = (double)queue_user->weight_milli;
    const double equal = weight / (double)queue_user->queue->active_weight_milli;
    const double least =
        weight * (double)queue_user->queue->settings.min_user_share / (double)(MILLI * SHARE_WHOLE);
    return MAX(equal, least);
}

static double fraction_of_queue(const struct queue *queue, size_t resource, int64_t amount,
                                int64_t next) {
    const int64_t guarantee = queue->account[resource].guarantee;
    const int64_t use = guarantee - queue_unused_guarantee(queue, resource);
    return amount > 0 ? (double)amount / (double)MAX(guarantee, use + next) : 0;
}

double queue_user_fraction(const struct sched *sched, const struct queue_user *queue_user,
                           struct demand next) {
    double share = 0;
    MASK_FOREACH (r, sched->resources_in_use) {
        const double part = fraction_of_queue(queue_user->queue, r,
                                              queue_user_holding(queue_user, r), next.amount[r]);
        share = MAX(share, part);
    }
    return share;
}

double weighted_share_compute(const struct sched *sched, const struct queue_user *queue_user) {
    double share = 0;
    MASK_FOREACH (r, sched->resources_in_use) {
        const int64_t staying = queue_user_holding(queue_user, r) -
                                (queue_user->n_leaving > 0 ? queue_user->leaving.amount[r] : 0);
        const double part = (double)staying / (double)sched->capacity.amount[r];
        share = MAX(share, part);
    }
    return share / (double)queue_user->weight_milli;
}
