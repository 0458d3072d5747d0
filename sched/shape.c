/* Shapes: requests that tasks share, so that what is learnt about one task's fit holds for all. */
#include "sched/internal.h"

#include <string.h>

static struct shape_class *class_of(struct sched *sched, const struct shape *shape) {
    return &sched->classes[__builtin_ctzll(shape->mark)];
}

/* Shapes share a class only when there are more shapes than classes. */
static size_t choose_class(struct sched *sched) {
    const uint64_t unused = SHAPE_MARKS & ~sched->live_marks;
    return unused ? (size_t)__builtin_ctzll(unused) : sched->next_class++ % SHAPE_CLASSES;
}

static void add_threshold(struct thresholds *thresholds, int64_t amount, uint64_t mark) {
    size_t i = 0;
    thresholds->marks |= mark;
    while (i < thresholds->n_steps && thresholds->steps[i].amount > amount)
        i++;
    if (i == thresholds->n_steps || thresholds->steps[i].amount < amount) {
        memmove(&thresholds->steps[i + 1], &thresholds->steps[i],
                (thresholds->n_steps++ - i) * sizeof(struct threshold));
        thresholds->steps[i] =
            (struct threshold){amount, i > 0 ? thresholds->steps[i - 1].marks : 0};
    }
    for (; i < thresholds->n_steps; i++)
        thresholds->steps[i].marks |= mark;
}

static void build_thresholds(struct sched *sched) {
    MASK_FOREACH (r, sched->asked_resources) {
        sched->thresholds[r].marks = 0;
        sched->thresholds[r].n_steps = 0;
    }
    sched->asked_resources = 0;
    MASK_FOREACH (i, sched->live_marks) {
        const struct shape_class *class = &sched->classes[i];
        MASK_FOREACH (r, class->least.mask) {
            add_threshold(&sched->thresholds[r], class->least.amount[r], UINT64_C(1) << i);
            sched->asked_resources |= RESOURCE_BIT(r);
        }
    }
}

static bool is_plain(const struct shape *shape) {
    return !(shape->demand.mask & ~BASIC_RESOURCES) && !shape->key.node && !shape->key.exclusive;
}

static void join_class(struct sched *sched, struct shape *shape) {
    shape->mark = UINT64_C(1) << choose_class(sched);
    struct shape_class *class = class_of(sched, shape);
    class->cursor = (struct cursor){0};
    sched->live_marks |= shape->mark;
    sched->plain_marks &= ~shape->mark;
    if (class->n_shapes == 0 && is_plain(shape))
        sched->plain_marks |= shape->mark;
    if (class->n_shapes++ == 0)
        class->least_amounts = shape->key.request;
    else if (!demand_exceeds(class->least, &shape->key.request))
        return;
    for (int r = 0; r < RESOURCE_MAX; r++)
        class->least_amounts.amount[r] =
            MIN(class->least_amounts.amount[r], shape->key.request.amount[r]);
    class->least = demand_of(&class->least_amounts);
    build_thresholds(sched);
}

int shape_acquire(struct sched *sched, const struct shape_key *key, struct shape **ret_shape) {
    const uint64_t hash = hash_bytes(key, sizeof(*key));
    HASH_FOREACH_MATCH (struct shape, known, &sched->shapes, link, hash)
        if (memcmp(&known->key, key, sizeof(*key)) == 0) {
            known->n_references++;
            *ret_shape = known;
            return 0;
        }

    struct shape *shape = malloc(sizeof(*shape));
    if (!shape)
        return -ENOMEM;
    *shape = (struct shape){.key = *key, .n_references = 1, .next_node = (size_t)hash};
    shape->demand = demand_of(&shape->key.request);
    list_init(&shape->class_link);
    list_init(&shape->claimed_link);
    join_class(sched, shape);
    closings_note_shape(sched, shape);
    if (key->node)
        key->node->n_shapes++;
    hash_insert(&sched->shapes, &shape->link, hash);
    *ret_shape = shape;
    return 0;
}

void shape_release(struct sched *sched, struct shape *shape) {
    if (!shape || --shape->n_references > 0)
        return;
    assert(shape->n_lanes == 0 && !shape->claims.first);
    if (--class_of(sched, shape)->n_shapes == 0)
        sched->live_marks &= ~shape->mark;
    if (shape->key.node)
        shape->key.node->n_shapes--;
    hash_remove(&sched->shapes, &shape->link);
    free(shape);
}

void shape_count_lanes(struct sched *sched, struct shape *shape, int change) {
    struct shape_class *class = class_of(sched, shape);
    if (change > 0 && shape->n_lanes++ == 0) {
        list_append(&class->waiting, &shape->class_link);
        sched->waiting_marks |= shape->mark;
        sched->open_marks |= shape->mark;
        sched->earlier_marks |= shape->mark;
    } else if (change < 0 && --shape->n_lanes == 0) {
        list_remove(&shape->class_link);
        if (list_is_empty(&class->waiting))
            sched->waiting_marks &= ~shape->mark;
    }
}

/* An exclusive task has a node to itself by asking for all of its CPUs. */
bool shape_suits_but_for_time(const struct shape *shape, const struct sched_node *node) {
    if (shape->key.exclusive &&
        shape->key.request.amount[RESOURCE_CPUS] != node->capacity.amount[RESOURCE_CPUS])
        return false;
    if (shape->key.node && shape->key.node != node)
        return false;
    return node_takes_work(node) && !demand_exceeds(shape->demand, &node->capacity);
}

void shape_find_suitable_node(const struct sched *sched, struct shape *shape) {
    shape->suitable_version = sched->nodes_version;
    shape->suitable_node = shape->unbarred_node = NULL;
    const struct node_span nodes = nodes_allowed(sched, &shape->key.node);
    for (size_t i = 0; i < nodes.count && !shape->unbarred_node; i++)
        if (shape_suits(shape, nodes.at[i])) {
            shape->suitable_node = nodes.at[i];
            shape->unbarred_node = outside_bars(nodes.at[i], shape->demand) ? NULL : nodes.at[i];
        }
}

size_t shape_node_count(const struct sched *sched, const struct shape *shape) {
    return nodes_allowed(sched, &shape->key.node).count;
}

struct sched_node *shape_next_node(const struct sched *sched, struct shape *shape) {
    const struct node_span nodes = nodes_allowed(sched, &shape->key.node);
    if (++shape->next_node >= nodes.count)
        shape->next_node %= nodes.count;
    return nodes.at[shape->next_node];
}
