/* The promises about users' parts, whole units and turns. */
#include "tests/sim/world.h"

/* A review of each leaf, after the pause that follows a withdrawn claim. */
#define LONGEST_REVIEW (7 * USEC_PER_SEC)
/* Allows for rounding in the two records of recent use. */
#define NEARLY_TWICE 1.99

static int64_t weight_of(const struct world *world, int user) {
    return world->traits.caps && user == 1 ? 2 : 1;
}

static struct amounts held_by(const struct world *world, unsigned parts, int queue, int user) {
    struct selection selection = select_parts(parts);
    selection.queue = queue;
    selection.user = user;
    selection.without_dying = true;
    return sum(world, selection);
}

static bool is_active(const struct world *world, int queue, int user) {
    TASK_FOREACH (task, world)
        if (task->queue == queue && task->job->user == user)
            return true;
    return false;
}

static struct amounts part_of(const struct world *world, int queue, int user,
                              struct amounts whole) {
    const share_t least = world->queues[queue].min_user_share;
    int64_t total = 0;
    for (int other = 0; other < N_USERS; other++)
        total += is_active(world, queue, other) ? weight_of(world, other) : 0;
    for (int r = 0; r < N_RESOURCES; r++)
        whole.of[r] = MAX(whole.of[r] * weight_of(world, user) / MAX(total, 1),
                          mul_div(whole.of[r], least * weight_of(world, user), SHARE_WHOLE));
    return whole;
}

/* The guarantee, or all that the queue uses and claims if that is more. */
static struct amounts most_divided(const struct world *world, int queue) {
    struct amounts whole = sum_in_queue(world, PART_SHARE, queue);
    for (int r = 0; r < N_RESOURCES; r++)
        whole.of[r] = MAX(whole.of[r], guarantee_of(world, queue).of[r]);
    return whole;
}

static bool is_among_users(enum claim_ground ground) {
    return ground == GROUND_PART || ground == GROUND_USER_TURN;
}

static bool has_more(const struct world *world, const struct task *victim, const struct task *owner,
                     int r) {
    const int64_t own =
        held_by(world, PART_RUNNING | PART_OUTSIDE | PART_OUTSIDE_CPUS, victim->queue,
                victim->job->user)
            .of[r] +
        held_by(world, PART_CLAIMED | PART_SHARING, victim->queue, victim->job->user).of[r];
    const int64_t other = held_by(world, PART_RUNNING, owner->queue, owner->job->user).of[r];
    return own * weight_of(world, owner->job->user) > other * weight_of(world, victim->job->user);
}

static bool is_far_behind(const struct world *world, const struct task *victim,
                          const struct task *owner, int r) {
    const double own = recent_standing(world, owner->queue, owner->queue, r);
    if (victim->queue != owner->queue &&
        own * (double)world->capacity.of[r] < world->recent_offered.of[r] / 3 &&
        own * NEARLY_TWICE < recent_standing(world, victim->queue, victim->queue, r))
        return true;
    if (victim->queue != owner->queue)
        return recent_standing(world, owner->queue, victim->queue, r) * NEARLY_TWICE <
               recent_standing(world, victim->queue, owner->queue, r);
    const struct averages *of_users = world->recent_of_users[victim->queue];
    return world->traits.outside_use ||
           of_users[owner->job->user].of[r] * NEARLY_TWICE *
                   (double)weight_of(world, victim->job->user) <
               of_users[victim->job->user].of[r] * (double)weight_of(world, owner->job->user);
}

static bool may_end_turn(const struct world *world, const struct task *victim,
                         const struct task *owner, int r, bool is_killed) {
    const struct queue *queue = &world->queues[victim->queue];
    return world->now - victim->turn_began >= queue->least_turn &&
           (!world->traits.turns || is_far_behind(world, victim, owner, r)) &&
           (!is_killed || queue->kill_to_share ||
            (victim->is_borrowed && victim->is_suspended &&
             world->now - victim->suspended_at >= queue->least_turn));
}

static bool queue_may_give(const struct world *world, const struct task *victim,
                           const struct task *owner, enum claim_ground ground, int r,
                           bool is_killed) {
    const unsigned parts = PART_SHARE & ~PART_SHARING;
    const int64_t excess =
        held_by(world, parts, victim->queue, ANY).of[r] - guarantee_of(world, victim->queue).of[r];
    const int64_t unused =
        guarantee_of(world, owner->queue).of[r] - sum_in_queue(world, parts, owner->queue).of[r];
    if (excess <= 0 || !victim->is_borrowed)
        return false;
    return owner->request.of[r] <= unused ||
           (ground == GROUND_UNIT && r == GPU && excess >= victim->request.of[GPU]) ||
           may_end_turn(world, victim, owner, r, is_killed);
}

void sharing_check_victim(struct world *world, const struct task *victim, const struct task *owner,
                          const struct sched_action *action) {
    const enum claim_ground ground = action->claimant.ground;
    const bool is_killed = action->kind == SCHED_KILL || action->kind == SCHED_WARN;
    require(world, is_among_users(ground) == (victim->queue == owner->queue), victim,
            "a part comes from teammates, and a unit from other queues");
    require(world, !is_pinned(world, victim), victim, "a task that may not be reclaimed stays");
    require(world, victim->is_borrowed || !is_killed || world->queues[victim->queue].kill_to_share,
            victim, "a guaranteed task loses no work to a teammate");
    /* A victim of several claims names the first, and one that is going anyway serves any. */
    bool is_justified =
        (victim->is_paging && !victim->is_paged_out) || victim->stops_at != USEC_NEVER;
    const bool serves_others =
        sum_on_node(world, PART_CLAIMED | PART_SHARING, victim->node).of[RESOURCE_CPUS] >
        owner->request.of[RESOURCE_CPUS];
    const bool loses_work = is_killed && !serves_others;
    for (int r = 0; r < N_RESOURCES; r++) {
        if (owner->request.of[r] == 0 || booking_of(victim).of[r] == 0)
            continue;
        if (is_among_users(ground))
            is_justified |=
                has_more(world, victim, owner, r) &&
                (ground == GROUND_PART || may_end_turn(world, victim, owner, r, loses_work));
        else
            is_justified |= queue_may_give(world, victim, owner, ground, r, loses_work);
    }
    require(world, is_justified, victim,
            ground == GROUND_PART   ? "only a teammate who has more gives"
            : ground == GROUND_UNIT ? "a unit comes from a queue that keeps its guarantee"
                                    : "a turn ends only after the least turn, for one far behind");
    world->nodes[victim->node].has_claims_at_back |=
        action->kind == SCHED_PAGE_OUT && !victim->is_borrowed;
    world->totals->sharing_victims[ground]++;
}

void sharing_check_claim(const struct world *world, const struct task *task,
                         enum claim_ground ground) {
    const struct amounts held =
        held_by(world, PART_SHARE & ~PART_LEFTOVER, task->queue, task->job->user);
    require(world, !is_pinned(world, task), task, "a task that may not be reclaimed takes no turn");
    if (ground == GROUND_UNIT)
        require(world,
                sum_in_queue(world, PART_SHARE, task->queue).of[GPU] == 0 &&
                    task->request.of[GPU] <= MILLI && guarantee_of(world, task->queue).of[GPU] > 0,
                task, "only a queue with a share of the GPUs and none of them claims one");
    /* What is divided stands still while other such claims are open. */
    if (ground != GROUND_PART ||
        sum_in_queue(world, PART_SHARING, task->queue).of[RESOURCE_CPUS] > 0)
        return;
    const struct amounts part =
        part_of(world, task->queue, task->job->user, most_divided(world, task->queue));
    int n_passed = 0;
    for (int r = 0; r < N_RESOURCES; r++)
        n_passed += task->request.of[r] > 0 && task->request.of[r] + held.of[r] > part.of[r];
    const struct amounts crumb = {{1, 1, 0, task->request.of[GPU]}};
    require(world,
            (fits_beside(crumb, held, part) || held.of[RESOURCE_CPUS] == 0) &&
                n_passed < 2 + (task->request.of[GPU] > 0),
            task, "a user claims no more than their part, outside use included");
}

static bool is_steady(const struct task *task) {
    return task->run && !task->is_suspended && !task->is_killed && task->warned_of == USEC_NEVER &&
           task->stops_at == USEC_NEVER;
}

/* Whether the task would fit the node with the giver's CPUs, or with its GPUs. */
static bool fits_with(const struct world *world, const struct task *task, const struct task *giver,
                      int r) {
    struct amounts taken = sum_on_node(world, PART_ALL, giver->node);
    const usec_t due = world->now + world->queues[task->queue].reclaim_within;
    /* Nothing is reclaimed for a task that would no longer fit in before its node closes. */
    if (would_end_in_time(world, task, giver->node, due))
        taken.of[r] -= giver->request.of[r];
    return is_steady(giver) && !is_pinned(world, giver) && may_start_on(world, task, giver->node) &&
           giver->request.of[r] >= task->request.of[r] &&
           fits_beside(task->request, taken, world->nodes[giver->node].capacity);
}

/* A teammate who has waited for the least turn and has nothing may hold the task back. */
static bool may_wait_for_turn(const struct world *world, const struct task *task) {
    TASK_FOREACH (other, world)
        if (other->queue == task->queue && !other->run && may_have_turn(world, other, task) &&
            held_by(world, PART_RUNNING, other->queue, other->job->user)
                    .of[other->request.of[GPU] > 0 ? GPU : RESOURCE_CPUS] == 0)
            return true;
    return false;
}

static bool is_owed_part(const struct world *world, const struct task *task) {
    const int queue = task->queue;
    if (may_wait_for_turn(world, task))
        return false;
    struct amounts least = guarantee_of(world, queue);
    amounts_add(&least, sum_in_queue(world, PART_OUTSIDE | PART_OUTSIDE_CPUS, queue), -1);
    struct amounts part = part_of(world, queue, task->job->user, least);
    const struct amounts held = held_by(world, PART_SHARE & ~PART_LEFTOVER, queue, task->job->user);
    if (task->request.of[GPU] > 0 || held.of[GPU] > 0 || !fits_beside(task->request, held, part) ||
        held.of[RESOURCE_CPUS] > part.of[RESOURCE_CPUS] * 7 / 8)
        return false;
    TASK_FOREACH (giver, world) {
        if (giver->queue != queue || !giver->run || !fits_with(world, task, giver, RESOURCE_CPUS))
            continue;
        part = part_of(world, queue, giver->job->user, most_divided(world, queue));
        if (held_by(world, PART_RUNNING, queue, giver->job->user).of[RESOURCE_CPUS] -
                giver->request.of[RESOURCE_CPUS] >=
            part.of[RESOURCE_CPUS])
            return true;
    }
    return false;
}

static bool is_owed_unit(const struct world *world, const struct task *task) {
    const int64_t guarantee = guarantee_of(world, task->queue).of[GPU];
    if (task->request.of[GPU] != MILLI || guarantee == 0 || guarantee >= MILLI ||
        sum_in_queue(world, PART_SHARE, task->queue).of[GPU] > 0 ||
        must_give_way(world, task, USEC_PER_SEC))
        return false;
    TASK_FOREACH (giver, world)
        if (giver->is_borrowed && fits_with(world, task, giver, GPU) &&
            !gpus_fit(world, giver->node, MILLI) &&
            held_by(world, PART_RUNNING, giver->queue, ANY).of[GPU] - giver->request.of[GPU] >=
                guarantee_of(world, giver->queue).of[GPU])
            return true;
    return false;
}

static bool is_quiet(const struct world *world) {
    TASK_FOREACH (task, world)
        if (task->has_claim || task->claim_node != ANY)
            return false;
    for (int i = 0; i < world->n_nodes; i++)
        if (world->nodes[i].is_short || world->nodes[i].calm_at > world->now)
            return false;
    return true;
}

/* A claim counts from the change that made it due, so it is enough that one opens soon. */
void sharing_check_owed(struct world *world) {
    for (int i = 0; i < world->n_nodes; i++)
        world->nodes[i].has_claims_at_back =
            world->nodes[i].has_claims_at_back &&
            sum_on_node(world, PART_SHARING, i).of[RESOURCE_CPUS] > 0;
    /* A page-out can outlast the claim that began it. */
    TASK_FOREACH (task, world)
        if (task->run && task->is_paging && !task->is_paged_out && !task->is_borrowed)
            world->nodes[task->node].has_claims_at_back = true;
    const bool may_be_owed = is_quiet(world) && !world->traits.crowds;
    TASK_FOREACH (task, world) {
        const bool is_overdue = task->owed && world->now - task->owed_since > LONGEST_REVIEW;
        require(world, !is_overdue, task,
                task->owed == GROUND_PART ? "a user's part comes back"
                                          : "a queue that has no GPU gets one that can be spared");
        enum claim_ground owed = GROUND_GUARANTEE;
        if (may_be_owed && !task->run && !is_pinned(world, task))
            owed = is_owed_part(world, task)   ? GROUND_PART
                   : is_owed_unit(world, task) ? GROUND_UNIT
                                               : owed;
        if (owed && (!caps_allow(world, task) ||
                     !ceilings_allow(world, task->queue, task->request, PART_ALL)))
            owed = GROUND_GUARANTEE;
        task->owed_since = owed == task->owed ? task->owed_since : world->now;
        task->owed = owed;
    }
}

/* A page-out of a task that keeps its work puts the sharing claims on its node behind all others.
 */
bool sharing_may_be_late(const struct world *world, const struct task *task) {
    TASK_FOREACH (other, world)
        if (other->run && other->node == task->claim_node && !is_steady(other) &&
            (!other->is_suspended || other->is_killed || other->stops_at != USEC_NEVER ||
             (other->is_paging && !other->is_paged_out)))
            return true;
    for (int i = 0; i < N_PATHS; i++)
        if (world->nodes[task->claim_node].holders[i].is_ordered)
            return true;
    /* As for any claim, room under a ceiling may have to come from another node. */
    return world->nodes[task->claim_node].has_claims_at_back ||
           (world->n_nodes > 1 && !ceilings_allow(world, task->queue, task->request, PART_USED));
}
