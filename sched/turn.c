/* Queues take turns at what their guarantees cover only in part, such as one GPU among three.
 *
 * A task straddles its queue's guarantee if the queue is below it, and would be well past it with
 * the task. Such a task is never entitled. When resources come free, it goes before the tasks of
 * any queue that has had more of its own guarantee lately. */
#include "sched/internal.h"

#include <math.h>

/* Of its guarantee. A queue that always has work gets all of it in time. */
#define STARVED 0.25
/* Keeps the times in struct pace from overflowing. */
#define LONGEST_STRETCH 1000.0

enum {
    /* Bounds the cost of a start where hundreds of queues take turns. */
    CONTENDERS_MAX = 32
};

struct contender {
    struct lane *lane;
    int resource;
};

static bool straddles(const struct queue *leaf, size_t resource, int64_t amount) {
    const int64_t unused = queue_entitlement(leaf, resource);
    return unused > 0 && amount > unused && amount > leaf->account[resource].guarantee / FINE_GRAIN;
}

/* The last such resource is taken, since a GPU is scarcer than the CPUs that go with it. For the
 * same reason, a turn at CPUs is none at a GPU. */
int turn_straddled(const struct queue *leaf, struct demand demand) {
    int straddled = SCHED_NO_RESOURCE;
    MASK_FOREACH (r, demand.mask) {
        if (r >= RESOURCE_FIRST_NAMED && queue_entitlement(leaf, r) <= 0)
            return SCHED_NO_RESOURCE;
        if (straddles(leaf, r, demand.amount[r]))
            straddled = (int)r;
    }
    return straddled;
}

void turn_note_start(const struct sched *sched, const struct sched_run *run) {
    if (!list_is_empty(&run->queue->turn_link) && run->is_borrowed)
        run->queue->pace.contending_since = sched->now;
}

void turn_note_end(const struct sched_run *run) {
    struct queue *leaf = run->queue;
    if (!run->is_borrowed || run->is_killed || run_is_suspended(run))
        return;
    MASK_FOREACH (r, run->shape->demand.mask) {
        const struct account *account = &leaf->account[r];
        const int64_t amount = run->shape->demand.amount[r];
        const int64_t rest = account->guarantee - (account->tally[TALLY_USED] - amount);
        if (rest > 0 && amount > rest && amount > account->guarantee / FINE_GRAIN) {
            leaf->pace.ended_start = run->started + run->suspended_for;
            leaf->pace.ended_stretch = (double)amount / (double)rest;
        }
    }
}

/* A rest makes up only for the time in which another queue waited, and only where recent use would
 * forget much of that. */
static void take_ended(const struct sched *sched, struct queue *leaf) {
    struct pace *pace = &leaf->pace;
    const struct list *all = &sched->turn_queues;
    const bool has_rival =
        !list_is_empty(all) && (all->next != &leaf->turn_link || all->previous != &leaf->turn_link);
    const usec_t contested_since = has_rival ? sched->turns_since : sched->now;
    const double stretch = MIN(pace->ended_stretch, LONGEST_STRETCH);
    const usec_t contested = sched->now - MAX(contested_since, pace->ended_start);
    pace->period = (usec_t)((double)(sched->now - pace->ended_start) * stretch);
    if (contested > sched->policy->half_life / FINE_GRAIN)
        pace->rests_until = sched->now + (usec_t)((double)contested * (stretch - 1));
    pace->ended_stretch = 0;
}

void turn_note_change(struct sched *sched, struct queue *leaf) {
    bool contends = false;
    MASK_FOREACH (r, leaf->is_coarse ? sched->resources_in_use : 0)
        contends |= straddles(leaf, r, leaf->largest.amount[r]);
    if (contends && list_is_empty(&leaf->turn_link)) {
        if (list_is_empty(&sched->turn_queues))
            sched->turns_since = sched->now;
        list_append(&sched->turn_queues, &leaf->turn_link);
        leaf->pace.contending_since = sched->now;
    } else if (!contends && !list_is_empty(&leaf->turn_link)) {
        list_remove(&leaf->turn_link);
        leaf->pace.contending_since = USEC_NEVER;
    }
    if (leaf->pace.ended_stretch > 0)
        take_ended(sched, leaf);
}

/* -1 if its turn is overdue, 1 while it rests, and otherwise 0. */
static int compare_pace(const struct sched *sched, const struct queue *leaf) {
    const struct pace *pace = &leaf->pace;
    if (sched->now < pace->rests_until)
        return 1;
    const usec_t longest = MAX(2 * pace->period, leaf->settings.least_turn);
    return -(pace->period > 0 && sched->now - longest >= pace->contending_since);
}

static double standing(const struct sched *sched, const struct queue *queue, int resource) {
    const int64_t guarantee = queue->account[resource].guarantee;
    return guarantee > 0 ? queue_recent(sched, queue, (size_t)resource) / (double)guarantee
                         : HUGE_VAL;
}

static bool is_starved(const struct sched *sched, const struct queue *leaf, int resource) {
    return recent_amount(sched, standing(sched, leaf, resource), (size_t)resource) < STARVED;
}

/* The branches are compared where they part, so that a parent's share is kept within it. A starved
 * leaf is not made to pay for what its siblings have had. */
bool turn_is_behind(const struct sched *sched, const struct queue *leaf, int resource,
                    const struct queue *other, int other_resource, double factor) {
    if (leaf == other)
        return false;
    /* The pace decides who starts next, but interrupts nobody. */
    const int pace = compare_pace(sched, leaf) - compare_pace(sched, other);
    if (pace > 0 || (pace < 0 && factor == 1))
        return pace < 0;
    if (leaf->parent != other->parent &&
        (is_starved(sched, leaf, resource) || is_starved(sched, other, other_resource)))
        return standing(sched, leaf, resource) * factor < standing(sched, other, other_resource);
    while (!queue_is_within(other, leaf->parent))
        leaf = leaf->parent;
    return standing(sched, leaf, resource) * factor <
           standing(sched, queue_child_toward(leaf->parent, other), other_resource);
}

bool turn_accepts(struct sched *sched, const struct lane *lane, void *userdata UNUSED) {
    struct verdict verdict;
    if (!lane_may_borrow(lane) || lane->is_kept_out ||
        turn_straddled(lane->queue_user->queue, lane->shape->demand) == SCHED_NO_RESOURCE)
        return false;
    lane_check_limits(sched, lane, &verdict);
    return verdict.wait == WAIT_TURN;
}

struct lane *turn_lane(struct sched *sched, const struct queue *leaf) {
    struct lane *reserving = leaf->reservation.lane;
    if (reserving && turn_accepts(sched, reserving, NULL))
        return reserving;
    return next_task_pick(sched, leaf, SHAPE_MARKS, turn_accepts, NULL);
}

/* Between equals, the larger guarantee goes first. */
bool turn_comes_before(const struct sched *sched, const struct queue *leaf, int resource,
                       const struct queue *other, int other_resource) {
    if (turn_is_behind(sched, leaf, resource, other, other_resource, 1))
        return true;
    if (turn_is_behind(sched, other, other_resource, leaf, resource, 1))
        return false;
    const int64_t own = leaf->account[resource].guarantee;
    const int64_t theirs = other->account[resource].guarantee;
    return own != theirs ? own > theirs : leaf->position < other->position;
}

/* Returns how many there are, in no order. */
static size_t gather(struct sched *sched, struct contender ret[CONTENDERS_MAX]) {
    size_t count = 0;
    LIST_FOREACH (struct queue, leaf, &sched->turn_queues, turn_link) {
        struct lane *lane = turn_lane(sched, leaf);
        const int resource = lane ? turn_straddled(leaf, lane->shape->demand) : SCHED_NO_RESOURCE;
        if (resource >= 0)
            ret[count++] = (struct contender){lane, resource};
        if (count == CONTENDERS_MAX)
            break;
    }
    return count;
}

/* Adds one to the `count` that are in the order of their turns. Comparing two is dear, so callers
 * add only those that they have a use for. */
static void insert_by_turn(const struct sched *sched, struct contender *ordered, size_t count,
                           struct contender added) {
    for (; count > 0 && turn_comes_before(sched, added.lane->queue_user->queue, added.resource,
                                          ordered[count - 1].lane->queue_user->queue,
                                          ordered[count - 1].resource);
         count--)
        ordered[count] = ordered[count - 1];
    ordered[count] = added;
}

const struct lane *turn_next(struct sched *sched, resource_mask_t resources) {
    struct contender contenders[CONTENDERS_MAX];
    const size_t n_gathered = gather(sched, contenders);
    size_t count = 0;
    for (size_t i = 0; i < n_gathered; i++)
        if (RESOURCE_BIT(contenders[i].resource) & resources)
            insert_by_turn(sched, contenders, count++, contenders[i]);
    return count > 0 ? contenders[0].lane : NULL;
}

static bool passes(const struct sched *sched, const struct queue *leaf, int resource,
                   const struct queue *other, resource_mask_t denied) {
    const int contested = denied & RESOURCE_BIT(resource) ? resource : first_resource(denied);
    return other->account[contested].guarantee == 0 ||
           turn_is_behind(sched, leaf, resource, other, contested, 1);
}

/* A suspended run gives way only if it takes turns itself. */
bool turn_is_first_on(struct sched *sched, struct sched_node *node, const struct queue *leaf,
                      const struct shape *shape, int resource) {
    resource_mask_t denied = thaw_denies(node, shape);
    const struct sched_run *run = denied ? thaw_next_on(node) : NULL;
    if (run && (turn_straddled(run->queue, run_missing(run)) == SCHED_NO_RESOURCE ||
                !passes(sched, leaf, resource, run->queue, denied)))
        return false;
    const struct lane *reserving = node->reservation ? node->reservation->lane : NULL;
    if (!reserving || (reserving->shape == shape && reserving->queue_user->queue == leaf))
        return true;
    denied = reservation_denies(sched, node, shape);
    /* What that queue got beyond its guarantee would be claimed as a unit at once. */
    if (sharing_is_unit(leaf, shape->demand) &&
        queue_entitlement(reserving->queue_user->queue, (size_t)resource) <= 0 &&
        (denied & RESOURCE_BIT(resource)))
        return true;
    return !denied || passes(sched, leaf, resource, reserving->queue_user->queue, denied);
}

static struct sched_node *find_node(struct sched *sched, const struct contender *contender) {
    const struct lane *lane = contender->lane;
    struct sched_node *node = fit_entitled(sched, lane->shape);
    if (!node)
        return NULL;
    if (node->reservation && node->reservation->lane != lane)
        reservation_contest(sched, node, lane->shape);
    resource_mask_t ignored;
    const enum sched_wait obstacle = node_obstacle(sched, node, lane->shape, &ignored);
    if ((obstacle == WAIT_RESERVATION || obstacle == WAIT_SUSPENDED_AHEAD) &&
        !outside_keeps_cpus(sched, node, lane) &&
        turn_is_first_on(sched, node, lane->queue_user->queue, lane->shape, contender->resource))
        return node;
    struct verdict verdict;
    lane_check_start(sched, lane, &verdict);
    return verdict.node;
}

int turn_offer(struct sched *sched, struct sched_node *node, const struct queue *leaf, int resource,
               struct sched_action *action) {
    struct contender contenders[CONTENDERS_MAX];
    const size_t n_gathered = gather(sched, contenders);
    size_t count = 0;
    for (size_t i = 0; i < n_gathered; i++)
        if (contenders[i].resource == resource &&
            turn_is_behind(sched, contenders[i].lane->queue_user->queue, resource, leaf, resource,
                           1))
            insert_by_turn(sched, contenders, count++, contenders[i]);
    int r = STEP_IDLE;
    for (size_t i = 0; i < count && r == STEP_IDLE; i++)
        r = sharing_claim_turn_on(sched, contenders[i].lane, node, action);
    return r;
}

/* Without one that has its user's turn, the teammates would go on using up the queue's share, and
 * the queue's own turn would never come. */
static bool reservation_keeps_place(const struct reservation *reservation) {
    const struct lane *lane = reservation->lane;
    return reservation->has_turn &&
           turn_straddled(lane->queue_user->queue, lane->shape->demand) != SCHED_NO_RESOURCE;
}

int turn_place(struct sched *sched, struct sched_action *action) {
    struct contender contenders[CONTENDERS_MAX];
    const size_t n_gathered = gather(sched, contenders);
    size_t count = 0;
    for (size_t i = 0; i < n_gathered; i++)
        if (fit_entitled(sched, contenders[i].lane->shape))
            insert_by_turn(sched, contenders, count++, contenders[i]);
    for (size_t i = 0; i < count; i++) {
        struct sched_node *node = find_node(sched, &contenders[i]);
        if (!node)
            continue;
        const struct lane *lane = contenders[i].lane;
        const int r =
            turn_offer(sched, node, lane->queue_user->queue, contenders[i].resource, action);
        if (r != STEP_IDLE)
            return r;
        const struct lane *reserving = node->reservation ? node->reservation->lane : lane;
        /* A reservation that is passed goes to the back, or it could keep the node for ever. */
        if (reserving->queue_user->queue != lane->queue_user->queue &&
            !reservation_keeps_place(node->reservation) &&
            reservation_denies(sched, node, lane->shape))
            reservation_close(sched, reserving->queue_user->queue);
        return place_lane(sched, lane, node, action);
    }
    /* A reservation may have become firm. */
    return list_is_empty(&sched->changed_nodes) ? STEP_IDLE : STEP_CHANGED;
}
