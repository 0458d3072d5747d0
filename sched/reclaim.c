/* What happens when a timer goes off: warnings, kills, pardons, missed deadlines and evictions for
 * memory pressure. */
#include "sched/internal.h"

#include <stdio.h>

/* Pressure averages need time to show what an eviction has done. */
#define EVICTION_PAUSE (10 * USEC_PER_SEC)

/* No kill can stand in for the page-out of a task that keeps its work, so that may run late. */
#define PAGE_OUT_PATIENCE (600 * USEC_PER_SEC)

/* When the planned victim is frozen or killed, or its page-out is given up. */
static usec_t last_moment(const struct sched_run *run) {
    return run->kill_at + (run->plan.page_out && run_keeps_work(run) ? PAGE_OUT_PATIENCE : 0);
}

static bool needs_warning(const struct sched *sched, const struct sched_run *run) {
    return !run->is_warned && !run->plan.freeze && !run_is_suspended(run) &&
           run->stops_at == USEC_NEVER && !sched->policy->observe_only &&
           run->queue->settings.grace > 0;
}

static bool needs_page_out(const struct sched *sched, const struct sched_run *run) {
    return run->plan.page_out && !run->is_paging && !sched->policy->observe_only;
}

void victim_arm(struct sched *sched, struct sched_run *run) {
    usec_t moment = USEC_NEVER;
    if (run->plan.claim && !(sched->policy->observe_only && run->is_observed)) {
        const usec_t grace = needs_warning(sched, run) ? run->queue->settings.grace : 0;
        moment = needs_page_out(sched, run) ? run->page_out_at : last_moment(run) - grace;
        moment = MAX(moment, 0);
    } else if (run->is_warned) {
        moment = run->pardon_at;
    }
    timer_move(sched, &run->timer, moment);
}

static const char *explain_victim(const struct sched_run *run) {
    static const char *const FOR_SHARING[GROUND_COUNT] = {
        [GROUND_PART] = "its user is furthest above their part of the queue",
        [GROUND_USER_TURN] = "it has had its turn, and its user has had far more lately",
        [GROUND_UNIT] = "its queue keeps its guarantee without it",
        [GROUND_QUEUE_TURN] = "it has had its turn, and its queue has had far more lately",
    };
    if (run->stops_at != USEC_NEVER)
        return "it was already being stopped, but would have gone too late";
    if (claim_is_sharing(run->plan.claim))
        return FOR_SHARING[run->plan.claim->ground];
    if (run->queue == run->plan.claim->queue_user->queue)
        return "it runs on borrowed capacity, and no other queue had any of that to give";
    return "its queue is over its guarantee, and it is the borrowed task there that comes first by "
           "lowest priority, richest user and least work lost";
}

static void name_claimant(const struct sched_run *run, struct sched_action *action) {
    assert(!run->node->plan_is_stale);
    const struct claim *claim = run->plan.claim;
    action->claimant = (struct sched_claimant){
        .ground = claim->ground,
        .job = claim->job->id,
        .task = claim->task,
        .queue = claim->queue_user->queue->path,
        .user = claim->queue_user->user->name,
        .lacking = demand_resources(demand_only(claim->demand, run->plan.wanted)),
        .due = claim->urgency.due,
    };
    action->reason = END_RECLAIMED;
    action->moment = last_moment(run);
    action->explanation = explain_victim(run);
}

/* Which victims a sharing claim may take depends on their order, so it keeps those that it has. */
static void settle_claim(struct claim *claim) {
    if (claim_is_sharing(claim))
        RUNS_FOREACH (run, claim->node)
            if (run->plan.claim == claim)
                run->bound_to = claim->urgency.serial;
    claim->is_settled = true;
}

/* The plan goes on counting on the run's memory, so that it need not be made again. */
static void begin_page_out(struct sched *sched, struct sched_run *run) {
    struct victim_plan plan = run->plan;
    operations_note_run(sched, OPERATION_PREEMPTION, run);
    settle_claim(plan.claim);
    if (run->thaw_claim)
        claim_close(sched, run->thaw_claim);
    if (!run_is_suspended(run))
        run_set_state(sched, run, RUN_SUSPENDED);
    run_set_paging(run, true);
    plan.yield = RESOURCE_BIT(RESOURCE_MEMORY);
    run_set_plan(run, &plan);
    victim_arm(sched, run);
    if (run_keeps_work(run))
        claim_move_sharing_back(sched, run->node);
}

static int act_on_victim(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    (void)action_for_run(run, SCHED_KILL, action);
    name_claimant(run, action);
    if (sched->policy->observe_only) {
        action->kind = SCHED_OBSERVE;
        run->is_observed = true;
        victim_arm(sched, run);
    } else if (run->plan.page_out) {
        action->kind = SCHED_PAGE_OUT;
        begin_page_out(sched, run);
    } else if (sched->now < run->kill_at) {
        action->kind = SCHED_WARN;
        run->is_warned = true;
        run->pardon_at = run->kill_at;
        victim_arm(sched, run);
    } else {
        operations_note_run(sched, OPERATION_PREEMPTION, run);
        run->plan.claim->n_victims--;
        settle_claim(run->plan.claim);
        run->plan.claim->is_served_late |=
            sched->late_until > MAX(run->kill_at, run->plan.claim->opened);
        run->node->last_reclaim = sched->now;
        timer_move(sched, &run->timer, USEC_NEVER);
        if (run->plan.freeze) {
            action->kind = SCHED_SUSPEND;
            run_set_state(sched, run, RUN_SUSPENDED);
        } else {
            run->job->has_lost_work_to_turn |=
                claim_is_sharing(run->plan.claim) && run->plan.claim->ground != GROUND_UNIT;
            run_set_killed(sched, run);
        }
    }
    return STEP_ACTED;
}

static int pardon(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    /* The run was restored with a warning whose end is unknown, so it gets a whole grace period. */
    if (run->pardon_at == 0) {
        run->pardon_at = usec_add(sched->now + 1, run->queue->settings.grace);
        victim_arm(sched, run);
        return STEP_CHANGED;
    }
    run->is_warned = false;
    timer_move(sched, &run->timer, USEC_NEVER);
    if (run->stops_at != USEC_NEVER)
        return STEP_CHANGED;
    run->queue->may_promote = true;
    queue_touch(sched, run->queue);
    return action_for_run(run, SCHED_PARDON, action);
}

/* A victim may also be spared because tasks of its queue have ended on other nodes. */
static bool plan_still_holds(const struct sched *sched, const struct sched_run *run) {
    if (run->node->plan_is_stale)
        return false;
    if (!run->plan.claim)
        return true;
    if (sched->n_active_nodes > 1 && plan_is_cheap(run->node) &&
        run->node->n_events_at_plan != sched->n_events)
        return false;
    if (sched->now < last_moment(run) && !needs_warning(sched, run) && !needs_page_out(sched, run))
        return false;
    /* Parts and turns change with much that makes no plan stale. */
    if (run->plan.is_for_sharing)
        return run->node->round_at_plan == sched->round;
    return run_is_being_paged_out(run) || queue_excess(run->queue, run->plan.excess, TALLY_DYING);
}

/* The deadline wins, and the kill that is needed now may cost less if it is another run's. Where
 * there can be no kill, a new claim tries another run. */
static void give_up_page_out(struct sched *sched, struct sched_run *run) {
    if (run_keeps_work(run)) {
        run->is_unpageable = run->is_paging;
        sharing_withdraw(sched, run->plan.claim);
    } else {
        run->plan.claim->is_past_paging = true;
    }
    plan_make(sched, run->node);
}

static int on_victim_timer(struct sched *sched, struct sched_run *run,
                           struct sched_action *action) {
    if (!plan_still_holds(sched, run)) {
        plan_make(sched, run->node);
        return STEP_CHANGED;
    }
    if (!run->plan.claim)
        return pardon(sched, run, action);
    if (run->plan.page_out && sched->now >= last_moment(run) && !sched->policy->observe_only) {
        give_up_page_out(sched, run);
        return STEP_CHANGED;
    }
    return claim_node_move_to_surplus(sched, run->plan.claim) ? STEP_CHANGED
                                                              : act_on_victim(sched, run, action);
}

static const char *explain_miss(const struct sched *sched, const struct claim *claim) {
    if (claim->node->n_stuck > 0)
        return "a task that was killed has not gone";
    if (sched->policy->observe_only)
        return "observe-only is set, so nothing is reclaimed";
    if (!claim->is_hopeless && (claim->is_served_late || sched->late_until > claim->urgency.due))
        return "the agent itself was late, since it was stopped, restarting or overloaded";
    if (!claim->is_hopeless && claim->node->is_away)
        return "the agent of its node is restarting or out of touch";
    if (!claim->is_hopeless)
        return claim->node->n_killed > 0 ? "its victims are still being torn down"
                                         : "the room that it was given came too late";
    if (!list_is_empty(&claim->node->leftovers) &&
        (claim->demand.mask & RESOURCE_BIT(RESOURCE_MEMORY)))
        return "memory that ended tasks left behind, or tasks that may not be reclaimed, hold its "
               "room";
    if (sched->n_active_nodes > 1 && claim->shape->key.node)
        return "the only node that it may run on has too few borrowed tasks to make room";
    if (sched->n_active_nodes > 1)
        return "no single node has enough borrowed tasks to make room";
    return claim->demand.mask & claim->node->free.devices
               ? "its devices are split among tasks that may not be reclaimed"
               : "tasks that may not be reclaimed hold more than their queue's guarantee";
}

/* The holder that uses most of the first resource that the claim lacks and outside use has. */
static const char *explain_outside(struct sched *sched, const struct claim *claim) {
    const struct sched_node *node = claim->node;
    const resource_mask_t taken = node->outside.booked_mask & ~RESOURCE_BIT(RESOURCE_CPUS);
    const resource_mask_t lacking = free_resources_lack(&node->free, claim->demand, &NO_RESOURCES);
    if (!(lacking & taken))
        return "work outside capsched was in its way";
    const int resource = first_resource(lacking & taken);
    const struct outside_holder *largest = node->outside.use.holders;
    for (size_t i = 1; i < node->outside.use.n_holders; i++)
        if (outside_amount(&node->outside.use.holders[i], resource) >
            outside_amount(largest, resource))
            largest = &node->outside.use.holders[i];
    (void)snprintf(
        sched->explanation, sizeof(sched->explanation),
        "work outside capsched is in its way: %.200s has %.100s", largest->name,
        format_resource(&sched->policy->resource_names, resource, outside_amount(largest, resource))
            .text);
    return sched->explanation;
}

static int on_miss_timer(struct sched *sched, struct claim *claim, struct sched_action *action) {
    timer_move(sched, &claim->miss, USEC_NEVER);
    claim->is_missed = true;
    (void)action_for_task(claim->job, claim->task, SCHED_MISS, action);
    action->node = claim->node;
    action->resources = claim->shape->key.request;
    action->moment = claim->deadline;
    action->is_for_outside = claim->is_blocked || claim->needs_outside_use;
    action->explanation =
        action->is_for_outside ? explain_outside(sched, claim) : explain_miss(sched, claim);
    return STEP_ACTED;
}

static int evict_for_pressure(struct sched *sched, struct sched_node *node,
                              struct sched_action *action) {
    const struct lack lack = {
        .resources = RESOURCE_BIT(RESOURCE_MEMORY), .amount = 1, .subtree = &sched->root};
    struct candidates candidates;
    /* Whatever claims have planned for them, all borrowed tasks are candidates. */
    plan_forget(node);
    plan_invalidate(sched, node);
    candidates_gather(sched, node, false, &candidates);
    struct sched_run *victim = victim_choose(sched, &candidates, &lack);
    if (!victim || (sched->policy->observe_only && victim->is_observed)) {
        timer_move(sched, &node->pressure_timer, USEC_NEVER);
        return STEP_CHANGED;
    }
    (void)action_for_run(victim, sched->policy->observe_only ? SCHED_OBSERVE : SCHED_KILL, action);
    action->reason = END_NODE_PRESSURE;
    action->moment = sched->now;
    action->explanation =
        "the node is short of memory, and it is the borrowed task that goes first";
    if (sched->policy->observe_only) {
        victim->is_observed = true;
    } else {
        operations_note_run(sched, OPERATION_PREEMPTION, victim);
        run_set_killed(sched, victim);
    }
    return STEP_ACTED;
}

static int on_pressure_timer(struct sched *sched, struct sched_node *node,
                             struct sched_action *action) {
    if (node->is_short) {
        timer_move(sched, &node->pressure_timer, usec_add(sched->now, EVICTION_PAUSE));
        return node->is_away || node->n_killed > node->n_stuck
                   ? STEP_CHANGED
                   : evict_for_pressure(sched, node, action);
    }
    timer_move(sched, &node->pressure_timer, USEC_NEVER);
    node->bars_borrowers = false;
    review_note_gain(sched);
    node_gain(sched, node);
    return STEP_CHANGED;
}

int timers_fire(struct sched *sched, struct sched_action *action) {
    struct timer *timer = CONTAINER_OF(sched->timers.first, struct timer, link);
    assert(timer->moment <= sched->now);
    switch (timer->kind) {
    case TIMER_VICTIM:
        return on_victim_timer(sched, CONTAINER_OF(timer, struct sched_run, timer), action);
    case TIMER_MISS:
        return on_miss_timer(sched, CONTAINER_OF(timer, struct claim, miss), action);
    case TIMER_PRESSURE:
        return on_pressure_timer(sched, CONTAINER_OF(timer, struct sched_node, pressure_timer),
                                 action);
    case TIMER_RESTART:
        return restart_on_timer(sched, action);
    case TIMER_PLAN:
        plan_make(sched, CONTAINER_OF(timer, struct sched_node, plan_timer));
        break;
    }
    return STEP_CHANGED;
}
