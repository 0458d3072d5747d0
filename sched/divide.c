/* Guarantees and ceilings, from the root down, one resource at a time.
 *
 * A queue's guarantee is an interval within its parent's, measured in
 * billionths of a unit, and only the two ends are rounded to whole units. So children never total
 * more than their parent, and a guarantee that is whole in exact arithmetic (30% of a third of 10
 * CPUs) comes out whole. */
#include "base/macro.h"
#include "sched/policy.h"

typedef __int128 fine_t;
#define FINE ((fine_t)1000000000)
/* More than the divisions on any path from the root can lose. */
#define FINE_SLACK (FINE / 10000)

enum {
    /* In place of a resource: divide SHARE_WHOLE, ignoring the keys for single resources. */
    PLAIN_SHARES = -1
};

struct division {
    const struct policy *policy;
    struct queue_bounds *bounds;
    int resource;
};

struct stretch {
    fine_t start;
    fine_t length;
    fine_t ceiling;
};

struct sibling_totals {
    fine_t shares;
    fine_t amounts;
    fine_t weights;
};

static fine_t scale(fine_t value, fine_t numerator, fine_t denominator) {
    if (denominator == 0)
        return 0;
    /* In parts, since the plain product can pass 128 bits. */
    const fine_t whole = value / FINE * numerator;
    return whole / denominator * FINE +
           (whole % denominator * FINE + value % FINE * numerator) / denominator;
}

/* The slack keeps an exact half and a half that lost a billionth on the same side. */
static int64_t round_fine(fine_t value) {
    return (int64_t)((value + FINE / 2 + FINE_SLACK) / FINE);
}

static struct portion portion_in(const struct division *division, const struct portions *portions) {
    return division->resource == PLAIN_SHARES ? portions->all
                                              : portions_get(portions, division->resource);
}

static struct sibling_totals total_siblings(const struct division *division, int first) {
    struct sibling_totals totals = {0};
    for (int i = first; i != QUEUE_NONE; i = division->bounds[i].next_sibling) {
        const struct queue_policy *queue = &division->policy->queues[i];
        const struct portion capacity = portion_in(division, &queue->capacity);
        if (capacity.kind == PORTION_SHARE)
            totals.shares += capacity.value;
        else if (capacity.kind == PORTION_AMOUNT)
            totals.amounts += capacity.value;
        else
            totals.weights += queue->weight_milli;
    }
    return totals;
}

/* Percentages come first, amounts scale down to what those leave, and weights split the rest. */
static fine_t guarantee_of(const struct division *division, const struct queue_policy *queue,
                           const struct sibling_totals *totals, fine_t parent) {
    const struct portion capacity = portion_in(division, &queue->capacity);
    const fine_t whole = MAX(totals->shares, SHARE_WHOLE);
    if (capacity.kind == PORTION_SHARE)
        return scale(parent, capacity.value, whole);

    const fine_t after_shares = scale(parent, whole - totals->shares, whole);
    const fine_t for_amounts = MIN(after_shares, totals->amounts * FINE);
    if (capacity.kind == PORTION_AMOUNT)
        return scale(for_amounts, capacity.value, totals->amounts);
    return scale(after_shares - for_amounts, queue->weight_milli, totals->weights);
}

static fine_t ceiling_of(const struct division *division, const struct queue_policy *queue,
                         fine_t parent) {
    const struct portion limit = portion_in(division, &queue->max_capacity);
    if (limit.kind == PORTION_SHARE)
        return scale(parent, MIN(limit.value, SHARE_WHOLE), SHARE_WHOLE);
    return limit.kind == PORTION_AMOUNT ? MIN(parent, limit.value * FINE) : parent;
}

static void record(const struct division *division, struct stretch *own,
                   struct queue_bounds *bounds) {
    const int resource = division->resource;
    if (resource == PLAIN_SHARES) {
        bounds->share = (share_t)((own->length + FINE_SLACK) / FINE);
        bounds->max_share = (share_t)((own->ceiling + FINE_SLACK) / FINE);
        return;
    }
    bounds->cut_to_ceiling[resource] = own->length > own->ceiling + FINE_SLACK;
    own->length = MIN(own->length, own->ceiling);
    const int64_t guarantee = round_fine(own->start + own->length) - round_fine(own->start);
    bounds->guarantee.amount[resource] = guarantee;
    bounds->ceiling.amount[resource] = MAX(guarantee, round_fine(own->ceiling));
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree, which the reader limits */
static void divide_among(const struct division *division, int first, const struct stretch *parent) {
    const struct sibling_totals totals = total_siblings(division, first);
    fine_t start = parent->start;
    for (int i = first; i != QUEUE_NONE; i = division->bounds[i].next_sibling) {
        const struct queue_policy *queue = &division->policy->queues[i];
        struct stretch own = {
            .start = start,
            .length = guarantee_of(division, queue, &totals, parent->length),
            .ceiling = ceiling_of(division, queue, parent->ceiling),
        };
        record(division, &own, &division->bounds[i]);
        divide_among(division, division->bounds[i].first_child, &own);
        start += own.length;
    }
}

/* Returns the first queue at the top. */
static int link_tree(const struct policy *policy, struct queue_bounds *bounds) {
    for (size_t i = 0; i < policy->n_queues; i++)
        bounds[i] = (struct queue_bounds){.first_child = QUEUE_NONE};

    int first_at_top = QUEUE_NONE;
    for (int i = (int)policy->n_queues - 1; i >= 0; i--) {
        const int parent = policy->queues[i].parent;
        int *first = parent == QUEUE_NO_PARENT ? &first_at_top : &bounds[parent].first_child;
        bounds[i].next_sibling = *first;
        *first = i;
    }
    return first_at_top;
}

void policy_divide(const struct policy *policy, const struct resources *capacity,
                   struct queue_bounds *ret_bounds) {
    const int first = link_tree(policy, ret_bounds);
    for (int resource = PLAIN_SHARES; resource < RESOURCE_MAX; resource++) {
        const int64_t total = resource == PLAIN_SHARES ? SHARE_WHOLE : capacity->amount[resource];
        const struct division division = {policy, ret_bounds, resource};
        const struct stretch root = {.length = total * FINE, .ceiling = total * FINE};
        if (total > 0)
            divide_among(&division, first, &root);
    }
}
