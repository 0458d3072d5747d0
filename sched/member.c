/* Users, and what each holds and may hold in each queue. */
#include "base/text.h"
#include "sched/internal.h"

static void override_limit(struct resources *limit, const struct portions *portions,
                           const struct resources *capacity) {
    for (int r = 0; r < RESOURCE_MAX; r++) {
        const struct portion portion = portions_get(portions, r);
        /* A share of what no node books limits nothing. */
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

/* From the root down, so that the nearest setting wins. */
static const struct queue *child_toward(const struct queue *ancestor, const struct queue *leaf) {
    ANCESTRY_FOREACH (queue, leaf)
        if (queue->parent == ancestor)
            return queue;
    return NULL;
}

void user_limits_get(const struct sched *sched, const struct queue *leaf, const char *user,
                     const struct resources *capacity, struct user_limits *ret) {
    ret->weight_milli = MILLI;
    for (int r = 0; r < RESOURCE_MAX; r++)
        ret->cap.amount[r] = ret->allotment.amount[r] = PLENTY;
    override_limit(&ret->allotment, &sched->policy->allotment, capacity);
    override_limit(&ret->cap, &leaf->settings.user_max, capacity);
    apply_rules(sched->policy, user, NULL, capacity, ret);
    for (const struct queue *queue = &sched->root; (queue = child_toward(queue, leaf));)
        apply_rules(sched->policy, user, queue->path, capacity, ret);
}

static bool limits_anything(const struct resources *limit) {
    for (int r = 0; r < RESOURCE_MAX; r++)
        if (limit->amount[r] < PLENTY)
            return true;
    return false;
}

void member_refresh_limits(const struct sched *sched, struct member *member) {
    struct user_limits limits;
    user_limits_get(sched, member->queue, member->user->name, &sched->capacity, &limits);
    if (member_is_active(member))
        member->queue->active_weight_milli += limits.weight_milli - member->weight_milli;
    member->weight_milli = limits.weight_milli;
    member->wealth = WEALTH_UNKNOWN;
    member->cap = limits.cap;
    member->has_cap = limits_anything(&limits.cap);
    member->user->allotment = limits.allotment;
    member->user->has_allotment = limits_anything(&limits.allotment);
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
    list_init(&user->members);
    hash_insert(&sched->users, &user->link, hash_string(name));
    return user;
}

static struct member *member_new(struct sched *sched, struct queue *leaf, struct user *user,
                                 const char *name) {
    if (sorted_array_reserve(&leaf->members, leaf->n_members + 1) < 0)
        return NULL;
    struct member *member = calloc(1, sizeof(*member));
    if (!member)
        return NULL;
    member->user = user ? user : user_new(sched, name);
    if (!member->user) {
        free(member);
        return NULL;
    }
    member->queue = leaf;
    leaf->n_members++;
    member->window_is_stale = true;
    member->serial = ++sched->serial;
    list_append(&leaf->all_members, &member->queue_link);
    list_append(&member->user->members, &member->user_link);
    list_init(&member->guaranteed);
    list_init(&member->borrower_link);
    list_init(&member->window_link);
    list_init(&member->window);
    member_refresh_limits(sched, member);
    return member;
}

struct member *member_find(const struct user *user, const struct queue *leaf) {
    if (user)
        LIST_FOREACH (struct member, member, &user->members, user_link)
            if (member->queue == leaf)
                return member;
    return NULL;
}

int member_acquire(struct sched *sched, const char *queue, const char *user, struct member **ret) {
    struct queue *leaf;
    const int r = queue_acquire_leaf(sched, queue, &leaf);
    if (r < 0)
        return r;
    struct user *known = user_find(sched, user);
    struct member *member = member_find(known, leaf);
    if (!member)
        member = member_new(sched, leaf, known, user);
    if (!member)
        return -ENOMEM;
    member->n_references++;
    *ret = member;
    return 0;
}

void member_release(struct sched *sched, struct member *member) {
    if (!member || --member->n_references > 0)
        return;
    list_remove(&member->queue_link);
    list_remove(&member->user_link);
    list_remove(&member->window_link);
    if (list_is_empty(&member->user->members)) {
        hash_remove(&sched->users, &member->user->link);
        free(member->user);
    }
    member->queue->n_members--;
    sorted_array_free(&member->lanes);
    sorted_array_free(&member->borrowed);
    free(member);
}

bool member_is_active(const struct member *member) {
    return member->count[COUNT_RUNNING] > 0 || member->count[COUNT_WAITING] > 0;
}

void member_count(struct member *member, enum count count, int64_t change) {
    const bool was_active = member_is_active(member);
    member->count[count] += change;
    queue_count(member->queue, count, change);
    member->queue->active_weight_milli +=
        (member_is_active(member) - was_active) * member->weight_milli;
}

static void note_release(struct sched *sched, const struct member *member,
                         const struct shape *shape) {
    if (shape->key.no_preempt && member->user->has_allotment)
        LIST_FOREACH (struct member, other, &member->user->members, user_link)
            queue_touch(sched, other->queue);
    ANCESTRY_FOREACH (queue, member->queue)
        if (queue->has_ceiling && queue->count[COUNT_CLAIMS] > 0)
            LIST_FOREACH (struct sched_node, node, &sched->capped_nodes, capped_link) {
                list_remove(&node->capped_link);
                node_notice(sched, node);
            }
}

void member_note_change(struct sched *sched, const struct member *member, const struct shape *shape,
                        int times) {
    sched->n_events++;
    queue_touch(sched, member->queue);
    if (times < 0 && (shape->key.no_preempt || !list_is_empty(&sched->capped_nodes)))
        note_release(sched, member, shape);
}

void member_charge(struct sched *sched, struct member *member, const struct shape *shape,
                   enum tally tally, struct demand demand, int times) {
    demand_add(&member->held, demand, times);
    member->wealth = WEALTH_UNKNOWN;
    if (shape->key.no_preempt)
        demand_add(&member->user->pinned, demand, times);
    queue_tally(member->queue, tally, demand, times);
    member->queue->ratio_is_stale = true;
    member_note_change(sched, member, shape, times);
}

double member_limit(const struct member *member) {
    const double weight = (double)member->weight_milli;
    const double equal = weight / (double)member->queue->active_weight_milli;
    const double least =
        weight * (double)member->queue->settings.min_user_share / (double)(MILLI * SHARE_WHOLE);
    return MAX(equal, least);
}

static double fraction_of_queue(const struct queue *queue, size_t resource, int64_t amount,
                                int64_t next) {
    const int64_t guarantee = queue->account[resource].guarantee;
    const int64_t use = guarantee - queue_unused_guarantee(queue, resource);
    return amount > 0 ? (double)amount / (double)MAX(guarantee, use + next) : 0;
}

double member_share(const struct sched *sched, const struct member *member, struct demand next) {
    double share = 0;
    MASK_FOREACH (r, sched->resources_in_use) {
        const double part =
            fraction_of_queue(member->queue, r, member->held.amount[r], next.amount[r]);
        share = MAX(share, part);
    }
    return share;
}

double member_weigh(const struct sched *sched, const struct member *member) {
    double share = 0;
    MASK_FOREACH (r, sched->resources_in_use) {
        const int64_t staying =
            member->held.amount[r] - (member->n_leaving > 0 ? member->leaving.amount[r] : 0);
        const double part = (double)staying / (double)sched->capacity.amount[r];
        share = MAX(share, part);
    }
    return share / (double)member->weight_milli;
}
