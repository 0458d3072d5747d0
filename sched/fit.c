/* Finds a node on which a task fits.
 *
 * A node that a shape did not fit cannot fit it until the node gains free resources. So nodes are
 * logged in the order of their latest gain, and each shape keeps its position in that log: a search
 * looks only at what has changed since the last one, however many nodes there are.
 *
 * In a full cluster only the log's latest node has anything free. Marks keep track of that, and
 * then most shapes need no search at all. */
#include "sched/internal.h"

static void compact_gains(struct sched *sched) {
    size_t count = 0;
    for (size_t i = 0; i < sched->n_gains; i++)
        if (sched->gains[i].node) {
            sched->gains[i].node->gain_position = count;
            sched->gains[count++] = sched->gains[i];
        }
    sched->n_gains = count;
}

void node_notice(struct sched *sched, struct sched_node *node) {
    if ((node->n_claims > 0 || node->reservation) && list_is_empty(&node->changed_link))
        list_append(&sched->changed_nodes, &node->changed_link);
}

static struct gain *gain_of(const struct sched *sched, const struct sched_node *node) {
    const size_t position = node->gain_position;
    return position < sched->n_gains && sched->gains[position].node == node
               ? &sched->gains[position]
               : NULL;
}

static void note_free(struct gain *gain, const struct sched_node *node) {
    const int64_t *free = node->free.total.amount;
    const int64_t *claimed = node->claimed.amount;
    gain->cpus_milli = MAX(free[RESOURCE_CPUS] - claimed[RESOURCE_CPUS], 0);
    gain->memory_bytes = MAX(free[RESOURCE_MEMORY] - claimed[RESOURCE_MEMORY], 0);
}

static uint64_t marks_within(const struct sched *sched, const struct gain *gain) {
    return ~(marks_beyond(sched, RESOURCE_CPUS, gain->cpus_milli) |
             marks_beyond(sched, RESOURCE_MEMORY, gain->memory_bytes));
}

void node_lose(struct sched *sched, const struct sched_node *node) {
    struct gain *gain = gain_of(sched, node);
    if (!gain)
        return;
    note_free(gain, node);
    if (gain->epoch == sched->epoch)
        sched->latest_marks &= marks_within(sched, gain);
}

void node_gain(struct sched *sched, struct sched_node *node) {
    struct gain *old = gain_of(sched, node);
    if (old && old->epoch == sched->epoch)
        sched->latest_marks = 0;
    if (old)
        *old = (struct gain){.epoch = old->epoch, .cpus_milli = -1};
    if (!list_is_empty(&node->suspended) && node_thaws(node)) {
        sched->borrowers_may_fit = true;
        if (list_is_empty(&node->thaw_link))
            list_append(&sched->thaw_nodes, &node->thaw_link);
    }
    if (!node_takes_work(node))
        return;
    if (sched->n_gains >= 2 * sched->n_nodes)
        compact_gains(sched);
    assert(sched->n_gains < sched->gains_capacity);
    node->gain_position = sched->n_gains++;
    sched->gains[node->gain_position] = (struct gain){.epoch = ++sched->epoch, .node = node};
    struct gain *gain = &sched->gains[node->gain_position];
    note_free(gain, node);
    sched->earlier_marks |= sched->latest_marks;
    sched->latest_marks = marks_within(sched, gain);

    sched->open_marks = SHAPE_MARKS;
    sched->claims_may_fit = sched->borrowers_may_fit = true;
    node_notice(sched, node);
}

/* The first entry that is no older than the cursor. */
static size_t cursor_position(const struct sched *sched, const struct cursor *cursor) {
    const size_t hint = cursor->position;
    if (hint < sched->n_gains && sched->gains[hint].epoch == cursor->epoch)
        return hint;
    size_t low = 0;
    size_t high = sched->n_gains;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (sched->gains[middle].epoch < cursor->epoch)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline bool has_amounts(const struct sched_node *node, struct demand demand) {
    MASK_FOREACH (r, demand.mask)
        if (demand.amount[r] > node->free.total.amount[r] - node->claimed.amount[r])
            return false;
    return true;
}

/* `shape` is NULL for a class's least demand. */
typedef bool node_test_t(struct sched *sched, struct sched_node *node, const struct shape *shape);

static inline struct sched_node *search(struct sched *sched, struct cursor *cursor,
                                        struct demand demand, const struct shape *shape,
                                        node_test_t *accepts) {
    struct sched_node *only = shape ? shape->key.node : NULL;
    if (only)
        return node_takes_work(only) && has_amounts(only, demand) && accepts(sched, only, shape)
                   ? only
                   : NULL;
    if (cursor->epoch > sched->epoch || sched->n_gains == 0)
        return NULL;
    const int64_t cpus_milli = demand.amount[RESOURCE_CPUS];
    const int64_t memory_bytes = demand.amount[RESOURCE_MEMORY];
    const struct gain *end = sched->gains + sched->n_gains;
    for (const struct gain *gain = sched->gains + cursor_position(sched, cursor); gain < end;
         gain++) {
        if (gain->cpus_milli < cpus_milli || gain->memory_bytes < memory_bytes)
            continue;
        struct sched_node *node = gain->node;
        if (has_amounts(node, demand) && (!shape || accepts(sched, node, shape))) {
            *cursor = (struct cursor){gain->epoch, (size_t)(gain - sched->gains)};
            return node;
        }
    }
    *cursor = (struct cursor){sched->epoch + 1, sched->n_gains};
    return NULL;
}

/* While a claim's victims die one by one, a new fraction would go on the very device that they are
 * leaving. */
static resource_mask_t devices_being_cleared(const struct sched_node *node, struct demand demand) {
    resource_mask_t cleared = 0;
    MASK_FOREACH (r, node->n_killed > node->n_stuck ? demand.mask & node->free.devices : 0)
        if (node->n_claims_for[r] > 0 && demand.amount[r] < MILLI)
            cleared |= RESOURCE_BIT(r);
    return cleared;
}

/* The node must have enough of each resource free. */
static inline enum sched_wait other_obstacle(struct sched *sched, struct sched_node *node,
                                             const struct shape *shape,
                                             resource_mask_t *ret_resources) {
    *ret_resources = 0;
    if (!shape_ends_before_closing(shape, node) ||
        (shape->key.exclusive && !shape_suits(shape, node)))
        return WAIT_NO_NODE;
    if (shape->demand.mask & node->free.devices)
        *ret_resources = free_resources_lack(&node->free, shape->demand, &node->claimed) |
                         devices_being_cleared(node, shape->demand);
    if (*ret_resources)
        return WAIT_FRAGMENTED;
    if (node->bars_borrowers)
        return WAIT_PRESSURE;
    if (!list_is_empty(&node->suspended) && (*ret_resources = thaw_denies(node, shape)))
        return WAIT_SUSPENDED_AHEAD;
    if (node->reservation)
        *ret_resources = reservation_denies(sched, node, shape);
    return *ret_resources ? WAIT_RESERVATION : WAIT_TURN;
}

enum sched_wait node_obstacle(struct sched *sched, struct sched_node *node,
                              const struct shape *shape, resource_mask_t *ret_resources) {
    *ret_resources = demand_exceeds_rest(shape->demand, &node->free.total, &node->claimed);
    return *ret_resources ? WAIT_RESOURCES : other_obstacle(sched, node, shape, ret_resources);
}

static inline bool accepts_ordinary(struct sched *sched, struct sched_node *node,
                                    const struct shape *shape) {
    resource_mask_t resources;
    const enum sched_wait obstacle = other_obstacle(sched, node, shape, &resources);
    if (obstacle == WAIT_RESERVATION)
        node->reservation->firm = true;
    return obstacle == WAIT_TURN;
}

static bool accepts_entitled(struct sched *sched UNUSED, struct sched_node *node,
                             const struct shape *shape) {
    return shape_suits(shape, node) &&
           !free_resources_lack(&node->free, shape->demand, &node->claimed);
}

/* The classes that need no search: they fit only the latest node, and nothing but amounts could
 * keep them off it. */
static uint64_t sure_marks(const struct sched *sched) {
    const uint64_t marks = sched->latest_marks & sched->plain_marks & ~sched->earlier_marks;
    const struct sched_node *node = marks ? sched->gains[sched->n_gains - 1].node : NULL;
    return node && !node->reservation && !node->bars_borrowers && node->n_claims == 0 &&
                   node->closes_at == USEC_NEVER && list_is_empty(&node->suspended) &&
                   !(node->free.devices & BASIC_RESOURCES)
               ? marks
               : 0;
}

struct sched_node *fit_ordinary(struct sched *sched, struct shape *shape) {
    if (!(shape->mark & sure_marks(sched)))
        return search(sched, &shape->ordinary, shape->demand, shape, accepts_ordinary);
    shape->ordinary = (struct cursor){sched->epoch, sched->n_gains - 1};
    return sched->gains[sched->n_gains - 1].node;
}

struct sched_node *fit_entitled(struct sched *sched, struct shape *shape) {
    return search(sched, &shape->entitled, shape->demand, shape, accepts_entitled);
}

/* A waiting shape of the class that fits some node, or NULL. */
static const struct shape *first_that_fits(struct sched *sched, struct shape_class *class) {
    if (class->n_shapes > 1 && !search(sched, &class->cursor, class->least, NULL, NULL))
        return NULL;
    LIST_FOREACH (struct shape, shape, &class->waiting, class_link)
        if (fit_ordinary(sched, shape))
            return shape;
    return NULL;
}

void fit_refresh_marks(struct sched *sched) {
    sched->open_marks &= sched->waiting_marks & (sched->latest_marks | sched->earlier_marks);
    MASK_FOREACH (i, sched->open_marks & ~sure_marks(sched)) {
        const uint64_t mark = UINT64_C(1) << i;
        const struct shape *shape = first_that_fits(sched, &sched->classes[i]);
        if (!shape) {
            sched->open_marks &= ~mark;
        } else if ((mark & sched->plain_marks) && shape->ordinary.epoch == sched->epoch) {
            sched->earlier_marks &= ~mark;
            sched->latest_marks |= mark;
        } else {
            sched->earlier_marks |= mark;
        }
    }
    sched->latest_marks &= sched->open_marks;
    sched->earlier_marks &= sched->open_marks;
}
