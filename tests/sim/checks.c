/* The promises that are about a state, not about one action. */
#include "base/text.h"
#include "tests/sim/world.h"

static int note_claim_node(const struct sched_claim_report *claim, void *userdata) {
    struct world *world = userdata;
    TASK_FOREACH (task, world)
        if (task->job == claim->job_userdata && task->number == claim->task && claim->node) {
            task->claim_node = claim->node[1] - '0';
            task->ground = claim->ground;
        }
    return 0;
}

void checks_find_claim_nodes(struct world *world) {
    TASK_FOREACH (task, world)
        task->claim_node = ANY;
    for (size_t i = 0; i < world->config->policy.n_queues + (world->traits.reloads ? N_PATHS : 0);
         i++)
        (void)sched_report_claims(world->sched, i, note_claim_node, world);
}

static void check_claim(const struct world *world, const struct task *task) {
    const usec_t late_after = MAX(task->claim_due, task->claim_opened + LONGEST_TEARDOWN);
    if (task->ground)
        require(world, world->now <= late_after || sharing_may_be_late(world, task), task,
                "a sharing claim is met by its deadline, or withdrawn");
    else
        require(world, world->now <= late_after || task->is_excused, task,
                "an entitled task starts by its deadline");
}

bool may_have_turn(const struct world *world, const struct task *task,
                   const struct task *teammate) {
    return task->job->user != teammate->job->user &&
           world->now - task->waiting_since >= world->queues[task->queue].least_turn;
}

/* Another waiting task of the queue fits the whole guarantee or has its turn, and does not fit
 * beside this one. */
bool must_give_way(const struct world *world, const struct task *task, usec_t least_wait) {
    const struct amounts guarantee = guarantee_of(world, task->queue);
    struct amounts taken = sum_in_queue(world, PART_SHARE, task->queue);
    amounts_add(&taken, task->request, 1);
    TASK_FOREACH (other, world)
        if (other->queue == task->queue && other->job != task->job && !other->run &&
            !other->has_claim && world->now - other->waiting_since >= least_wait &&
            (fits_beside(other->request, (struct amounts){0}, guarantee) ||
             may_have_turn(world, other, task)) &&
            !fits_beside(other->request, taken, guarantee))
            return true;
    return false;
}

static bool is_reserved_against(const struct world *world, int node, const struct task *task,
                                struct amounts taken) {
    const struct reserver *reserver = &world->nodes[node].reserver;
    bool is_live = false;
    TASK_FOREACH (other, world)
        is_live |= reserver->is_set && !other->run && other->queue == reserver->queue &&
                   other->job->user == reserver->user &&
                   memcmp(&other->request, &reserver->request, sizeof(other->request)) == 0;
    amounts_add(&taken, reserver->request, 1);
    return is_live &&
           (!fits_beside(task->request, taken, world->nodes[node].capacity) ||
            (task->request.of[GPU] > 0 && !gpus_fit(world, node, reserver->request.of[GPU])));
}

static bool is_kept_for_suspended(const struct world *world, int node, const struct task *task,
                                  struct amounts taken) {
    TASK_FOREACH (other, world) {
        struct amounts kept = taken;
        amounts_add(&kept, missing_of(other), 1);
        if (other->is_suspended && other->node == node &&
            !fits_beside(task->request, kept, world->nodes[node].capacity))
            return true;
    }
    return false;
}

/* A suspended task of the same user, or a teammate's that may have its turn, needs the same part of
 * the guarantee. */
static bool follows_own_suspended(const struct world *world, const struct task *task) {
    TASK_FOREACH (other, world) {
        if (!other->is_suspended || other->queue != task->queue ||
            (other->job->user != task->job->user &&
             world->now - other->suspended_at < world->queues[task->queue].least_turn))
            continue;
        struct amounts taken = sum_in_queue(world, PART_SHARE, task->queue);
        amounts_add(&taken, missing_of(other), 1);
        if (!fits_beside(task->request, taken, guarantee_of(world, task->queue)))
            return true;
    }
    return false;
}

static bool gpus_are_being_cleared(const struct world *world, int node, const struct task *task) {
    bool has_victim = false;
    bool has_claim = false;
    TASK_FOREACH (other, world) {
        has_victim |= other->is_killed && other->node == node;
        has_claim |= other->claim_node == node && other->request.of[GPU] > 0;
    }
    return task->request.of[GPU] % MILLI != 0 && has_victim && has_claim;
}

static bool node_would_take(const struct world *world, int node, const struct task *task,
                            struct amounts taken) {
    const struct node *state = &world->nodes[node];
    return may_start_on(world, task, node) && !state->is_short && state->calm_at <= world->now &&
           fits_beside(task->request, taken, state->capacity) &&
           gpus_fit(world, node, task->request.of[GPU]) && outside_cpus_allow(world, task, node) &&
           !is_reserved_against(world, node, task, taken) &&
           !is_kept_for_suspended(world, node, task, taken) &&
           !gpus_are_being_cleared(world, node, task);
}

static void check_waiting(const struct world *world, const struct task *task,
                          const struct amounts *taken) {
    const struct amounts guarantee = guarantee_of(world, task->queue);
    if (!has_active_home(world, task) || !caps_allow(world, task))
        return;
    require(world,
            !is_entitled(world, task) || must_give_way(world, task, 0) ||
                follows_own_suspended(world, task),
            task, "an entitled task starts or claims");
    for (int node = 0; node < world->n_nodes; node++) {
        if (!node_would_take(world, node, task, taken[node]))
            continue;
        const struct amounts committed =
            sum_in_queue(world, PART_ALL & ~PART_UNCOVERED, task->queue);
        require(world,
                (is_pinned(world, task) && !fits_beside(task->request, committed, guarantee)) ||
                    !ceilings_allow(world, task->queue, task->request, PART_ALL) ||
                    must_give_way(world, task, USEC_PER_SEC),
                task, "nothing idles that could run");
    }
}

static bool has_claim_on(const struct world *world, int node) {
    TASK_FOREACH (task, world)
        if (task->claim_node == node)
            return true;
    return false;
}

static void check_running(const struct world *world, const struct task *task,
                          const struct amounts *taken) {
    if ((!task->is_borrowed && !task->is_suspended) || task->is_killed ||
        task->warned_of != USEC_NEVER || task->stops_at != USEC_NEVER ||
        !world->nodes[task->node].is_active)
        return;
    const struct amounts missing = missing_of(task);
    const struct node *node = &world->nodes[task->node];
    const bool awaits_memory = task->is_paged_out
                                   ? node->is_short || node->calm_at > world->now
                                   : task->is_paging && has_claim_on(world, task->node);
    if (task->is_suspended)
        require(world,
                node->is_away || awaits_memory ||
                    !fits_beside(missing, taken[task->node], node->capacity) ||
                    !ceilings_allow(world, task->queue, missing, PART_ALL) ||
                    !user_max_allows(world, task, missing),
                task, "a suspended task is thawed when there is room");
    else
        require(world,
                !fits_beside(task->request,
                             sum_in_queue(world, PART_SHARE & ~PART_UNCOVERED, task->queue),
                             guarantee_of(world, task->queue)),
                task, "a borrowed task is promoted as soon as it fits");
}

/* A victim was needless if, with it back, all claims on its node would still fit. */
static void check_victim_was_needed(const struct world *world, const struct victim *victim) {
    struct selection staying = select_parts(PART_ALL);
    staying.node = victim->node;
    staying.without_dying = true;
    struct amounts taken = sum(world, staying);
    amounts_add(&taken, victim->started_since, -1);
    const bool is_for_devices =
        (world->traits.fractions || world->traits.outside_use) && victim->yield.of[GPU] > 0;
    require(world,
            !fits_beside(victim->yield, taken, world->nodes[victim->node].capacity) ||
                is_for_devices || victim->is_outdated || victim->was_under_ceiling,
            NULL, "no victim is spare");
}

static void check_job(const struct world *world, const struct job *job) {
    const struct task *waiting = NULL;
    TASK_FOREACH (task, world)
        if (task->job == job && !task->run && (!waiting || task->number < waiting->number))
            waiting = task;
    if (!waiting)
        return;
    struct sched_why why;
    sched_why(world->sched, job->handle, &why);
    require(world,
            why.reason != WAIT_NONE && why.reason != WAIT_TURN && why.task == waiting->number,
            waiting, "every waiting job has a reason");
    struct sched_outlook outlook;
    sched_outlook(world->sched, job->handle, &why, world->now, &outlook);
    require(world, outlook.start >= world->now, waiting, "no start is expected in the past");
}

static void check_window(const struct world *world, int queue, int user) {
    int n_initialized = 0;
    int n_next = 0;
    int n_claiming = 0;
    for (const struct job *job = world->jobs; job < world->jobs + JOBS_MAX; job++) {
        if (!job->handle || job->queue != queue || job->user != user || job->has_started)
            continue;
        bool is_claiming = false;
        TASK_FOREACH (task, world)
            is_claiming |= task->job == job && task->has_claim;
        n_initialized += job->is_initialized;
        n_next += !is_claiming;
        n_claiming += is_claiming;
    }
    require(world, n_initialized >= MIN(n_next, 2) && n_initialized <= 2 + n_claiming, NULL,
            "each user's next jobs, and no others, are initialized");
}

static void check_report(const struct world *world, int queue) {
    struct sched_queue_report report;
    require(world, sched_report_queue(world->sched, (size_t)world->queues[queue].position, &report),
            NULL, "each queue is reported");
    const struct resources used =
        resources_of(sum_in_queue(world, PART_USED & ~PART_OUTSIDE, queue));
    const struct resources borrowed = resources_of(sum_in_queue(world, PART_BORROWED, queue));
    require(world,
            memcmp(&used, &report.used, sizeof(used)) == 0 &&
                memcmp(&borrowed, &report.borrowed, sizeof(borrowed)) == 0,
            NULL, "a queue's report is true");
    recent_check_report(world, queue, &report.recent);
}

void checks_at_rest(struct world *world) {
    checks_find_claim_nodes(world);
    excuses_note(world);
    require(world, sched_wakeup(world->sched) > world->now, NULL, "the core can sleep");
    struct amounts taken[NODES_MAX] = {0};
    for (int node = 0; node < world->n_nodes; node++)
        taken[node] = sum_on_node(world, PART_ALL, node);
    TASK_FOREACH (task, world) {
        if (task->run)
            check_running(world, task, taken);
        else if (task->has_claim)
            check_claim(world, task);
        else
            check_waiting(world, task, taken);
    }
    sharing_check_owed(world);
    for (int i = 0; i < world->n_victims && !world->has_unplanned_loss; i++)
        check_victim_was_needed(world, &world->victims[i]);

    /* The remaining checks are costly, and a fault that they find persists, so a sample is enough.
     */
    const struct job *job = &world->jobs[draw(world, JOBS_MAX)];
    if (!job->handle)
        return;
    check_job(world, job);
    check_window(world, job->queue, job->user);
    if (world->queues[job->queue].position != QUEUE_NONE)
        check_report(world, job->queue);
}
