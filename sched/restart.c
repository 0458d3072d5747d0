/* Requeues a suspended task that would finish sooner by starting again on another node.
 *
 * That is so if its further wait is longer than the work that it has done. Nobody knows that wait,
 * and the best guess is that it is as long as the wait so far. */
#include "sched/internal.h"

/* Lets a requeued task take its new place before the next is sent to the same one. */
#define RESTART_PAUSE (5 * USEC_PER_SEC)
/* A claim's deadline often brings a second wave of changes, so no task moves at once. */
#define SHORTEST_SUSPENSION (60 * USEC_PER_SEC)

static usec_t restarts_from(const struct sched *sched, const struct sched_run *run) {
    if (!run->is_borrowed || run->job->on_reclaim != ON_RECLAIM_AUTO || run->job->no_requeue ||
        run->job->shape->key.node || run->job->queue_user != run->queue_user ||
        !thaw_is_allowed(run))
        return USEC_NEVER;
    return usec_add(run->suspended_at, MAX(run_worked(run, sched->now), SHORTEST_SUSPENSION));
}

static bool fits_elsewhere(struct sched *sched, const struct sched_run *run) {
    resource_mask_t ignored;
    for (size_t i = 0; i < sched->n_nodes; i++) {
        struct sched_node *node = sched->nodes[i];
        if (node != run->node && node_takes_work(node) &&
            !demand_exceeds_rest(demand_only(run->shape->demand, RESOURCE_BIT(RESOURCE_CPUS)),
                                 &node->free.total, &node->outside.booked) &&
            node_obstacle(sched, node, run->shape, &ignored) == WAIT_TURN &&
            node_obstacle(sched, node, run->job->shape, &ignored) == WAIT_TURN)
            return true;
    }
    return false;
}

void restart_review(struct sched *sched) {
    const usec_t soon = usec_add(sched->now, RESTART_PAUSE);
    if (sched->restart_epoch != sched->epoch && !sched->policy->observe_only &&
        (!timer_is_set(sched, &sched->restart_timer) || soon < sched->restart_timer.moment))
        timer_move(sched, &sched->restart_timer, soon);
}

int restart_on_timer(struct sched *sched, struct sched_action *action) {
    usec_t next = USEC_NEVER;
    sched->restart_epoch = sched->epoch;
    for (size_t i = 0; i < sched->n_nodes; i++)
        LIST_FOREACH (struct sched_run, run, &sched->nodes[i]->suspended, suspended_link) {
            const usec_t from = restarts_from(sched, run);
            if (from > sched->now) {
                next = MIN(next, from);
            } else if (fits_elsewhere(sched, run)) {
                timer_move(sched, &sched->restart_timer, usec_add(sched->now, RESTART_PAUSE));
                (void)action_for_run(run, SCHED_KILL, action);
                action->reason = END_RECLAIMED;
                action->moment = sched->now;
                action->explanation = "it has been suspended for longer than it had run, and "
                                      "another node is free to start it again";
                operations_note_run(sched, OPERATION_PREEMPTION, run);
                run_set_killed(sched, run);
                plan_invalidate(sched, run->node);
                node_gain(sched, run->node); /* nothing is kept for it any more */
                return STEP_ACTED;
            }
        }
    timer_move(sched, &sched->restart_timer, next);
    return STEP_CHANGED;
}
