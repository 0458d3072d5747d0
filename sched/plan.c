/* A node's plan: which runs are reclaimed, and when, so that each claim there starts by its
 * deadline.
 *
 * Claims are served in the order of their deadlines from a copy of the node's free resources, to
 * which each victim adds. So a large victim serves several claims, and what a dying task will free
 * is not asked for twice. A plan is always made whole, and a stale one is never acted on. */
#include "sched/internal.h"

enum {
    /* Up to this many runs and claims, a plan is made again as soon as it is stale. */
    CHEAP_PLAN_SIZE = 128
};

/* A page-out begins early enough for a slow disk. One that is done sooner loses no work by it. */
#define PAGE_OUT_BYTES_PER_SEC (64 * MIB)
#define PAGE_OUT_BASE (5 * USEC_PER_SEC)

struct planner {
    struct sched *sched;
    struct sched_node *node;
    struct free_resources free;
    struct resources unserved; /* what the claims that are still to come ask for */
    struct resources late;     /* what is free only after the first victims must have gone */
    int64_t swap_bytes;        /* that is left */
    int64_t paging_bytes;      /* to be written for the claims so far */
    struct candidates candidates;
    struct pick *picks; /* for the present claim */
    size_t n_picks;
    bool serves_sharing;
    bool is_trial; /* then it arms no victim */
    bool takes_largest;
    bool has_victims;
};

bool plan_is_cheap(const struct sched_node *node) {
    return node->n_runs + node->n_claims <= CHEAP_PLAN_SIZE;
}

static usec_t page_out_time(int64_t bytes) {
    return PAGE_OUT_BASE + mul_div(bytes, USEC_PER_SEC, PAGE_OUT_BYTES_PER_SEC);
}

static void plan_by(struct sched *sched, struct sched_node *node, usec_t moment) {
    if (!timer_is_set(sched, &node->plan_timer) || moment < node->plan_timer.moment)
        timer_move(sched, &node->plan_timer, moment);
}

void plan_invalidate(struct sched *sched, struct sched_node *node) {
    if (node->n_claims == 0 && !node->has_plan)
        return;
    node->plan_is_stale = true;
    const struct claim *first = TREE_ENTRY(node->claims.first, struct claim, node_link);
    usec_t moment = sched->now;
    if (first && !plan_is_cheap(node)) {
        const int64_t paging_bytes = MIN(node->swap_bytes, node->claimed.amount[RESOURCE_MEMORY]);
        const usec_t lead =
            MAX(sched->longest_grace, paging_bytes > 0 ? page_out_time(paging_bytes) : 0);
        moment = MAX(moment, first->urgency.due - LONGEST_MARGIN - MIN(lead, first->urgency.due));
    }
    plan_by(sched, node, moment);
}

void plan_recheck(struct sched *sched, struct sched_node *node) {
    if (plan_is_cheap(node) || node->has_hopeless_claims || node->n_claims == 0)
        plan_invalidate(sched, node);
    else
        node->plan_is_stale = true;
}

static void set_victim_plan(struct planner *planner, struct sched_run *run,
                            const struct victim_plan *plan) {
    const struct demand all = run->shape->demand;
    free_resources_book(&planner->free, demand_only(all, run->plan.yield), run->devices, 1);
    const int64_t paging_bytes = (plan->page_out - run->plan.page_out) * run_memory(run);
    planner->paging_bytes += paging_bytes;
    planner->swap_bytes -= run->is_paging ? 0 : paging_bytes;
    run_set_plan(run, plan);
    free_resources_book(&planner->free, demand_only(all, run->plan.yield), run->devices, -1);
}

void plan_forget(struct sched_node *node) {
    RUNS_FOREACH (run, node) {
        if (run->is_killed)
            continue;
        if (run->plan.yield)
            run_set_yield(run, 0);
        run->plan = (struct victim_plan){
            .excess = run->plan.is_kept ? run->plan.excess : 0,
            .is_for_sharing = run->plan.is_kept && run->plan.is_for_sharing,
            .is_due = run->plan.is_due,
            .is_kept = run->plan.is_kept,
            .is_spare = run->plan.is_spare,
            .drafted = run->plan.drafted,
        };
    }
    TREE_FOREACH (struct claim, claim, &node->claims, node_link) {
        claim_set_promised(claim, false);
        claim->n_victims = 0;
    }
    outside_plan_forget(node);
}

static void planner_init(struct planner *planner, struct sched *sched, struct sched_node *node) {
    *planner = (struct planner){
        .sched = sched,
        .node = node,
        .free = node->free,
        .unserved = node->claimed,
        .swap_bytes = node->swap_bytes - node->booked_swap_bytes,
        .picks = sched->scratch.picks,
        .serves_sharing = planner->serves_sharing,
        .is_trial = planner->is_trial,
    };
    if (node->free.loads) {
        sched->scratch.loads = *node->free.loads;
        planner->free.loads = &sched->scratch.loads;
    }
    RUNS_FOREACH (run, node)
        if (run->is_killed)
            free_resources_book(&planner->free, demand_only(run->shape->demand, run->plan.yield),
                                run->devices, -1);
    candidates_gather(sched, node, planner->serves_sharing, &planner->candidates);
}

/* Counts as free the runs that the caller is stopping and that will be gone by `due`. */
static void count_stopping(struct planner *planner, usec_t due) {
    struct candidates *candidates = &planner->candidates;
    for (; candidates->n_stopping > 0; candidates->stopping++, candidates->n_stopping--) {
        struct sched_run *run = candidates->stopping[0];
        if (run_gone_at(run) > due && run->stops_at > planner->sched->now)
            return;
        if (run->plan.claim)
            continue;
        set_victim_plan(planner, run,
                        &(struct victim_plan){.yield = run_booking(run).mask, .is_final = true});
        demand_add(&planner->late, run_booking(run), planner->has_victims);
    }
}

static int64_t planned_headroom(const struct queue *queue, size_t r) {
    return queue_unused_ceiling(queue, r) + queue->account[r].tally[TALLY_LEAVING] -
           queue->account[r].tally[TALLY_PROMISED];
}

/* Puts the lack to mend first in `ret`, and returns all that is lacking. A ceiling comes first,
 * since a victim below it also frees resources on the node. */
static resource_mask_t find_lack(const struct planner *planner, const struct claim *claim,
                                 struct lack *ret) {
    resource_mask_t all = free_resources_lack(&planner->free, claim->demand, &NO_RESOURCES);
    *ret = (struct lack){
        .resources = all,
        .subtree = &planner->sched->root,
        .claimant = claim->queue_user->queue,
        .claim = claim,
        .unserved = &planner->unserved,
        .free = &planner->free.total,
        .swap_bytes = planner->swap_bytes,
        .takes_largest = planner->takes_largest,
    };
    if (all)
        ret->amount = planner->unserved.amount[first_resource(all)] -
                      planner->free.total.amount[first_resource(all)];
    ANCESTRY_FOREACH (queue, claim->queue_user->queue) {
        const resource_mask_t lacking =
            queue->has_ceiling ? queue_lacks(queue, planned_headroom, claim->demand) : 0;
        if (lacking && !ret->subtree->parent) {
            const size_t r = (size_t)first_resource(lacking);
            ret->resources = lacking;
            ret->amount = -queue_headroom(queue, r) - queue->account[r].tally[TALLY_LEAVING];
            ret->subtree = queue;
        }
        all |= lacking;
    }
    ret->all = all;
    return all;
}

static void take(struct planner *planner, struct claim *claim, struct sched_run *run,
                 const struct lack *lack) {
    const resource_mask_t kept_yield = victim_keeping_yield(planner->sched, run, lack);
    assert((run->is_borrowed || claim_is_among_users(claim)) && !run->is_killed);
    assert(planner->n_picks < 2 * planner->sched->scratch.capacity);
    struct pick *pick = &planner->picks[planner->n_picks++];
    *pick = (struct pick){run, run->plan, run->plan};
    /* A run that an earlier claim would only have suspended keeps that claim's deadline. */
    if (!run->plan.claim) {
        pick->after.claim = claim;
        pick->after.is_for_sharing = claim_is_sharing(claim);
    }
    pick->after.yield = kept_yield ? kept_yield : run_booking(run).mask;
    pick->after.wanted |= lack->resources;
    pick->after.freeze = kept_yield;
    pick->after.page_out = kept_yield & RESOURCE_BIT(RESOURCE_MEMORY);
    pick->after.excess |= lack->resources;
    const resource_mask_t fragmented =
        lack->all & ~demand_exceeds(claim->demand, &planner->free.total);
    pick->after.is_essential |= lack->subtree->parent || (pick->after.page_out && run->is_paging) ||
                                (fragmented & pick->after.yield);
    set_victim_plan(planner, run, &pick->after);
}

/* A later and larger victim may have made an earlier one needless. A page-out that has begun stays,
 * or the next plan could choose it again. */
static void drop_spare_picks(struct planner *planner, const struct claim *claim) {
    struct lack lack;
    for (size_t i = planner->n_picks; i-- > 0;) {
        struct pick *pick = &planner->picks[i];
        if (pick->run->plan.yield != pick->after.yield ||
            (pick->after.page_out && pick->run->is_paging))
            continue;
        set_victim_plan(planner, pick->run, &pick->before);
        if (find_lack(planner, claim, &lack))
            set_victim_plan(planner, pick->run, &pick->after);
    }
}

/* Later victims may also have left a kill with nothing to give but CPUs, which freezing frees. */
static void soften_picks(struct planner *planner, const struct claim *claim) {
    const resource_mask_t cpus = RESOURCE_BIT(RESOURCE_CPUS);
    struct lack lack;
    for (size_t i = 0; i < planner->n_picks; i++) {
        const struct pick *pick = &planner->picks[i];
        struct sched_run *run = pick->run;
        const struct victim_plan kill = run->plan;
        if (pick->before.claim || kill.freeze || !(kill.yield & kill.wanted & cpus) ||
            !victim_keeping_yield(planner->sched, run, &(struct lack){.claim = claim}))
            continue;
        struct victim_plan freeze = kill;
        freeze.yield = freeze.wanted = freeze.excess = cpus;
        freeze.freeze = true;
        set_victim_plan(planner, run, &pick->before);
        const bool owes_cpus = queue_excess(run->queue, cpus, TALLY_LEAVING);
        set_victim_plan(planner, run, &freeze);
        if (!owes_cpus || find_lack(planner, claim, &lack))
            set_victim_plan(planner, run, &kill);
    }
}

/* The first that has not passed, of the later claims, which may count on this one's victims. */
static usec_t next_deadline(const struct planner *planner, const struct claim *claim) {
    for (const struct tree_link *link = tree_next(&claim->node_link); link;
         link = tree_next(link)) {
        const struct claim *later = CONTAINER_OF(link, const struct claim, node_link);
        if (later->urgency.late_after > planner->sched->now && !claim_is_sharing(later))
            return later->urgency.due;
    }
    return USEC_NEVER;
}

/* A claim's victims go together, with the margin that the largest of them needs. */
static void time_picks(const struct planner *planner, struct claim *claim) {
    int64_t memory_bytes = 0;
    for (size_t i = 0; i < planner->n_picks; i++) {
        const struct sched_run *run = planner->picks[i].run;
        if (run->plan.yield && (run->plan.page_out || !run->plan.freeze))
            memory_bytes = MAX(memory_bytes, run_memory(run));
    }
    for (size_t i = 0; i < planner->n_picks; i++) {
        struct sched_run *run = planner->picks[i].run;
        if (run->plan.claim == claim && !planner->picks[i].before.claim) {
            claim->n_victims++;
            run->kill_at = claim->urgency.due - teardown_margin(memory_bytes);
            /* A deadline that outside use has already cost is no reason to cut a grace short. */
            if (claim->unblocked > claim->urgency.due)
                run->kill_at = MIN(usec_add(claim->unblocked, run->queue->settings.grace),
                                   next_deadline(planner, claim) - teardown_margin(memory_bytes));
        }
        if (!run->plan.claim)
            continue;
        run->page_out_at = run->kill_at - page_out_time(planner->paging_bytes);
        victim_arm(planner->sched, run);
    }
}

static bool is_used_outside(const struct sched_node *node, const struct lack *lack) {
    MASK_FOREACH (r, lack->resources & ~RESOURCE_BIT(RESOURCE_CPUS))
        if (lack->subtree->parent ? lack->subtree->account[r].tally[TALLY_OUTSIDE] > 0
                                  : node->outside.booked.amount[r] > 0)
            return true;
    return false;
}

static void undo_picks(struct planner *planner) {
    while (planner->n_picks > 0) {
        const struct pick *pick = &planner->picks[--planner->n_picks];
        set_victim_plan(planner, pick->run, &pick->before);
    }
}

static bool pick_victims(struct planner *planner, struct claim *claim) {
    const bool may_use_outside = !claim_is_sharing(claim);
    struct lack lack;
    planner->n_picks = 0;
    while (find_lack(planner, claim, &lack)) {
        struct sched_run *victim = victim_choose(planner->sched, &planner->candidates, &lack);
        if (!victim && may_use_outside && !lack.subtree->parent &&
            outside_plan_serve(planner->sched, planner->node, claim, &planner->free))
            continue;
        if (!victim) {
            claim->lacks_outside_use = may_use_outside && is_used_outside(planner->node, &lack);
            undo_picks(planner);
            return false;
        }
        take(planner, claim, victim, &lack);
    }
    return true;
}

/* A small task that goes first can leave its user too little to give the large one that is needed
 * as well, where the large one alone would have done. */
static bool pick_largest_victims(struct planner *planner, struct claim *claim) {
    planner->takes_largest = true;
    const bool is_served = pick_victims(planner, claim);
    planner->takes_largest = false;
    return is_served;
}

/* A sharing claim for what is idle is met at once, and so need not fit in at its deadline. */
static bool comes_too_late(const struct planner *planner, const struct claim *claim) {
    struct lack lack;
    return claim_would_come_too_late(planner->sched, claim, planner->node) &&
           (!claim_is_sharing(claim) || find_lack(planner, claim, &lack));
}

static bool serve(struct planner *planner, struct claim *claim) {
    if ((claim_is_sharing(claim) && !planner->serves_sharing) || comes_too_late(planner, claim))
        return false;
    if (!pick_victims(planner, claim) &&
        !(claim->ground == GROUND_PART && pick_largest_victims(planner, claim)))
        return false;
    if (planner->n_picks > 1)
        drop_spare_picks(planner, claim);
    if (planner->n_picks > 1 && !claim_is_sharing(claim))
        soften_picks(planner, claim);
    if (claim->is_blocked)
        claim->unblocked = planner->sched->now;
    for (size_t i = 0; i < planner->n_picks; i++) {
        struct victim_plan *plan = &planner->picks[i].run->plan;
        plan->is_final = plan->yield && !plan->freeze;
    }
    if (!planner->is_trial)
        time_picks(planner, claim);

    struct device_grant devices = {0};
    free_resources_choose_devices(&planner->free, claim->demand, &devices);
    free_resources_book(&planner->free, claim->demand, &devices, 1);
    MASK_FOREACH (r, claim->demand.mask)
        planner->late.amount[r] = MAX(planner->late.amount[r] - claim->demand.amount[r], 0);
    planner->has_victims |= planner->n_picks > 0;
    claim_set_promised(claim, true);
    return true;
}

static bool is_alike(const struct claim *claim, const struct claim *other) {
    return other && claim->shape == other->shape && claim->demand.mask == other->demand.mask &&
           claim->queue_user->queue == other->queue_user->queue && !claim_is_sharing(claim) &&
           !claim_is_sharing(other);
}

static void draft(struct planner *planner, struct sched *sched, struct sched_node *node) {
    plan_forget(node);
    planner_init(planner, sched, node);
    const struct claim *failed = NULL;
    TREE_FOREACH (struct claim, claim, &node->claims, node_link) {
        count_stopping(planner, claim->urgency.due);
        const bool is_known_to_fail =
            is_alike(claim, failed) && failed->urgency.due == claim->urgency.due;
        claim->lacks_outside_use = is_known_to_fail && failed->lacks_outside_use;
        failed = !is_known_to_fail && serve(planner, claim) ? NULL : claim;
        demand_add(&planner->unserved, claim->demand, -!claim->is_blocked);
    }
}

/* A victim of a later claim may leave enough over for an earlier claim too. Marks the victims that
 * are then needless and yield none of `keep`, and returns whether there are any. */
static bool mark_spare_victims(const struct planner *planner, resource_mask_t keep) {
    struct resources left = planner->free.total;
    demand_add(&left, demand_of(&planner->late), -1);
    bool found = false;
    resource_mask_t claimed = 0;
    for (int r = 0; r < RESOURCE_MAX; r++)
        if (planner->node->n_claims_for[r] > 0)
            claimed |= RESOURCE_BIT(r);
    RUNS_FOREACH (run, planner->node) {
        const struct demand yield = demand_only(run->shape->demand, run->plan.yield & claimed);
        if (!run->plan.claim)
            continue;
        run->plan.is_spare =
            !run->plan.is_essential && !(yield.mask & keep) && !demand_exceeds(yield, &left);
        run->plan.is_kept = !run->plan.is_spare;
        run->plan.drafted = (struct drafted){run->plan.claim, run->plan.yield, run->plan.freeze};
        demand_add(&left, yield, -run->plan.is_spare);
        found |= run->plan.is_spare;
    }
    return found;
}

static size_t count_promised(const struct sched_node *node) {
    size_t count = 0;
    TREE_FOREACH (struct claim, claim, &node->claims, node_link)
        count += claim->is_promised;
    return count;
}

static size_t count_victims(const struct sched_node *node) {
    size_t count = 0;
    RUNS_FOREACH (run, node)
        count += run->plan.claim != NULL;
    return count;
}

static void clear_hints(const struct sched_node *node) {
    RUNS_FOREACH (run, node)
        run->plan.is_kept = run->plan.is_spare = false;
}

/* Returns false, with the first draft back in place, if a claim turns out to need them after all,
 * or others in their place. */
static bool drop_spare_victims(struct planner *planner, resource_mask_t keep) {
    struct sched_node *node = planner->node;
    if (!mark_spare_victims(planner, keep))
        return true;
    const size_t n_promised = count_promised(node);
    const size_t n_victims = count_victims(node);
    draft(planner, planner->sched, node);
    if (count_promised(node) >= n_promised && count_victims(node) < n_victims)
        return true;
    clear_hints(node);
    draft(planner, planner->sched, node);
    return false;
}

static void draft_without_spare_victims(struct planner *planner, struct sched *sched,
                                        struct sched_node *node) {
    draft(planner, sched, node);
    /* What is left over of devices may be in pieces that are too small to serve anyone. */
    if (node->n_claims > 1 && !drop_spare_victims(planner, 0) && node->free.devices)
        (void)drop_spare_victims(planner, node->free.devices);
    clear_hints(node);
    node->surplus = planner->free.total;
}

/* Outside use aside, for which it makes no difference what else is claimed. */
static bool serves_all(const struct sched_node *node, bool with_sharing) {
    TREE_FOREACH (struct claim, claim, &node->claims, node_link)
        if (!claim->is_promised && (with_sharing || !claim_is_sharing(claim)) &&
            !claim->lacks_outside_use)
            return false;
    return true;
}

static void publish(struct sched *sched, struct sched_node *node) {
    node->has_plan = node->n_claims > 0;
    node->has_hopeless_claims = false;
    node->n_events_at_plan = sched->n_events;
    node->round_at_plan = sched->round;
    list_remove(&node->surplus_link);
    RUNS_FOREACH (run, node) {
        const bool was_victim = run->is_warned || timer_is_set(sched, &run->timer);
        if (was_victim && !run->plan.claim && !run->is_killed) {
            victim_arm(sched, run);
            if (run_is_suspended(run)) {
                queue_touch(sched, run->queue);
                node_gain(sched, node);
            }
        }
        if (run->plan.yield && list_is_empty(&node->surplus_link))
            list_prepend(&sched->surplus_nodes, &node->surplus_link);
    }
    TREE_FOREACH (struct claim, claim, &node->claims, node_link) {
        node->has_hopeless_claims |= !claim->is_promised;
        claim_set_blocked(sched, claim, claim->lacks_outside_use);
        if (claim->is_hopeless != claim->is_promised)
            continue;
        claim->is_hopeless = !claim->is_promised;
        list_remove(&claim->link);
        if (claim->is_hopeless && claim_is_sharing(claim)) {
            list_append(&sched->new_claims, &claim->link);
        } else if (claim->is_hopeless) {
            list_append(&sched->hopeless_claims, &claim->link);
            claim_node_note_hopeless(sched, claim);
        }
        node_notice(sched, node);
    }
}

static void note_due_victims(const struct sched_node *node) {
    RUNS_FOREACH (run, node)
        run->plan.is_due = run->plan.claim && run->kill_at <= node->last_reclaim;
}

static void make(struct sched *sched, struct sched_node *node) {
    struct planner planner = {.serves_sharing =
                                  node->n_sharing_claims > 0 && !node->bars_borrowers};
    node->plan_is_stale = false;
    timer_move(sched, &node->plan_timer, USEC_NEVER);
    draft_without_spare_victims(&planner, sched, node);
    if (planner.serves_sharing && !serves_all(node, false)) {
        planner.serves_sharing = false;
        draft_without_spare_victims(&planner, sched, node);
    }
    publish(sched, node);
    plan_by(sched, node, outside_plan_publish(sched, node));
}

void plan_make(struct sched *sched, struct sched_node *node) {
    note_due_victims(node);
    make(sched, node);
}

bool plan_try(struct sched *sched, struct sched_node *node, struct claim *claim) {
    struct planner planner = {.serves_sharing = true, .is_trial = true};
    note_due_victims(node);
    claim_count_on_trial(claim, node, 1);
    draft(&planner, sched, node);
    const bool would_serve = serves_all(node, true);
    plan_forget(node);
    claim_count_on_trial(claim, node, -1);
    make(sched, node);
    return would_serve;
}
