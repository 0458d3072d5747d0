/* Which tasks a sharing claim may take. */
#include "sched/internal.h"

/* Someone is far behind who has had less than half as much of their share lately. */
#define FAR_BEHIND 2.0

static int64_t staying(const struct queue_user *queue_user, size_t resource) {
    return queue_user_holding(queue_user, resource) - queue_user->leaving.amount[resource];
}

static double over_part(const struct queue_user *queue_user, size_t resource, int64_t amount) {
    return (double)amount / (double)MAX(part_amount(queue_user, resource), 1);
}

double sharing_surplus(const struct queue_user *queue_user, size_t resource) {
    return over_part(queue_user, resource, staying(queue_user, resource));
}

static bool has_had_turn(const struct sched *sched, const struct sched_run *run) {
    return sched->now - run->turn_began >= run->queue->settings.least_turn;
}

static bool is_bound(const struct sched_run *run, const struct lack *lack) {
    return run->bound_to == lack->claim->urgency.serial;
}

/* It may never find its CPUs again, and would keep its GPUs and memory all that time. */
static bool is_long_frozen(const struct sched *sched, const struct sched_run *run) {
    return run->is_borrowed && run_is_suspended(run) && run->job->on_reclaim == ON_RECLAIM_AUTO &&
           sched->now - run->suspended_at >=
               MAX(run_worked(run, sched->now), run->queue->settings.least_turn);
}

/* A running job loses work to one turn at most, so that a long one finishes. */
static bool may_be_interrupted(const struct sched *sched, const struct sched_run *run,
                               const struct lack *lack) {
    const struct sched_job *job = run->job;
    if (!has_had_turn(sched, run))
        return false;
    if (victim_keeping_yield(sched, run, lack))
        return true;
    return job->on_reclaim != ON_RECLAIM_CANCEL && !job->no_requeue &&
           (job->saves_work || is_long_frozen(sched, run) ||
            (run->queue->settings.kill_to_share &&
             (!job->has_lost_work_to_turn || is_bound(run, lack))));
}

/* The claimant would be further above their part of another resource than the giver is of this
 * one, and the giver could claim that from them. The two would then evict each other for ever. */
static bool swaps_resources(const struct sched_run *run, const struct claim *claim, size_t given) {
    const struct queue_user *claimant = claim->queue_user;
    const struct queue_user *giver = run->queue_user;
    const double giver_over = over_part(giver, given, queue_user_holding(giver, given));
    MASK_FOREACH (r, claim->demand.mask & run->shape->demand.mask & ~RESOURCE_BIT(given))
        if (over_part(claimant, r, queue_user_using(claimant, r) + claim->demand.amount[r]) >=
                giver_over &&
            mul_div(queue_user_using(claimant, r), giver->weight_milli, claimant->weight_milli) >
                staying(giver, r) - run->shape->demand.amount[r])
            return true;
    return false;
}

/* A large task may leave its user below their own part. It is not taken if that would only swap who
 * is short. If it began while the claimant was there, it was its user's turn, which lasts until
 * they have caught up. */
static bool gives_for_part(const struct sched *sched, const struct sched_run *run,
                           const struct lack *lack, size_t r) {
    const struct queue_user *claimant = lack->claim->queue_user;
    const int64_t left = staying(run->queue_user, r) - run->shape->demand.amount[r];
    const int64_t as_claimant =
        mul_div(left, claimant->weight_milli, run->queue_user->weight_milli);
    if (left >= part_amount(run->queue_user, r))
        return true;
    if (as_claimant > queue_user_using(claimant, r))
        return !swaps_resources(run, lack->claim, r);
    return as_claimant == queue_user_using(claimant, r) &&
           (run->turn_serial < claimant->active_serial ||
            (part_standing(sched, claimant, r) <= part_standing(sched, run->queue_user, r) &&
             may_be_interrupted(sched, run, lack)));
}

/* The victim would be entitled to what it gave, and its claim would go before this one. One that is
 * frozen for this claim opens none while it lasts. */
static bool would_take_it_back(const struct sched *sched, const struct sched_run *run,
                               const struct lack *lack, size_t r) {
    const struct queue *leaf = lack->claimant;
    if (is_bound(run, lack) && victim_keeping_yield(sched, run, lack))
        return false;
    return lack->claim->urgency.late_after == USEC_NEVER &&
           queue_entitlement(leaf, r) + leaf->account[r].tally[TALLY_LEAVING] >= 0;
}

static bool teammate_gives(const struct sched *sched, const struct sched_run *run,
                           const struct lack *lack, size_t r) {
    const struct queue_user *claimant = lack->claim->queue_user;
    const struct queue_user *giver = run->queue_user;
    /* Its user may no longer be above their part once a page-out has frozen it. That gives no right
     * to kill one that is being paged out for another claim. */
    if (run_is_being_paged_out(run) &&
        (is_bound(run, lack) || victim_keeping_yield(sched, run, lack)))
        return true;
    if (would_take_it_back(sched, run, lack, r))
        return false;
    if (!is_bound(run, lack) && staying(giver, r) <= part_amount(giver, r))
        return false;
    if (lack->claim->ground == GROUND_PART)
        return is_bound(run, lack) || gives_for_part(sched, run, lack, r);
    return part_standing(sched, claimant, r) * FAR_BEHIND < part_standing(sched, giver, r) &&
           may_be_interrupted(sched, run, lack);
}

static resource_mask_t take_from_teammate(const struct sched *sched, const struct sched_run *run,
                                          const struct lack *lack, resource_mask_t wanted) {
    resource_mask_t given = 0;
    if (run->queue_user == lack->claim->queue_user || run->queue != lack->claimant)
        return 0;
    MASK_FOREACH (r, wanted)
        if (teammate_gives(sched, run, lack, r))
            given |= RESOURCE_BIT(r);
    return given && run_keeps_work(run) && !victim_keeping_yield(sched, run, lack) ? 0 : given;
}

static int64_t excess_staying(const struct queue *leaf, size_t resource) {
    return -queue_unused_guarantee(leaf, resource) - leaf->account[resource].tally[TALLY_LEAVING];
}

/* Beyond the claimant's guarantee, a queue gives only a unit that it can spare, or at the end of
 * its turn. */
static bool gives_beyond(const struct sched *sched, const struct sched_run *run,
                         const struct lack *lack, size_t r) {
    const int64_t excess = excess_staying(run->queue, r);
    if (lack->claim->ground == GROUND_UNIT)
        return r >= RESOURCE_FIRST_NAMED && excess >= run->shape->demand.amount[r];
    return excess > 0 &&
           turn_is_behind(sched, lack->claimant, (int)r, run->queue, (int)r, FAR_BEHIND) &&
           may_be_interrupted(sched, run, lack);
}

static resource_mask_t take_from_queue(const struct sched *sched, const struct sched_run *run,
                                       const struct lack *lack, resource_mask_t wanted) {
    if (!run->is_borrowed || run->queue == lack->claimant)
        return 0;
    if (run_is_being_paged_out(run) && !(lack->all & run_booking(run).mask & ~BASIC_RESOURCES))
        return wanted;
    const resource_mask_t beyond =
        queue_lacks(lack->claimant, queue_unused_guarantee, lack->claim->demand) &
        run_booking(run).mask;
    resource_mask_t given = 0;
    MASK_FOREACH (r, beyond & lack->all)
        if (!gives_beyond(sched, run, lack, r))
            return 0;
    /* Another queue's turn must not end merely because the claimant lacks CPUs beside it. */
    if (!(beyond & lack->all) &&
        (run_booking(run).mask & ~BASIC_RESOURCES & ~RESOURCE_BIT(RESOURCE_VMEM)))
        return 0;
    MASK_FOREACH (r, wanted)
        if (excess_staying(run->queue, r) > 0)
            given |= RESOURCE_BIT(r);
    return given;
}

/* A run that is going anyway, for a claim with the same rights, may give this one as much, provided
 * that it fares no worse by it. */
static resource_mask_t gives_anyway(const struct sched *sched, const struct sched_run *run,
                                    const struct lack *lack) {
    const struct drafted *drafted = &run->plan.drafted;
    if (!run->plan.is_kept || drafted->claim->ground != lack->claim->ground ||
        drafted->claim->queue_user != lack->claim->queue_user ||
        (drafted->freeze && !victim_keeping_yield(sched, run, lack)))
        return 0;
    return drafted->yield;
}

resource_mask_t sharing_may_take(const struct sched *sched, const struct sched_run *run,
                                 const struct lack *lack) {
    const resource_mask_t wanted = lack->resources & run_booking(run).mask & ~run->plan.yield;
    if (!wanted)
        return 0;
    const resource_mask_t anyway = wanted & gives_anyway(sched, run, lack);
    if (anyway)
        return anyway;
    const resource_mask_t given = claim_is_among_users(lack->claim)
                                      ? take_from_teammate(sched, run, lack, wanted)
                                      : take_from_queue(sched, run, lack, wanted);
    return given && !run_is_pinned(run) ? given : 0;
}
