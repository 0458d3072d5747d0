/* Checks each of the core's actions against the world, and then carries it out. */
#include "base/hash.h"
#include "tests/sim/world.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_ACTIONS = 5000
};

static const char *const KIND_NAMES[] = {
    "start",   "warn",   "kill",  "pardon",  "suspend", "page out", "resume",     "observe",
    "promote", "demote", "claim", "unclaim", "miss",    "reserve",  "initialize", "unload",
};

static struct task *find_task(struct world *world, job_id_t job, uint32_t number) {
    TASK_FOREACH (task, world)
        if (task->job->spec.id == job && task->number == number)
            return task;
    return NULL;
}

static int find_node(const struct world *world, const struct sched_node *handle) {
    for (int i = 0; handle && i < world->n_nodes; i++)
        if (world->nodes[i].handle == handle)
            return i;
    return ANY;
}

static bool fits_as_guaranteed(const struct world *world, const struct task *task) {
    const bool is_starting_pinned = !task->run && is_pinned(world, task);
    const unsigned committed = (is_starting_pinned ? PART_ALL : PART_SHARE) & ~PART_UNCOVERED;
    return fits_beside(task->request, sum_in_queue(world, committed, task->queue),
                       guarantee_of(world, task->queue));
}

static void check_fits(const struct world *world, const struct task *task, int node,
                       struct amounts request) {
    require(world, may_start_on(world, task, node), task,
            "work goes only to a node that is active, within reach and allowed");
    require(world,
            fits_beside(request, sum_on_node(world, PART_USED, node), world->nodes[node].capacity),
            task, "no node is overbooked");
    require(world, ceilings_allow(world, task->queue, request, PART_USED), task,
            "no queue passes its ceiling");
    require(world, user_max_allows(world, task, request), task, "no user passes user-max");
}

static void check_gpus(const struct world *world, const struct task *task) {
    require(world, __builtin_popcountll(task->gpus) == (task->request.of[GPU] + MILLI - 1) / MILLI,
            task, "a task gets the devices that it asked for");
    require(world, !(task->gpus & outside_gpus(&world->nodes[task->node])), task,
            "a GPU that is used outside is not handed out");
    for (int gpu = 0; gpu < DEVICES_MAX && task->gpus >> gpu; gpu++) {
        int64_t load = 0;
        TASK_FOREACH (other, world)
            if (other->run && other->node == task->node && (other->gpus >> gpu & 1))
                load += MIN(other->request.of[GPU], MILLI);
        require(world, load <= MILLI && gpu < world->nodes[task->node].capacity.of[GPU] / MILLI,
                task, "no device is overbooked");
    }
}

static usec_t draw_end(struct world *world, const struct task *task) {
    const usec_t runtime = task->job->runtime;
    return world->phase == PHASE_FIXED ? USEC_NEVER
                                       : world->now + runtime - draw(world, runtime / 2);
}

static void note_windfall(struct world *world, int node, struct amounts amounts) {
    for (int i = 0; i < world->n_victims; i++)
        amounts_add(&world->victims[i].started_since, amounts, world->victims[i].node == node);
}

static void on_start(struct world *world, struct task *task, const struct sched_action *action) {
    struct sched_run_state state;
    sched_run_get_state(action->run, &state);
    const int node = find_node(world, action->node);
    const bool had_claim = task->has_claim;
    const bool is_covered = had_claim && task->ground == GROUND_GUARANTEE;
    require(world, !task->run, task, "only a waiting task starts");
    task->has_claim = false;
    task->claim_node = ANY;
    check_fits(world, task, node, task->request);
    require(world, caps_allow(world, task), task, "throttles and allotments hold");
    require(world, state.borrowed == (!is_covered && !fits_as_guaranteed(world, task)), task,
            "a task is guaranteed exactly if it fits the guarantee");
    require(world, had_claim || is_entitled(world, task) || outside_cpus_allow(world, task, node),
            task, "CPUs that are busy outside are not lent");
    require(world, !state.borrowed || !is_pinned(world, task), task,
            "a task that may not be reclaimed never borrows");
    require(world,
            !state.borrowed ||
                (!world->nodes[node].is_short && world->nodes[node].calm_at <= world->now),
            task, "a node that is short of memory starts no borrower");

    task->run = action->run;
    task->node = node;
    task->gpus = state.devices.mask[GPU];
    task->is_borrowed = state.borrowed;
    if (!had_claim)
        note_windfall(world, node, task->request);
    for (struct victim *c = world->victims; c < world->victims + world->n_victims; c++)
        c->is_outdated |= c->node == node ? had_claim && c->ground && !action->claimant.ground
                                          : task->has_cost_on[c->node];
    task->started = task->turn_began = world->now;
    task->owed = GROUND_GUARANTEE;
    task->ends = draw_end(world, task);
    task->job->has_started = true;
    task->job->is_initialized = false;
    check_gpus(world, task);
    world->totals->starts++;
}

static bool is_over_guarantee(const struct world *world, int queue, const struct task *owner,
                              const struct resources *lacking) {
    struct selection staying = select_parts(PART_SHARE & ~PART_SHARING);
    staying.queue = queue;
    staying.without_dying = true;
    const struct amounts held = sum(world, staying);
    /* A victim may go early for one claim because another needs it anyway. */
    struct amounts wanted = amounts_of(lacking);
    TASK_FOREACH (task, world)
        if (task != owner && (task->has_claim || task->claim_node != ANY))
            amounts_add(&wanted, task->request, 1);
    for (int r = 0; r < N_RESOURCES; r++)
        if (wanted.of[r] > 0 && held.of[r] > guarantee_of(world, queue).of[r])
            return true;
    return false;
}

static void check_victim(struct world *world, const struct task *task,
                         const struct sched_action *action, usec_t notice) {
    const struct sched_claimant *claimant = &action->claimant;
    require(world,
            task->is_borrowed || claimant->ground == GROUND_PART ||
                claimant->ground == GROUND_USER_TURN,
            task, "a guaranteed task gives way only to a teammate");
    require(world, !world->nodes[task->node].is_away, task, "a node that is away has no victims");
    if (action->reason == END_NODE_PRESSURE) {
        require(world, world->nodes[task->node].is_short, task,
                "only pressure evicts for pressure");
        return;
    }
    const struct task *owner = find_task(world, claimant->job, claimant->task);
    require(world, owner && (owner->has_claim || owner->is_suspended), task,
            "demand that was cancelled or met reclaims nothing");
    if (claimant->ground)
        sharing_check_victim(world, task, owner, action);
    require(world,
            claimant->ground || (task->is_paging && !task->is_paged_out) ||
                is_over_guarantee(world, task->queue, owner, &claimant->lacking),
            task, "only a queue that is over its guarantee gives");
    require(world, world->now >= claimant->due - LONGEST_TEARDOWN - notice, task,
            "borrowers run for as long as the deadline allows");
    world->last_reclaim = world->now;
}

static bool has_claim_of_other_kind(const struct world *world, int node, enum claim_ground ground) {
    TASK_FOREACH (task, world)
        if (task->claim_node == node && task->ground && task->ground != ground)
            return true;
    return false;
}

/* A suspended task's claim opens without an action. */
static void note_victim(struct world *world, const struct task *task,
                        const struct sched_claimant *claimant, struct amounts yield) {
    const bool is_for_thaw = find_task(world, claimant->job, claimant->task)->is_suspended;
    checks_find_claim_nodes(world);
    TASK_FOREACH (other, world)
        other->has_cost_on[task->node] |= other->claim_node == task->node;
    for (struct victim *c = world->victims; c < world->victims + world->n_victims; c++)
        c->is_outdated |= c->node == task->node &&
                          (c->precedes_claim || is_for_thaw ||
                           ((c->ground || claimant->ground) &&
                            (c->claimant != claimant->job || c->ground != claimant->ground)));
    const struct amounts crumb = {{1, 1, 0, world->capacity.of[GPU] > 0}};
    const bool is_capped = !ceilings_allow(world, task->queue, crumb, PART_ALL);
    if (world->n_victims < TASKS_MAX)
        world->victims[world->n_victims++] = (struct victim){
            .node = task->node,
            .ground = claimant->ground,
            .claimant = claimant->job,
            .is_frozen = !yield.of[RESOURCE_MEMORY],
            .yield = yield,
            .is_outdated = has_claim_of_other_kind(world, task->node, claimant->ground),
            .was_under_ceiling = is_capped};
}

static void on_warn(struct world *world, struct task *task, const struct sched_action *action) {
    check_victim(world, task, action, world->queues[task->queue].grace);
    require(world, task->warned_of == USEC_NEVER, task, "a victim is warned once");
    task->warned_of = action->moment;
    if (one_in(world, 3)) {
        const usec_t exit_at = world->now + draw(world, 5 * USEC_PER_SEC);
        task->ends = MIN(task->ends, exit_at);
    }
}

static void check_restart(struct world *world, const struct task *task) {
    bool fits_elsewhere = false;
    for (int node = 0; node < world->n_nodes; node++)
        fits_elsewhere |= node != task->node && may_start_on(world, task, node) &&
                          fits_beside(task->request, sum_on_node(world, PART_USED, node),
                                      world->nodes[node].capacity);
    require(world,
            task->is_suspended && task->is_borrowed &&
                task->job->spec.on_reclaim == ON_RECLAIM_AUTO && fits_elsewhere &&
                world->now - task->suspended_at >= work_of(task, world->now),
            task, "a suspended task starts again only where that is likely to be quicker");
    world->totals->restarts++;
}

static void on_kill(struct world *world, struct task *task, const struct sched_action *action) {
    const bool is_restart = action->reason == END_RECLAIMED && action->claimant.job == 0;
    if (is_restart)
        check_restart(world, task);
    else
        check_victim(world, task, action, 0);
    if (action->reason == END_RECLAIMED && !is_restart)
        note_victim(world, task, &action->claimant, booking_of(task));
    else
        world->has_unplanned_loss = true;
    world->totals->reclaims++;
    task->is_killed = true;
    task->claim_node = ANY;
    task->ends = world->now + draw(world, SLOWEST_KILL);
    if (world->traits.stuck_tasks && world->phase == PHASE_BUSY && one_in(world, 8)) {
        task->is_stuck = world->has_unplanned_loss = true;
        task->ends += LONGEST_DEADLINE;
        sched_run_stuck(world->sched, task->run);
    } else if (world->traits.instant_kills) {
        events_end_run(world, task);
    }
}

static void freeze(struct world *world, struct task *task, const struct sched_action *action) {
    const enum on_reclaim wish = task->job->spec.on_reclaim;
    const bool is_old =
        task->is_suspended || work_of(task, MAX(action->claimant.due, world->now)) >=
                                  world->queues[task->queue].suspend_after;
    require(world,
            !task->is_borrowed || wish == ON_RECLAIM_SUSPEND || (wish == ON_RECLAIM_AUTO && is_old),
            task, "a borrowed task is suspended only if it asked for it, or has run long enough");
    if (!task->is_suspended)
        task->suspended_at = world->now;
    task->is_suspended = true;
    task->ends = USEC_NEVER;
}

static void on_suspend(struct world *world, struct task *task, const struct sched_action *action) {
    check_victim(world, task, action, 0);
    require(world, !task->is_suspended, task, "only a running task is suspended");
    note_victim(world, task, &action->claimant,
                (struct amounts){.of[RESOURCE_CPUS] = task->request.of[RESOURCE_CPUS]});
    freeze(world, task, action);
    world->totals->suspensions++;
}

/* Some page-outs are too slow for any deadline. */
static void on_page_out(struct world *world, struct task *task, const struct sched_action *action) {
    check_victim(world, task, action, REMOVED_QUEUE_DEADLINE);
    require(world, !task->is_paging, task, "a task is paged out once");
    freeze(world, task, action);
    task->is_paging = true;
    task->claim_node = ANY;
    task->paged_out_at =
        world->now + 1 + draw(world, DRAW_FROM(world, 1, 5, 20, 200) * USEC_PER_SEC);
    int64_t bytes = 0;
    TASK_FOREACH (other, world)
        if (other->is_paging && other->node == task->node)
            bytes += other->request.of[RESOURCE_MEMORY];
    require(world, bytes <= world->nodes[task->node].swap_bytes, task, "swap is never overbooked");
    world->has_unplanned_loss = true;
    world->totals->page_outs++;
}

static void on_resume(struct world *world, struct task *task) {
    const struct node *node = &world->nodes[task->node];
    require(world, task->is_suspended, task, "only a suspended task is thawed");
    if (task->claim_node == ANY)
        note_windfall(world, task->node, missing_of(task));
    checks_find_claim_nodes(world);
    if (node->is_active) {
        check_fits(world, task, task->node, missing_of(task));
    } else {
        struct amounts taken = {0};
        TASK_FOREACH (other, world)
            amounts_add(&taken, booking_of(other), other->run && other->node == task->node);
        require(world, fits_beside(missing_of(task), taken, node->capacity), task,
                "no draining node is overbooked");
    }
    struct sched_run_state state;
    sched_run_get_state(task->run, &state);
    const bool is_covered =
        !node->is_active ||
        fits_beside(missing_of(task),
                    sum_in_queue(world, PART_SHARE & ~PART_UNCOVERED, task->queue),
                    guarantee_of(world, task->queue));
    require(world, state.borrowed == (task->is_borrowed || !is_covered), task,
            "a guaranteed task is thawed as borrowed exactly if the guarantee has no room");
    task->is_borrowed = state.borrowed;
    task->turn_began = world->now;
    task->suspended_for += world->now - task->suspended_at;
    task->is_suspended = task->is_paging = task->is_paged_out = false;
    task->ends = draw_end(world, task);
    if (task->ends != USEC_NEVER)
        task->ends = MAX(task->ends - work_of(task, world->now), world->now + 1);
}

static void on_claim(struct world *world, struct task *task, const struct sched_action *action) {
    const enum claim_ground ground = action->claimant.ground;
    const usec_t due = world->now + world->queues[task->queue].reclaim_within;
    require(world,
            !task->run && !task->has_claim && caps_allow(world, task) &&
                (ground || is_entitled(world, task)),
            task, "only an entitled task claims the guarantee");
    require(world, ground ? action->moment <= due : action->moment == due, task,
            "a claim is due reclaim-within later");
    if (ground)
        sharing_check_claim(world, task, ground);
    task->ground = ground;
    task->owed = GROUND_GUARANTEE;
    task->has_claim = true;
    task->is_excused = task->is_blocked = false;
    task->claim_opened = world->now;
    task->claim_due = action->moment;
    for (int i = 0; i < world->n_victims; i++)
        world->victims[i].precedes_claim = true;
    world->totals->claims++;
}

static void on_title(const struct world *world, struct task *task, bool is_borrowed) {
    if (is_borrowed)
        require(world, world->last_disruption == world->now && !is_pinned(world, task), task,
                "only a shrunken guarantee demotes, and only what may be reclaimed");
    else
        require(world,
                task->warned_of == USEC_NEVER && !task->is_killed &&
                    fits_as_guaranteed(world, task),
                task, "only a task that fits, and is no victim, is promoted");
    task->is_borrowed = is_borrowed;
}

static void on_reserve(struct world *world, const struct task *task, int node) {
    require(world, !task->run && !task->has_claim, task, "only a task that waits in line reserves");
    require(world, may_start_on(world, task, node), task, "a task reserves where it may start");
    world->nodes[node].reserver =
        (struct reserver){true, task->queue, task->job->user, task->request};
    world->totals->reservations++;
}

static void on_window(const struct world *world, struct job *job, bool is_initialized) {
    require(world, job->is_initialized != is_initialized && !job->has_started, NULL,
            "a job enters and leaves the window by turns, until it starts");
    job->is_initialized = is_initialized;
}

static void apply_to_task(struct world *world, struct task *task,
                          const struct sched_action *action) {
    switch (action->kind) {
    case SCHED_START:
        on_start(world, task, action);
        break;
    case SCHED_WARN:
        on_warn(world, task, action);
        break;
    case SCHED_KILL:
        on_kill(world, task, action);
        break;
    case SCHED_PARDON:
        require(world, world->now >= task->warned_of, task, "a pardon waits for the planned kill");
        task->warned_of = USEC_NEVER;
        break;
    case SCHED_SUSPEND:
        on_suspend(world, task, action);
        break;
    case SCHED_PAGE_OUT:
        on_page_out(world, task, action);
        break;
    case SCHED_RESUME:
        on_resume(world, task);
        break;
    case SCHED_PROMOTE:
    case SCHED_DEMOTE:
        on_title(world, task, action->kind == SCHED_DEMOTE);
        break;
    case SCHED_CLAIM:
        on_claim(world, task, action);
        break;
    case SCHED_UNCLAIM:
        for (struct victim *c = world->victims; c < world->victims + world->n_victims; c++)
            c->is_outdated |= c->ground && c->is_frozen && task->has_claim;
        task->has_claim = false;
        task->claim_node = ANY;
        break;
    case SCHED_MISS:
        require(world, task->is_excused, task, "an entitled task starts by its deadline");
        world->totals->excused_misses++;
        break;
    case SCHED_RESERVE:
        on_reserve(world, task, find_node(world, action->node));
        break;
    default:
        require(world, false, task, "every action is one that the policy calls for");
    }
}

static void apply(struct world *world, const struct sched_action *action) {
    struct job *job = action->job_userdata;
    const int node = find_node(world, action->node);
    const int64_t record[] = {(int64_t)world->digest, world->now,          action->kind,
                              job->spec.id,           action->task,        node,
                              action->moment,         action->claimant.job};
    world->digest = hash_bytes(record, sizeof(record));
    if (action->kind == SCHED_INITIALIZE || action->kind == SCHED_UNLOAD) {
        on_window(world, job, action->kind == SCHED_INITIALIZE);
        return;
    }
    tell(world, "  %s %" PRId64 ".%" PRIu32 " node %d, moment %.3f, for %" PRId64 ".%" PRIu32 " %s",
         KIND_NAMES[action->kind], job->spec.id, action->task, node,
         (double)action->moment / USEC_PER_SEC, action->claimant.job, action->claimant.task,
         action->claimant.ground ? claim_ground_names[action->claimant.ground] : "");
    struct task *task = find_task(world, job->spec.id, action->task);
    require(world, task || action->kind == SCHED_UNCLAIM, NULL, "actions name tasks that exist");
    if (task)
        apply_to_task(world, task, action);
}

static bool next_action(const struct world *world, struct sched_action *action) {
    const int count = CALL(world, sched_next_action(world->sched, world->now, action));
    return count > 0;
}

void actions_take_all(struct world *world) {
    struct sched_action action;
    world->is_at_rest = false;
    world->n_victims = 0;
    world->has_unplanned_loss = false;
    TASK_FOREACH (task, world)
        memset(task->has_cost_on, 0, sizeof(task->has_cost_on));
    excuses_note(world);
    for (int count = 0; next_action(world, &action); count++) {
        require(world, count < MOST_ACTIONS, NULL, "a round of actions ends");
        if (action.kind != SCHED_RESUME)
            checks_find_claim_nodes(world);
        if (action.kind == SCHED_RECLAIM_OUTSIDE)
            outside_take_orders(world, &world->nodes[find_node(world, action.node)]);
        else
            apply(world, &action);
    }
    world->is_at_rest = true;
}
