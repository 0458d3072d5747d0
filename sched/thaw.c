/* Gives a suspended task its CPUs back. It goes before its queue's waiting tasks, and opens a claim
 * if it is entitled. */
#include "sched/internal.h"

static bool wants_thaw(const struct sched_run *run) {
    const struct queue_user *queue_user = run->queue_user;
    return node_takes_work(run->node) && !run->thaw_claim && !run->is_warned && !run->is_killed &&
           run->stops_at == USEC_NEVER &&
           !demand_exceeds_rest(run_cpus(run), &queue_user->cap, &queue_user->held);
}

static bool cpus_are_free(const struct sched_run *run) {
    return !free_resources_lack(&run->node->free, run_cpus(run), &run->node->claimed) &&
           !queue_capping(run->queue, run_cpus(run));
}

static bool is_entitled(const struct sched_run *run) {
    const struct queue *leaf = run->queue;
    MASK_FOREACH (r, run_booking(run).mask)
        if (queue_unused_guarantee(leaf, r) < 0)
            return false;
    return !queue_lacks(leaf, queue_unused_guarantee, run_cpus(run)) &&
           shape_suits(run->shape, run->node);
}

int thaw_run(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    if (run->plan.yield)
        plan_invalidate(sched, run->node);
    if (run->thaw_claim)
        claim_meet(sched, run->thaw_claim, run->node);
    run_set_suspended(sched, run, false);
    run->queue->may_promote = true;
    return action_for_run(run, SCHED_RESUME, action);
}

int thaw_in_queue(struct sched *sched, struct queue *leaf, struct sched_action *action) {
    if (list_is_empty(&leaf->suspended) || queue_unused_guarantee(leaf, RESOURCE_CPUS) <= 0)
        return STEP_IDLE;
    LIST_FOREACH (struct sched_run, run, &leaf->suspended, link) {
        if (!wants_thaw(run) || !is_entitled(run))
            continue;
        if (cpus_are_free(run))
            return thaw_run(sched, run, action);
        const int r = claim_open_for_thaw(sched, run);
        return r < 0 ? r : STEP_CHANGED;
    }
    return STEP_IDLE;
}

/* The queue that is served first, and in it the run that was suspended first. */
static struct sched_run *next_on_node(const struct sched_node *node) {
    struct sched_run *best = NULL;
    if (node->free.total.amount[RESOURCE_CPUS] <= node->claimed.amount[RESOURCE_CPUS])
        return NULL;
    LIST_FOREACH (struct sched_run, run, &node->suspended, suspended_link)
        if ((!best || run->queue->ratio < best->queue_user->queue->ratio) && wants_thaw(run) &&
            cpus_are_free(run))
            best = run;
    return best;
}

/* A node stays listed for as long as it has a suspended run and a free CPU, since a ceiling or a
 * cap may be all that is in the way. */
int thaw_borrowers(struct sched *sched, struct sched_action *action) {
    LIST_FOREACH (struct sched_node, node, &sched->thaw_nodes, thaw_link) {
        struct sched_run *run = next_on_node(node);
        if (run)
            return thaw_run(sched, run, action);
        if (list_is_empty(&node->suspended) ||
            node->free.total.amount[RESOURCE_CPUS] <= node->claimed.amount[RESOURCE_CPUS])
            list_remove(&node->thaw_link);
    }
    return STEP_IDLE;
}
