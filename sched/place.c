/* Starts waiting tasks, the least served queue first. Queues with an entitled task go before the
 * rest, so that no borrowed task starts only to be reclaimed at once. */
#include "sched/internal.h"

/* Lets tasks that arrive together all overtake, even in a queue whose deadline is zero. */
#define SHORTEST_OVERTAKE_TIME USEC_PER_SEC

static bool is_ready(const struct verdict *verdict) {
    return verdict->is_entitled || verdict->wait == WAIT_TURN;
}

static bool accepts_entitled(struct sched *sched, const struct lane *lane, void *userdata UNUSED) {
    struct verdict verdict;
    lane_check_limits(sched, lane, &verdict);
    return verdict.is_entitled;
}

static bool accepts_within_limits(struct sched *sched, const struct lane *lane,
                                  void *userdata UNUSED) {
    struct verdict verdict;
    lane_check_limits(sched, lane, &verdict);
    if (lane->is_kept_out)
        return verdict.is_entitled;
    if (verdict.wait != WAIT_TURN || verdict.is_entitled || sched->n_nodes_with_outside == 0)
        return is_ready(&verdict);
    /* A reservation would not get it the CPUs that are busy outside. */
    lane_check_start(sched, lane, &verdict);
    return verdict.wait != WAIT_OUTSIDE;
}

/* A task for a resource of which its queue has no share could keep the queue's one reservation for
 * ever, so it comes after those that take turns. */
bool place_accepts(struct sched *sched, const struct lane *lane, void *userdata) {
    const struct queue *leaf = lane->queue_user->queue;
    MASK_FOREACH (r, list_is_empty(&leaf->turn_link) ? 0 : lane->shape->demand.mask)
        if (leaf->account[r].guarantee == 0)
            return false;
    return accepts_within_limits(sched, lane, userdata);
}

static bool accepts_for_overtake_limit(struct sched *sched, const struct lane *lane,
                                       void *userdata UNUSED) {
    return lane_may_limit_overtaking(sched, lane);
}

/* Also collects in `userdata` the marks of lanes that could start with no change in their own
 * queue. The caller caps the other marks. */
static bool accepts_ready(struct sched *sched, const struct lane *lane, void *userdata) {
    uint64_t *uncapped = userdata;
    struct verdict verdict;
    lane_check_start(sched, lane, &verdict);
    if (verdict.wait == WAIT_RESOURCES || verdict.wait == WAIT_RESERVATION ||
        verdict.wait == WAIT_OUTSIDE || verdict.queue != lane->queue_user->queue)
        *uncapped |= lane->shape->mark;
    return is_ready(&verdict);
}

static uint64_t marks_under_ceiling(const struct sched *sched, const struct queue *queue,
                                    uint64_t marks) {
    return queue->has_ceiling ? shape_marks_within(sched, marks, queue, queue_headroom) : marks;
}

/* Sets the overtake limit when `lane` overtakes the first task that fits the whole guarantee. */
static void note_overtaking(struct sched *sched, const struct lane *lane) {
    struct queue *leaf = lane->queue_user->queue;
    if (leaf->overtake_limit.lane)
        return;
    const uint64_t marks =
        shape_marks_within(sched, leaf->waiting_users.marks, leaf, queue_guarantee_for_tasks);
    struct lane *first = next_task_pick(sched, leaf, marks, accepts_for_overtake_limit, NULL);
    const struct lane *reserving = leaf->reservation.lane;
    uint64_t ignored = 0;
    if (reserving && reserving != lane && lane_fits_guarantee(reserving))
        first = leaf->reservation.lane;
    if (!first || first == lane || accepts_ready(sched, first, &ignored))
        return;
    const usec_t overtake_time = MAX(leaf->settings.reclaim_within, SHORTEST_OVERTAKE_TIME);
    leaf->overtake_limit = (struct overtake_limit){first, usec_add(sched->now, overtake_time)};
    leaf->limits_may_stop = true;
}

int place_lane(struct sched *sched, const struct lane *lane, struct sched_node *node,
               struct sched_action *action) {
    note_overtaking(sched, lane);
    if (node)
        return run_begin(sched, lane_head(lane), node, NULL, action);

    struct claim *claim;
    const usec_t due = usec_add(sched->now, lane->queue_user->queue->settings.reclaim_within);
    const int r = claim_open(sched, lane_head(lane), GROUND_GUARANTEE, due, &claim);
    return r < 0 ? r : claim_announce_open(claim, action);
}

/* The queue's next task starts, claims or reserves before any later task is considered. */
static int serve_first(struct sched *sched, struct queue *leaf, struct sched_action *action) {
    const uint64_t marks = marks_under_ceiling(sched, leaf, leaf->waiting_users.marks);
    struct lane *lane = next_task_pick(sched, leaf, marks, place_accepts, NULL);
    if (!lane)
        lane = next_task_pick(sched, leaf, marks, accepts_within_limits, NULL);
    if (!lane) {
        leaf->own_marks &= ~MARK_UNRESERVED;
        return STEP_IDLE;
    }
    struct verdict verdict;
    lane_check_start(sched, lane, &verdict);
    if (is_ready(&verdict))
        return place_lane(sched, lane, verdict.node, action);
    reservation_open(sched, lane);
    leaf->own_marks &= ~MARK_UNRESERVED;
    queue_refresh_marks(leaf);
    return STEP_CHANGED;
}

static int serve_leaf(struct sched *sched, struct queue *leaf, uint64_t marks,
                      struct sched_action *action) {
    if (!leaf->reservation.lane) {
        const int r = serve_first(sched, leaf, action);
        if (r != STEP_IDLE)
            return r;
    }
    uint64_t uncapped = 0;
    marks &= leaf->waiting_users.marks;
    const struct lane *lane = next_task_pick(sched, leaf, marks_under_ceiling(sched, leaf, marks),
                                             accepts_ready, &uncapped);
    if (!lane) {
        leaf->capped_marks |= marks & ~uncapped;
        queue_refresh_marks(leaf);
        return STEP_IDLE;
    }
    struct verdict verdict;
    lane_check_start(sched, lane, &verdict);
    return place_lane(sched, lane, verdict.node, action);
}

int place_reserved(struct sched *sched, struct sched_node *node, struct sched_action *action) {
    const struct reservation *reservation = node->reservation;
    if (!reservation || !reservation->firm ||
        free_resources_lack(&node->free, reservation->lane->shape->demand, &node->claimed))
        return STEP_IDLE;
    struct verdict verdict;
    lane_check_start(sched, reservation->lane, &verdict);
    if (verdict.node)
        return run_begin(sched, lane_head(reservation->lane), verdict.node, NULL, action);
    if (verdict.wait == WAIT_RESOURCES || verdict.is_entitled)
        return STEP_IDLE;
    reservation_close(sched, reservation->lane->queue_user->queue);
    return STEP_CHANGED;
}

static struct queue *first_marked_child(const struct queue *queue, uint64_t mark) {
    uint32_t position = sorted_array_start(&queue->children, mark);
    return sorted_array_seek(&queue->children, &position, mark);
}

static struct queue *first_marked_leaf(const struct queue *root, uint64_t mark) {
    struct queue *queue = first_marked_child(root, mark);
    while (queue && !queue->is_leaf)
        queue = first_marked_child(queue, mark);
    return queue;
}

int place_entitled(struct sched *sched, struct sched_action *action) {
    struct queue *leaf;
    while ((leaf = first_marked_leaf(&sched->root, MARK_ENTITLED))) {
        int r = thaw_in_queue(sched, leaf, action);
        if (r != STEP_IDLE)
            return r;
        const uint64_t marks =
            shape_marks_within(sched, leaf->waiting_users.marks, leaf, queue_unused_guarantee);
        if (marks && next_task_pick(sched, leaf, marks, accepts_entitled, NULL))
            r = serve_leaf(sched, leaf, marks | sched->open_marks, action);
        if (r != STEP_IDLE)
            return r;
        leaf->own_marks &= ~MARK_ENTITLED;
        queue_refresh_marks(leaf);
    }
    return STEP_IDLE;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the queue tree */
static int serve_subtree(struct sched *sched, struct queue *queue, uint64_t marks,
                         struct sched_action *action) {
    if (queue->is_leaf)
        return serve_leaf(sched, queue, marks, action);
    const uint64_t present = marks & queue->children.marks;
    const uint64_t allowed = marks_under_ceiling(sched, queue, present);
    if (allowed != present) {
        queue->capped_marks |= present & ~allowed;
        queue_refresh_marks(queue);
    }
    SORTED_ARRAY_FOREACH (struct queue, child, &queue->children, allowed) {
        const int r = serve_subtree(sched, child, allowed, action);
        if (r != STEP_IDLE)
            return r;
    }
    return STEP_IDLE;
}

int place_borrowers(struct sched *sched, struct sched_action *action) {
    fit_refresh_marks(sched);
    const int r = serve_subtree(sched, &sched->root, sched->open_marks | MARK_UNRESERVED, action);
    sched->borrowers_may_fit = r != STEP_IDLE;
    return r;
}
