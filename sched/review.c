/* Reviews a changed leaf for users who are short of their part, and for its own turn. This comes
 * after all that can start has started. */
#include "sched/internal.h"

/* One changed leaf is reviewed in this time, however many tasks come and go. Deadlines count from
 * the change itself. */
#define REVIEW_PAUSE (100 * USEC_PER_MSEC)
/* Someone may have fallen far behind, or a least turn may have ended. */
#define TURN_PAUSE (60 * USEC_PER_SEC)
/* A change in one leaf may help someone who is short in another. */
#define CHANGE_PAUSE USEC_PER_SEC

enum {
    /* Users of a large queue always differ by a task or two, which ends put right at no cost. */
    PART_TOLERANCE = 16,
    /* Of one user's tasks for each ground. It bounds the cost of a review. */
    TASKS_TRIED = 8,
};

/* What one review of a leaf has found so far. */
struct review {
    struct sched *sched;
    struct queue *leaf;
    resource_mask_t above; /* the resources in which a user is above their part */
    bool is_short;         /* someone is left who may have a claim later */
    struct sched_action *action;
};

static void set_state(struct sched *sched, struct queue *leaf, enum review_state state) {
    list_remove(&leaf->review_link);
    if (state == REVIEW_LATER && list_is_empty(&sched->reviews[state]))
        sched->review_later_at = usec_add(sched->now, TURN_PAUSE);
    if (state != REVIEW_NONE)
        list_append(&sched->reviews[state], &leaf->review_link);
    if (leaf->review_state < REVIEW_SOON)
        leaf->unreviewed_since = sched->now;
    leaf->review_state = state;
}

void review_now(struct sched *sched, struct queue *leaf) {
    if (leaf->review_state != REVIEW_NOW)
        set_state(sched, leaf, REVIEW_NOW);
}

void review_soon(struct sched *sched, struct queue *leaf) {
    if (leaf->review_state < REVIEW_SOON)
        set_state(sched, leaf, REVIEW_SOON);
}

void review_note_gain(struct sched *sched) {
    sched->review_later_at = MIN(sched->review_later_at, sched->now + CHANGE_PAUSE);
}

void review_note_change(struct sched *sched, struct queue *leaf) {
    review_note_gain(sched);
    /* A review must not bring on another unless it has changed something. */
    if (leaf->n_sharing_claims > 0 && leaf->n_events_at_review != sched->n_events)
        review_now(sched, leaf);
    else if (leaf->n_sharing_claims > 0 || !list_is_empty(&leaf->suspended) ||
             !list_is_empty(&leaf->turn_link) ||
             (leaf->n_users > 1 && leaf->waiting_users.count > 0))
        review_soon(sched, leaf);
}

usec_t review_wakeup(const struct sched *sched, enum review_state state) {
    if (list_is_empty(&sched->reviews[state]))
        return USEC_NEVER;
    return state == REVIEW_SOON ? sched->review_soon_at : sched->review_later_at;
}

/* Even a user whose part has no limit is owed no more than there is to divide. */
static int64_t part_owed(const struct queue_user *queue_user, size_t resource) {
    return MIN(part_amount(queue_user, resource), queue_user->queue->divided.amount[resource]);
}

/* As in the order of tasks, a user who has their part of any resource has their part. Only the
 * memory of frozen tasks does not count against thawing them. */
static bool has_part(const struct sched *sched, const struct queue_user *queue_user,
                     struct demand demand) {
    const resource_mask_t named = sched->resources_in_use & ~BASIC_RESOURCES;
    MASK_FOREACH (r, demand.mask | named) {
        const int64_t held = queue_user_holding(queue_user, r);
        if (held > 0 && held >= part_owed(queue_user, r))
            return true;
    }
    return false;
}

/* GROUND_GUARANTEE if the user has no right to this from their teammates. A task may pass the part
 * in CPUs or memory of which no teammate has too much, since those are not taken from anyone. */
static enum claim_ground ground_among_users(const struct review *review,
                                            const struct queue_user *queue_user,
                                            struct demand demand) {
    const bool has_begun = queue_user->n_sharing_claims > 0 ||
                           queue_user->inherited_deadline.round == review->sched->round;
    bool is_short = false;
    bool fits = true;
    if (has_part(review->sched, queue_user, demand))
        return GROUND_GUARANTEE;
    MASK_FOREACH (r, demand.mask & (review->above | ~BASIC_RESOURCES)) {
        const int64_t part = part_owed(queue_user, r);
        const int64_t held = queue_user_holding(queue_user, r);
        if (part == 0)
            return GROUND_GUARANTEE;
        fits &= demand.amount[r] <= part - held;
        is_short |=
            (review->above & RESOURCE_BIT(r)) && (has_begun || held < part - part / PART_TOLERANCE);
    }
    if (!is_short)
        return GROUND_GUARANTEE;
    return fits ? GROUND_PART : GROUND_USER_TURN;
}

static bool lane_may_claim(const struct sched *sched, const struct lane *lane) {
    struct verdict verdict;
    lane_check_limits(sched, lane, &verdict);
    return lane_may_borrow(lane) && (verdict.wait == WAIT_TURN || verdict.wait == WAIT_CEILING ||
                                     verdict.wait == WAIT_RESERVATION);
}

/* Its node may have shrunk below its size. */
static bool run_may_claim(const struct sched_run *run) {
    return node_takes_work(run->node) && thaw_is_wanted(run) && !run->plan.yield &&
           !demand_exceeds(run_missing(run), &run->node->capacity);
}

static int try_among_users(struct review *review, struct applicant applicant,
                           int n_tried[GROUND_COUNT]) {
    const enum claim_ground ground =
        ground_among_users(review, applicant.queue_user, applicant.demand);
    if (ground == GROUND_GUARANTEE || n_tried[ground] == TASKS_TRIED ||
        (applicant.lane && !lane_may_claim(review->sched, applicant.lane)) ||
        (applicant.run && !run_may_claim(applicant.run)))
        return STEP_IDLE;
    review->is_short = true;
    n_tried[ground]++;
    return sharing_claim_among_users(review->sched, applicant, ground, review->above,
                                     review->action);
}

static int review_user(struct review *review, const struct queue_user *queue_user) {
    int n_runs_tried[GROUND_COUNT] = {0};
    int n_lanes_tried[GROUND_COUNT] = {0};
    if (queue_user->n_suspended > 0)
        LIST_FOREACH (struct sched_run, run, &review->leaf->suspended, queue_link) {
            const int r = run->queue_user == queue_user
                              ? try_among_users(review, applicant_of_run(run), n_runs_tried)
                              : STEP_IDLE;
            if (r != STEP_IDLE)
                return r;
        }
    SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
        const int r = try_among_users(review, applicant_of_lane(lane), n_lanes_tried);
        if (r != STEP_IDLE)
            return r;
    }
    return STEP_IDLE;
}

/* What a stalled reservation keeps idle counts as more than its user's part. */
static resource_mask_t above_parts(const struct sched *sched, const struct queue *leaf) {
    resource_mask_t above = leaf->reservation.is_stalled ? leaf->reservation.resources : 0;
    LIST_FOREACH (struct queue_user, queue_user, &leaf->all_users, queue_link)
        MASK_FOREACH (r, queue_user->count[COUNT_RUNNING] > 0 ? sched->resources_in_use : 0)
            if (queue_user_using(queue_user, r) > part_amount(queue_user, r))
                above |= RESOURCE_BIT(r);
    return above;
}

/* The user who has least goes first, so that a few victims are shared out evenly. */
static int review_users(struct review *review) {
    const uint64_t stamp = ++review->sched->serial;
    for (review->above = above_parts(review->sched, review->leaf); review->above;) {
        struct queue_user *least = NULL;
        LIST_FOREACH (struct queue_user, queue_user, &review->leaf->all_users, queue_link)
            if (queue_user->stamp != stamp &&
                (queue_user->lanes.count > 0 || queue_user->n_suspended > 0) &&
                (!least ||
                 weighted_share(review->sched, queue_user) < weighted_share(review->sched, least)))
                least = queue_user;
        if (!least)
            break;
        least->stamp = stamp;
        const int r = review_user(review, least);
        if (r != STEP_IDLE)
            return r;
    }
    return STEP_IDLE;
}

static int try_among_queues(struct review *review, struct applicant applicant) {
    review->is_short = true;
    return sharing_claim_among_queues(review->sched, applicant, review->action);
}

/* For when the queue's next task is too large for what can be had. */
static int try_other_units(struct review *review, const struct lane *tried) {
    int n_left = TASKS_TRIED;
    SORTED_ARRAY_FOREACH_ALL (struct queue_user, queue_user, &review->leaf->waiting_users)
        SORTED_ARRAY_FOREACH_ALL (struct lane, lane, &queue_user->lanes) {
            if (lane == tried || !sharing_is_unit(review->leaf, lane->shape->demand) ||
                !turn_accepts(review->sched, lane, NULL))
                continue;
            const int r = try_among_queues(review, applicant_of_lane(lane));
            if (r != STEP_IDLE || --n_left == 0)
                return r;
        }
    return STEP_IDLE;
}

static struct sched_run *first_straddling_run(const struct queue *leaf) {
    LIST_FOREACH (struct sched_run, run, &leaf->suspended, queue_link)
        if (turn_straddled(leaf, run_missing(run)) != SCHED_NO_RESOURCE && run_may_claim(run) &&
            thaw_is_allowed(run))
            return run;
    return NULL;
}

static int review_queue(struct review *review) {
    struct sched_run *run = first_straddling_run(review->leaf);
    int r = run ? try_among_queues(review, applicant_of_run(run)) : STEP_IDLE;
    if (r != STEP_IDLE || list_is_empty(&review->leaf->turn_link))
        return r;
    struct lane *next = turn_lane(review->sched, review->leaf);
    if (next)
        r = try_among_queues(review, applicant_of_lane(next));
    return next && r == STEP_IDLE ? try_other_units(review, next) : r;
}

static int review_leaf(struct sched *sched, struct queue *leaf, struct sched_action *action) {
    struct review review = {.sched = sched, .leaf = leaf, .action = action};
    leaf->n_events_at_review = sched->n_events;
    part_divide(sched, leaf);
    if ((leaf->n_sharing_claims > 0 && sharing_withdraw_outdated(sched, leaf)) ||
        long_wait_review(sched, leaf, &review.is_short))
        return STEP_CHANGED;
    if (sched->now < leaf->sharing_after) {
        set_state(sched, leaf, REVIEW_SOON);
        leaf->unreviewed_since = sched->now;
        return STEP_IDLE;
    }
    int r = review_users(&review);
    if (r == STEP_IDLE)
        r = review_queue(&review);
    if (r == STEP_IDLE)
        set_state(sched, leaf, review.is_short ? REVIEW_LATER : REVIEW_NONE);
    return r;
}

int review_next(struct sched *sched, struct sched_action *action) {
    if (review_wakeup(sched, REVIEW_LATER) <= sched->now)
        LIST_FOREACH (struct queue, leaf, &sched->reviews[REVIEW_LATER], review_link)
            review_soon(sched, leaf);
    if (review_wakeup(sched, REVIEW_SOON) <= sched->now) {
        sched->review_soon_at = usec_add(sched->now, REVIEW_PAUSE);
        review_now(sched, LIST_FIRST(&sched->reviews[REVIEW_SOON], struct queue, review_link));
    }
    const struct list *due = &sched->reviews[REVIEW_NOW];
    if (list_is_empty(due))
        return STEP_IDLE;
    const int r = review_leaf(sched, LIST_FIRST(due, struct queue, review_link), action);
    /* A trial may have changed a node's plan. */
    return r == STEP_IDLE ? STEP_CHANGED : r;
}
