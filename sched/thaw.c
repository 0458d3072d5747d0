/* Gives a suspended task its CPUs back, and its memory if it was paged out. It goes before its
 * user's waiting tasks and before any new borrower, and opens a claim if it is entitled. Only a
 * teammate who is owed their part goes first. */
#include "sched/internal.h"

enum {
    /* A node keeps resources only for one of the runs that have been suspended longest. */
    RUNS_CONSIDERED = 8
};

/* A drain waits for a node's tasks to end, so they must go on there. */
bool node_thaws(const struct sched_node *node) {
    return (node_is_active(node) || node->state == NODE_DECOMMISSIONING) && !node->is_away;
}

bool thaw_is_wanted(const struct sched_run *run) {
    const struct queue_user *queue_user = run->queue_user;
    return node_thaws(run->node) && !run->thaw_claim && !run->is_warned && !run->is_killed &&
           !(run->plan.claim && run_is_being_paged_out(run)) && run->stops_at == USEC_NEVER &&
           (!node_is_active(run->node) ||
            !demand_exceeds_rest(run_missing(run), &queue_user->cap, &queue_user->held));
}

bool thaw_is_allowed(const struct sched_run *run) {
    return thaw_is_wanted(run) &&
           (!node_is_active(run->node) || !queue_capping(run->queue, run_missing(run)));
}

static bool may_thaw_now(const struct sched_run *run) {
    return thaw_is_allowed(run) &&
           !free_resources_lack(&run->node->free, run_missing(run), &run->node->claimed);
}

/* A claim of its own would undo the sharing claim that it was frozen for, whose other victims may
 * be dead already. */
static bool is_making_room(const struct sched_run *run) {
    if (run->bound_to != 0 && run->node->n_sharing_claims > 0)
        TREE_FOREACH (struct claim, claim, &run->node->claims, node_link)
            if (claim->urgency.serial == run->bound_to)
                return true;
    return false;
}

static bool may_claim(const struct sched_run *run) {
    return thaw_is_wanted(run) && thaw_is_entitled(run) && !is_making_room(run);
}

bool thaw_is_entitled(const struct sched_run *run) {
    const struct queue *leaf = run->queue;
    MASK_FOREACH (r, run_booking(run).mask)
        if (queue_unused_guarantee(leaf, r) < 0)
            return false;
    return !queue_lacks(leaf, queue_entitlement, run_missing(run)) &&
           shape_suits_but_for_time(run->shape, run->node);
}

int thaw_run(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    if (run->plan.yield || run->is_paging)
        plan_invalidate(sched, run->node);
    if (run->thaw_claim)
        claim_meet(sched, run->thaw_claim, run->node);
    if (!run->is_borrowed && node_is_active(run->node) &&
        !queue_fits(run->queue, queue_uncommitted, run_missing(run)))
        run_set_borrowed(sched, run, true);
    run_set_state(sched, run, RUN_RUNNING);
    run->queue->may_promote = true;
    return action_for_run(run, SCHED_RESUME, action);
}

/* Whether the task could start in the suspended run's place. */
static bool fits_instead(struct sched *sched, const struct lane *lane,
                         const struct sched_run *run) {
    struct sched_node *node = run->node;
    resource_mask_t ignored;
    if (!shape_suits(lane->shape, node) || outside_keeps_cpus(sched, node, lane))
        return false;
    const enum sched_wait obstacle = node_obstacle(sched, node, lane->shape, &ignored);
    if (obstacle != WAIT_SUSPENDED_AHEAD && obstacle != WAIT_RESERVATION)
        return obstacle == WAIT_TURN;
    return (obstacle == WAIT_RESERVATION || !thaw_next_on(node)->has_turn) &&
           (!node->reservation || node->reservation->lane == lane ||
            !reservation_denies(sched, node, lane->shape));
}

static bool accepts_instead(struct sched *sched, const struct lane *lane, void *userdata) {
    const struct sched_run *run = userdata;
    struct verdict verdict;
    if (lane->queue_user == run->queue_user || !part_holds(lane->queue_user, lane->shape->demand))
        return false;
    lane_check_limits(sched, lane, &verdict);
    return verdict.is_entitled || (verdict.wait == WAIT_TURN && fits_instead(sched, lane, run));
}

static struct sched_run *teammate_run_before(const struct sched_run *own, bool must_be_entitled) {
    LIST_FOREACH (struct sched_run, run, &own->queue->suspended, queue_link)
        if (run->queue_user != own->queue_user && part_holds(run->queue_user, run_missing(run)) &&
            (must_be_entitled ? may_claim(run)
                              : run->node == own->node && may_thaw_now(run) &&
                                    !(run->state == RUN_PAGED_OUT && run->node->bars_borrowers)))
            return run;
    return NULL;
}

static int thaw_or_claim(struct sched *sched, struct sched_run *run, struct sched_action *action) {
    if (may_thaw_now(run))
        return thaw_run(sched, run, action);
    const int r = claim_open_for_thaw(sched, run, GROUND_GUARANTEE,
                                      usec_add(sched->now, run->queue->settings.reclaim_within));
    return r < 0 ? r : STEP_CHANGED;
}

/* A run that would take its user past their part lets a teammate go first who stays within theirs,
 * and who would otherwise have it frozen again. */
static int serve_run(struct sched *sched, struct sched_run *run, bool is_entitled,
                     struct sched_action *action) {
    if (run->has_turn || !node_is_active(run->node) ||
        part_holds(run->queue_user, run_missing(run)))
        return thaw_or_claim(sched, run, action);
    struct sched_run *other = teammate_run_before(run, is_entitled);
    const struct lane *lane =
        other ? NULL : next_task_pick(sched, run->queue, SHAPE_MARKS, accepts_instead, run);
    if (!lane)
        return thaw_or_claim(sched, other ?: run, action);
    struct verdict verdict;
    lane_check_start(sched, lane, &verdict);
    return place_lane(sched, lane, verdict.is_entitled ? verdict.node : run->node, action);
}

int thaw_in_queue(struct sched *sched, struct queue *leaf, struct sched_action *action) {
    if (list_is_empty(&leaf->suspended) || queue_unused_guarantee(leaf, RESOURCE_CPUS) <= 0)
        return STEP_IDLE;
    LIST_FOREACH (struct sched_run, run, &leaf->suspended, queue_link) {
        if (may_claim(run))
            return serve_run(sched, run, true, action);
    }
    return STEP_IDLE;
}

static bool has_free_cpus(const struct sched_node *node) {
    return node->free.total.amount[RESOURCE_CPUS] > node->claimed.amount[RESOURCE_CPUS];
}

/* The queue that is served first, and in it the run that was suspended first. */
static struct sched_run *next_on_node(const struct sched_node *node) {
    struct sched_run *best = NULL;
    if (!has_free_cpus(node))
        return NULL;
    LIST_FOREACH (struct sched_run, run, &node->suspended, suspended_link)
        if ((!best || run->queue->ratio < best->queue->ratio) && may_thaw_now(run) &&
            !(run->state == RUN_PAGED_OUT && node->bars_borrowers))
            best = run;
    return best;
}

/* A ceiling or a cap can end a node's keeping without any change on the node itself. */
static void note_kept_for(struct sched *sched, struct sched_node *node) {
    const struct sched_run *next = thaw_next_on(node);
    const uint64_t serial = next ? next->serial : 0;
    if (serial != node->kept_for)
        node_gain(sched, node);
    node->kept_for = serial;
}

/* A node stays listed for as long as it has a suspended run and a free CPU, since a ceiling or a
 * cap may be all that is in the way. */
int thaw_borrowers(struct sched *sched, struct sched_action *action) {
    LIST_FOREACH (struct sched_node, node, &sched->thaw_nodes, thaw_link) {
        struct sched_run *run = next_on_node(node);
        if (run)
            return serve_run(sched, run, false, action);
        note_kept_for(sched, node);
        if (list_is_empty(&node->suspended) || !has_free_cpus(node))
            list_remove(&node->thaw_link);
    }
    return STEP_IDLE;
}

static bool fits_guarantee(const struct sched_run *run) {
    return queue_fits(run->queue, queue_guarantee_for_tasks, run->shape->demand);
}

static bool goes_before(const struct sched_run *run, const struct queue_user *queue_user) {
    return queue_user == run->queue_user || (run->has_turn && queue_user->queue == run->queue);
}

/* Other people's guaranteed tasks may follow one another for ever, so nothing is kept idle for a
 * run that needs what they have. */
static bool would_fit_without_newcomers(const struct sched_run *suspended) {
    const struct sched_node *node = suspended->node;
    const bool goes_before_own = suspended->has_turn || fits_guarantee(suspended);
    struct resources free = node->free.total;
    RUNS_FOREACH (run, node)
        if (run->state == RUN_RUNNING && !run->is_stuck &&
            (run->is_borrowed || (goes_before_own && goes_before(suspended, run->queue_user))))
            demand_add(&free, run_booking(run), 1);
    return !demand_exceeds_rest(run_missing(suspended), &free, &node->claimed);
}

const struct sched_run *thaw_next_on(const struct sched_node *node) {
    int n_left = RUNS_CONSIDERED;
    LIST_FOREACH (struct sched_run, run, &node->suspended, suspended_link) {
        if (!thaw_is_allowed(run))
            continue;
        if (would_fit_without_newcomers(run))
            return run;
        if (--n_left == 0)
            break;
    }
    return NULL;
}

resource_mask_t thaw_denies(const struct sched_node *node, const struct shape *shape) {
    const struct sched_run *next = thaw_next_on(node);
    if (!next)
        return 0;
    struct resources kept = node->claimed;
    demand_add(&kept, run_missing(next), 1);
    return demand_exceeds_rest(demand_only(shape->demand, run_missing(next).mask),
                               &node->free.total, &kept);
}

bool thaw_goes_before(const struct lane *lane) {
    const struct queue *leaf = lane->queue_user->queue;
    const struct demand own = lane->shape->demand;
    LIST_FOREACH (struct sched_run, run, &leaf->suspended, queue_link) {
        if (!goes_before(run, lane->queue_user) || !node_is_active(run->node) ||
            !thaw_is_wanted(run) || !(run->has_turn || fits_guarantee(run)))
            continue;
        MASK_FOREACH (r, run_missing(run).mask & own.mask)
            if (own.amount[r] + run->shape->demand.amount[r] > queue_unused_guarantee(leaf, r))
                return true;
    }
    return false;
}
