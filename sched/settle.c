/* Makes a changed queue agree with its guarantee. Claims that the guarantee no longer covers are
 * withdrawn, such tasks become borrowed, and borrowed tasks that it now covers become guaranteed.
 */
#include "sched/internal.h"

/* Leftover memory blocks promotions, but it demotes nothing. */
static resource_mask_t overcommitted(const struct queue *leaf) {
    resource_mask_t over = 0;
    for (int r = 0; r < RESOURCE_MAX; r++)
        if (leaf->account[r].tally[TALLY_GUARANTEED] + leaf->account[r].tally[TALLY_CLAIMED] >
            leaf->account[r].guarantee)
            over |= RESOURCE_BIT(r);
    return over;
}

static bool exceeds(const struct resources *held, const struct resources *limit,
                    resource_mask_t resources) {
    return demand_exceeds((struct demand){held->amount, resources}, limit);
}

static bool claim_is_void(const struct sched *sched, const struct claim *claim) {
    const struct queue_user *queue_user = claim->queue_user;
    const resource_mask_t asked = claim->demand.mask;
    const bool has_node = shape_suitable_node(sched, claim->shape) ||
                          (claim->run && claim_suits(claim, claim->run->node));
    if (!has_node || (!claim_is_sharing(claim) && (overcommitted(queue_user->queue) & asked)) ||
        exceeds(&queue_user->held, &queue_user->cap, asked))
        return true;
    if (claim_is_sharing(claim) && !queue_user->queue->settings.preemptible)
        return true;
    if (claim->shape->key.no_preempt &&
        exceeds(&queue_user->user->pinned, &queue_user->user->allotment, asked))
        return true;
    return claim->range && claim->job->at_once > 0 && claim->job->n_active > claim->job->at_once;
}

static void withdraw_void_claims(struct sched *sched, const struct queue *leaf) {
    struct tree_link *previous;
    for (struct tree_link *link = leaf->claims.last; link; link = previous) {
        struct claim *claim = CONTAINER_OF(link, struct claim, queue_link);
        previous = tree_previous(link);
        if (claim_is_void(sched, claim))
            claim_close(sched, claim);
    }
}

static bool is_promoted_before(const struct sched *sched, const struct sched_run *a,
                               const struct sched_run *b) {
    if (a->priority != b->priority)
        return a->priority > b->priority;
    const double a_share =
        a->queue_user == b->queue_user ? 0 : weighted_share(sched, a->queue_user);
    const double b_share =
        a->queue_user == b->queue_user ? 0 : weighted_share(sched, b->queue_user);
    if (a_share != b_share)
        return a_share < b_share;
    return a->started != b->started ? a->started < b->started : a->serial < b->serial;
}

static struct sched_run *next_to_demote(const struct sched *sched, const struct queue *leaf) {
    const resource_mask_t over = overcommitted(leaf);
    struct sched_run *worst = NULL;
    if (!over)
        return NULL;
    LIST_FOREACH (struct queue_user, queue_user, &leaf->all_users, queue_link) {
        queue_user_sort_guaranteed(sched, queue_user);
        LIST_FOREACH (struct sched_run, run, &queue_user->guaranteed, link)
            if ((run_booking(run).mask & over) && !run_is_pinned(run)) {
                if (!worst || is_promoted_before(sched, worst, run))
                    worst = run;
                break;
            }
    }
    return worst;
}

static bool may_be_promoted(const struct sched_run *run) {
    return !run->is_warned && !run->is_killed && !run_is_suspended(run) &&
           run->stops_at == USEC_NEVER &&
           queue_fits(run->queue, queue_uncommitted, run->shape->demand);
}

static uint64_t marks_to_promote(const struct sched *sched, const struct queue *leaf) {
    if (!leaf->may_promote || list_is_empty(&leaf->borrowers))
        return 0;
    return shape_marks_within(sched, sched->live_marks, leaf, queue_uncommitted);
}

static struct queue_user *least_served_borrower(const struct sched *sched, const struct queue *leaf,
                                                uint64_t marks) {
    struct queue_user *least_served = NULL;
    LIST_FOREACH (struct queue_user, queue_user, &leaf->borrowers, borrower_link)
        if ((queue_user->borrowed.marks & marks) &&
            (!least_served ||
             weighted_share(sched, queue_user) < weighted_share(sched, least_served)))
            least_served = queue_user;
    return least_served;
}

static struct sched_run *first_to_promote(const struct queue_user *queue_user, uint64_t marks) {
    SORTED_ARRAY_FOREACH (struct sched_run, run, &queue_user->borrowed, marks)
        if (may_be_promoted(run))
            return run;
    return NULL;
}

/* True if none of the user's runs can be promoted before `best`. It reads none of them. */
static bool has_no_better(const struct sched *sched, struct queue_user *queue_user,
                          const struct sched_run *best) {
    return best && queue_user->top_priority <= best->priority &&
           weighted_share(sched, queue_user) > weighted_share(sched, best->queue_user);
}

/* The least served user's run goes first, unless another user's has a higher priority. */
static struct sched_run *next_to_promote(const struct sched *sched, const struct queue *leaf) {
    const uint64_t marks = marks_to_promote(sched, leaf);
    const struct queue_user *least_served =
        marks ? least_served_borrower(sched, leaf, marks) : NULL;
    if (!least_served)
        return NULL;
    struct sched_run *best = first_to_promote(least_served, marks);
    LIST_FOREACH (struct queue_user, queue_user, &leaf->borrowers, borrower_link) {
        if (queue_user == least_served || has_no_better(sched, queue_user, best))
            continue;
        struct sched_run *run = first_to_promote(queue_user, marks);
        if (run && (!best || is_promoted_before(sched, run, best)))
            best = run;
    }
    return best;
}

static int demote(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    struct sched_node *node = run->node;
    run_set_borrowed(sched, run, true);
    plan_invalidate(sched, node);
    if (node->is_short && !timer_is_set(sched, &node->pressure_timer))
        timer_move(sched, &node->pressure_timer, sched->now);
    return action_for_run(run, SCHED_DEMOTE, action);
}

static int promote(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    if (run->plan.yield) {
        run_set_yield(run, 0);
        plan_invalidate(sched, run->node);
    }
    run->is_observed = false;
    run_set_borrowed(sched, run, false);
    if (!list_is_empty(&run->node->suspended))
        node_gain(sched, run->node);
    return action_for_run(run, SCHED_PROMOTE, action);
}

static int settle(struct sched *sched, struct queue *leaf, struct sched_action *action) {
    struct sched_run *run;
    if (leaf->may_be_overcommitted) {
        withdraw_void_claims(sched, leaf);
        if (claim_announce_closed(sched, action) == STEP_ACTED)
            return STEP_ACTED;
        if ((run = next_to_demote(sched, leaf)))
            return demote(sched, run, action);
        leaf->may_be_overcommitted = false;
    }
    if (leaf->ratio_is_stale)
        queue_reorder(sched, leaf);
    if ((run = next_to_promote(sched, leaf)))
        return promote(sched, run, action);
    leaf->may_promote = false;

    part_note_grain(sched, leaf);
    reservation_review(sched, leaf);
    leaf->own_marks = 0;
    if (shape_marks_within(sched, leaf->waiting_users.marks, leaf, queue_unused_guarantee) ||
        !list_is_empty(&leaf->suspended))
        leaf->own_marks |= MARK_ENTITLED;
    if (leaf->waiting_users.count > 0 && !leaf->reservation.lane)
        leaf->own_marks |= MARK_UNRESERVED;
    queue_uncap(leaf);
    record_touch(sched, leaf->record);
    turn_note_change(sched, leaf);
    review_note_change(sched, leaf);
    sched->borrowers_may_fit = true;
    list_remove(&leaf->touched_link);
    return STEP_IDLE;
}

int settle_queues(struct sched *sched, struct sched_action *action) {
    struct queue *leaf;
    while ((leaf = LIST_FIRST(&sched->touched_queues, struct queue, touched_link)))
        if (settle(sched, leaf, action) == STEP_ACTED)
            return STEP_ACTED;
    return STEP_IDLE;
}
