/* Making and freeing the core, and the order in which it decides. */
#include "sched/internal.h"

/* A tenth of the shortest margin that a kill has before its deadline. */
#define LATENESS_TOLERATED (90 * USEC_PER_MSEC)

int sched_new(const struct policy *policy, struct sched **ret_sched) {
    AUTO(sched_free) struct sched *sched = calloc(1, sizeof(*sched));
    if (!sched)
        return -ENOMEM;
    struct list *const lists[] = {
        &sched->jobs,
        &sched->touched_queues,
        &sched->changed_nodes,
        &sched->capped_nodes,
        &sched->thaw_nodes,
        &sched->reserved_nodes,
        &sched->surplus_nodes,
        &sched->nodes_with_new_orders,
        &sched->claimed_shapes,
        &sched->new_claims,
        &sched->hopeless_claims,
        &sched->closed_claims,
        &sched->nodeless_reservations,
        &sched->new_reservations,
        &sched->window_queues,
        &sched->window_changes,
        &sched->all_records,
        &sched->changed_records,
        &sched->turn_queues,
    };
    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        list_init(lists[i]);
    for (size_t i = 0; i < SHAPE_CLASSES; i++)
        list_init(&sched->classes[i].waiting);
    for (size_t i = 0; i < ARRAY_SIZE(sched->reviews); i++)
        list_init(&sched->reviews[i]);
    queue_init(&sched->root);
    sched->nodes_version = sched->round = 1;
    sched->restart_timer.kind = TIMER_RESTART;
    sched->closings_due = USEC_NEVER;
    sched->health.report.last_run = USEC_NEVER;
    if (record_acquire(sched, "", "", &sched->root.record) < 0 ||
        sched_set_policy(sched, policy) < 0)
        return -ENOMEM;
    *ret_sched = MOVE(sched);
    return 0;
}

static void free_tasks(struct sched *sched) {
    for (size_t i = 0; i < sched->n_nodes; i++)
        while (sched->nodes[i]->n_runs > 0)
            sched_run_end(sched, sched->nodes[i]->runs[sched->nodes[i]->n_runs - 1]);
    LIST_FOREACH (struct sched_job, job, &sched->jobs, link)
        sched_job_remove(sched, job);
}

void sched_free(struct sched *sched) {
    if (!sched)
        return;
    free_tasks(sched);
    for (size_t i = 0; i < sched->n_nodes; i++)
        node_discard(sched, sched->nodes[i]);
    for (size_t i = 0; i < sched->n_queues; i++)
        queue_free(sched, sched->queues[i]);
    LIST_FOREACH (struct record, record, &sched->all_records, all_link)
        record_free(sched, record);
    for (size_t i = 0; i < ARRAY_SIZE(sched->health.gone_names); i++)
        free(sched->health.gone_names[i]);
    struct hash_table *const tables[] = {
        &sched->queues_by_path, &sched->nodes_by_name, &sched->shapes, &sched->users,
        &sched->lanes,          &sched->claims,        &sched->slots,  &sched->records,
    };
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        hash_clear(tables[i]);
    void *const arrays[] = {
        sched->queues,        sched->bounds,         sched->known_bounds,
        sched->nodes,         sched->gains,          sched->scratch.runs,
        sched->scratch.users, sched->scratch.queues, sched->scratch.picks,
    };
    for (size_t i = 0; i < ARRAY_SIZE(arrays); i++)
        free(arrays[i]);
    sorted_array_free(&sched->root.children);
    free(sched);
}

static bool timer_is_due(const struct sched *sched) {
    const struct timer *timer = TREE_ENTRY(sched->timers.first, struct timer, link);
    return timer && timer->moment <= sched->now;
}

/* A step runs only when all earlier steps have nothing left to do. The conditions save calls to
 * steps that would be idle. */
static int take_step(struct sched *sched, struct sched_action *action) {
    const bool has_hopeless_claims = !list_is_empty(&sched->hopeless_claims);
    int r = STEP_IDLE;
    if (!list_is_empty(&sched->closed_claims))
        r = claim_announce_closed(sched, action);
    if (r == STEP_IDLE && !list_is_empty(&sched->touched_queues))
        r = settle_queues(sched, action);
    if (r == STEP_IDLE && (has_hopeless_claims || !list_is_empty(&sched->new_claims)))
        r = claim_node_choose(sched);
    if (r == STEP_IDLE && !list_is_empty(&sched->changed_nodes))
        r = grant_on_changed_nodes(sched, action);
    if (r == STEP_IDLE && sched->claims_may_fit)
        r = grant_elsewhere(sched, action);
    if (r == STEP_IDLE && !list_is_empty(&sched->new_reservations))
        r = reservation_announce(sched, action);
    if (r == STEP_IDLE && (sched->root.children.marks & MARK_ENTITLED))
        r = place_entitled(sched, action);
    if (r == STEP_IDLE && sched->borrowers_may_fit && !list_is_empty(&sched->turn_queues))
        r = turn_place(sched, action);
    if (r == STEP_IDLE && !list_is_empty(&sched->reserved_nodes))
        r = grant_reservations(sched, action);
    if (r == STEP_IDLE && timer_is_due(sched))
        r = timers_fire(sched, action);
    if (r == STEP_IDLE && sched->borrowers_may_fit && !list_is_empty(&sched->thaw_nodes))
        r = thaw_borrowers(sched, action);
    if (r == STEP_IDLE && sched->borrowers_may_fit)
        r = place_borrowers(sched, action);
    if (r == STEP_IDLE && !list_is_empty(&sched->nodes_with_new_orders))
        r = outside_plan_announce(sched, action);
    if (r == STEP_IDLE && has_hopeless_claims)
        r = claim_node_retry_urgent(sched);
    if (r == STEP_IDLE)
        r = review_next(sched, action);
    return r == STEP_IDLE ? window_follow(sched, action) : r;
}

static void note_lateness(struct sched *sched, usec_t now) {
    const struct timer *timer = TREE_ENTRY(sched->timers.first, struct timer, link);
    if (timer && now - MAX(timer->moment, sched->now) > LATENESS_TOLERATED)
        sched->late_until = now;
}

int sched_next_action(struct sched *sched, usec_t now, struct sched_action *ret_action) {
    if (now > sched->now)
        note_lateness(sched, now);
    sched->now = MAX(sched->now, now);
    operations_date(sched);
    if (sched->closings_due <= sched->now)
        closings_follow_clock(sched);
    bounds_refresh(sched);
    int r;
    do
        r = take_step(sched, ret_action);
    while (r == STEP_CHANGED);
    sched->health.undated = 0;
    if (r == STEP_IDLE) {
        sched->round++;
        records_update(sched);
        if (sched->n_suspended > 0 && sched->n_nodes > 1)
            restart_review(sched);
        operations_end_run(sched);
    }
    return r;
}

static usec_t wakeup_without_turns(const struct sched *sched) {
    const struct timer *timer = TREE_ENTRY(sched->timers.first, struct timer, link);
    const usec_t retry = claim_node_wakeup(sched);
    const usec_t review = review_wakeup(sched, REVIEW_SOON);
    const usec_t fixed = MIN(timer ? timer->moment : USEC_NEVER, sched->closings_due);
    return MIN(fixed, MIN(retry, review));
}

usec_t sched_wakeup(const struct sched *sched) {
    const usec_t turn = review_wakeup(sched, REVIEW_LATER);
    const usec_t other = wakeup_without_turns(sched);
    return MIN(turn, other);
}

bool sched_only_takes_turns(const struct sched *sched) {
    return wakeup_without_turns(sched) == USEC_NEVER;
}
