/* What users, admins and machines do. */
#include "sched/raise.h"
#include "tests/sim/world.h"

#include <inttypes.h>
#include <string.h>

static void draw_request(struct world *world, struct sched_job_spec *spec) {
    int64_t *amount = spec->request.amount;
    amount[RESOURCE_CPUS] = DRAW_FROM(world, 500, 1000, 1000, 1000, 1000, 2000, 2000, 3000, 4000);
    amount[RESOURCE_MEMORY] = DRAW_FROM(world, 64, 64, 512, 1024, 2048, 4096) * MIB;
    amount[GPU] = DRAW_FROM(world, 0, 0, 0, 0, 0, 1, 1, 2) * MILLI;
    if (world->traits.fractions && one_in(world, 3))
        amount[GPU] = DRAW_FROM(world, 250, 333, 500, 700);
    if (world->traits.large_memory) {
        amount[RESOURCE_MEMORY] = amount[RESOURCE_CPUS] * DRAW_FROM(world, 1, 2) * GIB / MILLI;
        amount[GPU] = one_in(world, 4) ? amount[GPU] : 0;
    }
    if (world->traits.crowds && !one_in(world, 8)) {
        amount[RESOURCE_CPUS] = DRAW_FROM(world, 50, 100);
        amount[RESOURCE_MEMORY] = 16 * MIB;
        amount[GPU] = 0;
    }
}

static void draw_node(struct world *world, struct job *job) {
    const int node = (int)draw(world, world->n_nodes);
    job->spec.node = world->traits.tied_jobs && one_in(world, 3) ? world->nodes[node].handle : NULL;
    job->node = job->spec.node ? node : ANY;
}

static bool admit(struct world *world, struct job *job, const struct sched_job *replaces) {
    struct sched_admission admission;
    job->spec.queue = PATHS[job->queue];
    sched_admit(world->sched, &(struct sched_identity){job->spec.user, NULL}, &job->spec, replaces,
                &admission);
    job->spec.queue = PATHS[job->queue];
    return admission.verdict == ADMIT_OK && world->queues[job->queue].position != QUEUE_NONE;
}

static int draw_leaf(struct world *world) {
    for (;;) {
        const int queue = (int)draw(world, N_PATHS);
        if (world->queues[queue].position != QUEUE_NONE)
            return queue;
    }
}

static void make_wait(const struct world *world, struct task *task, struct job *job,
                      uint32_t number) {
    *task = (struct task){
        .job = job,
        .number = number,
        .waiting_since = world->now,
        .claim_node = ANY,
        .queue = job->queue,
        .request = amounts_of(&job->spec.request),
        .stops_at = USEC_NEVER,
        .warned_of = USEC_NEVER,
    };
}

static void drop_if_empty(struct world *world, struct job *job) {
    TASK_FOREACH (task, world)
        if (task->job == job)
            return;
    sched_job_remove(world->sched, job->handle);
    job->handle = NULL;
}

void events_submit(struct world *world, struct job *job, int64_t n_tasks) {
    if (!admit(world, job, NULL))
        return;
    CALL(world, sched_job_add(world->sched, &job->spec, &job->handle));
    const int most = world->traits.crowds ? TASKS_MAX : TASKS_MAX / NODES_MAX * world->n_nodes;
    uint32_t count = 0;
    for (int i = 0; i < most && count < n_tasks; i++)
        if (!world->tasks[i].job) {
            make_wait(world, &world->tasks[i], job, count++);
            world->n_tasks = MAX(world->n_tasks, i + 1);
        }
    CALL(world, sched_job_enqueue(world->sched, job->handle, 0, count, 0));
    tell(world, "submit %" PRId64 " to %s by %s for node %d: %" PRIu32 " of %s%s", job->spec.id,
         job->spec.queue, job->spec.user, job->node, count,
         format_resources(&world->config->policy.resource_names, &job->spec.request).text,
         job->spec.no_preempt ? ", no-preempt" : "");
    drop_if_empty(world, job);
}

static void submit(struct world *world) {
    struct job *job = &world->jobs[draw(world, JOBS_MAX)];
    if (job->handle)
        return;
    *job = (struct job){.queue = draw_leaf(world)};
    job->user = (int)draw(world, N_USERS);
    job->runtime = DRAW_FROM(world, 1, 10, 60, 200, 1000) * USEC_PER_SEC;
    struct sched_job_spec *spec = &job->spec;
    *spec = (struct sched_job_spec){
        .id = ++world->last_job_id, .user = USERS[job->user], .userdata = job};
    spec->time_limit = one_in(world, 2) ? job->runtime : USEC_NEVER;
    spec->at_once = (uint32_t)DRAW_FROM(world, 0, 0, 0, 0, 1, 3);
    spec->priority = (int32_t)DRAW_FROM(world, 0, 0, 0, -1, 1);
    spec->on_reclaim = world->traits.suspends && !one_in(world, 4)
                           ? DRAW_FROM(world, ON_RECLAIM_SUSPEND, ON_RECLAIM_AUTO, ON_RECLAIM_AUTO)
                       : one_in(world, 8) ? ON_RECLAIM_CANCEL
                                          : ON_RECLAIM_REQUEUE;
    spec->no_preempt = one_in(world, 10);
    draw_request(world, spec);
    draw_node(world, job);
    events_submit(world, job,
                  DRAW_FROM(world, 1, 1, 2, 4, 8) * (world->traits.crowds ? 16 : world->n_nodes));
}

void events_end_run(struct world *world, struct task *task) {
    struct job *job = task->job;
    const bool was_reclaimed = task->is_killed || task->warned_of != USEC_NEVER;
    tell(world, "end %" PRId64 ".%" PRIu32, job->spec.id, task->number);
    sched_run_end(world->sched, task->run);
    if (world->phase == PHASE_BACKLOG || (was_reclaimed && task->stops_at == USEC_NEVER &&
                                          job->spec.on_reclaim != ON_RECLAIM_CANCEL)) {
        make_wait(world, task, job, task->number);
        CALL(world, sched_job_enqueue(world->sched, job->handle, task->number, 1, 0));
    } else {
        task->job = NULL;
        drop_if_empty(world, job);
    }
}

static void cancel_task(struct world *world, struct task *task) {
    struct job *job = task->job;
    tell(world, "cancel %" PRId64 ".%" PRIu32, job->spec.id, task->number);
    if (!task->run) {
        CALL(world, sched_job_dequeue(world->sched, job->handle, task->number, 1));
        task->job = NULL;
        drop_if_empty(world, job);
    } else if (!task->is_killed && task->stops_at == USEC_NEVER) {
        task->stops_at = world->now + DRAW_FROM(world, 0, 3, 30) * USEC_PER_SEC;
        const usec_t gone = task->stops_at + draw(world, SLOWEST_KILL);
        task->ends = MIN(task->ends, gone);
        sched_run_stopping(world->sched, task->run, task->stops_at);
    }
}

/* Asks for exactly that much, as an update does, and for more time too. */
static void raise_run(struct world *world, struct task *task, int64_t bytes,
                      struct sched_growth *ret) {
    const usec_t limit = task->job->spec.time_limit;
    if (limit != USEC_NEVER)
        sched_run_set_time_limit(world->sched, task->run, 2 * limit);
    const bool has_room = bytes <= sched_run_most_memory(world->sched, task->run);
    *ret = (struct sched_growth){has_room ? GROWTH_GRANTED : GROWTH_NEVER, bytes};
    if (has_room)
        CALL(world, sched_run_raise_memory(world->sched, task->run, bytes));
}

static void grow(struct world *world, struct task *task) {
    const int64_t booked = task->request.of[RESOURCE_MEMORY];
    const int64_t needed = booked + DRAW_FROM(world, 1, 256, 2048) * MIB;
    struct sched_growth growth;
    struct sched_run_state state;
    if (!task->run || task->is_suspended || task->is_killed ||
        !world->nodes[task->node].is_active || booked > 4 * GIB)
        return;
    if (one_in(world, 3))
        raise_run(world, task, needed, &growth);
    else
        CALL(world, sched_run_grow(world->sched, task->run, needed, &growth));
    sched_run_get_state(task->run, &state);
    tell(world, "%" PRId64 ".%" PRIu32 " needs %" PRId64 "M and has %" PRId64 "M",
         task->job->spec.id, task->number, needed / MIB,
         state.booked.amount[RESOURCE_MEMORY] / MIB);
    const struct amounts step = {.of[RESOURCE_MEMORY] =
                                     state.booked.amount[RESOURCE_MEMORY] - booked};
    const bool is_covered =
        fits_beside(step, sum_in_queue(world, PART_ALL & ~PART_UNCOVERED, task->queue),
                    guarantee_of(world, task->queue));
    if (growth.verdict != GROWTH_GRANTED) {
        require(world, step.of[RESOURCE_MEMORY] == 0, task, "a refusal books nothing");
        require(world, growth.verdict != GROWTH_REQUEUE || growth.memory_bytes >= needed, task,
                "a task is requeued with what it has shown that it needs");
        return;
    }
    require(world,
            booked + step.of[RESOURCE_MEMORY] >= needed &&
                fits_beside(step, sum_on_node(world, PART_USED, task->node),
                            world->nodes[task->node].capacity) &&
                ceilings_allow(world, task->queue, step, PART_USED),
            task, "a task grows to its need, within its node and its ceilings");
    require(world, state.borrowed == (task->is_borrowed || !is_covered), task,
            "a task that grows is borrowed exactly if it passes the guarantee");
    require(world, task->is_borrowed || !state.borrowed || !is_pinned(world, task), task,
            "a task that may not be reclaimed never grows past the guarantee");
    task->is_borrowed = state.borrowed;
    amounts_add(&task->request, step, 1);
    world->totals->growths++;
}

static void cancel(struct world *world, struct task *chosen) {
    const struct job *job = chosen->job;
    if (one_in(world, 2)) {
        cancel_task(world, chosen);
        return;
    }
    TASK_FOREACH (task, world)
        if (task->job == job)
            cancel_task(world, task);
}

static void update(struct world *world, struct job *job) {
    struct job changed = *job;
    changed.spec.priority = (int32_t)draw(world, 3);
    if (one_in(world, 3) && !job->has_started)
        changed.queue = draw_leaf(world);
    if (one_in(world, 3))
        draw_request(world, &changed.spec);
    if (one_in(world, 3))
        draw_node(world, &changed);
    if (!admit(world, &changed, job->handle))
        return;
    changed.spec.time_limit = job->spec.time_limit;
    tell(world, "update %" PRId64, job->spec.id);
    CALL(world, sched_job_update(world->sched, job->handle, &changed.spec));
    *job = changed;
    TASK_FOREACH (task, world)
        if (task->job == job && !task->run) {
            task->queue = job->queue;
            task->request = amounts_of(&job->spec.request);
        }
}

void events_set_state(struct world *world, struct node *node, enum node_state state) {
    if (!node->handle)
        setup_node(world, node);
    tell(world, "node %s is %s", node->name, node_state_names[state]);
    node->is_active = state == NODE_ACTIVE;
    sched_node_set_state(world->sched, node->handle, state);
    setup_divide(world);
}

static bool runs_on(const struct world *world, const struct task *task, const struct node *node) {
    return task->run && &world->nodes[task->node] == node;
}

static void lose_runs(struct world *world, const struct node *node) {
    TASK_FOREACH (task, world)
        if (runs_on(world, task, node)) {
            task->is_killed = true;
            events_end_run(world, task);
        }
}

static void remove_node(struct world *world, struct node *node) {
    bool is_busy = false;
    TASK_FOREACH (task, world)
        is_busy |= runs_on(world, task, node) || task->job->spec.node == node->handle;
    require(world, sched_node_remove(world->sched, node->handle) == (is_busy ? -EBUSY : 0), NULL,
            "a node is removed exactly if no run or job needs it");
    if (is_busy)
        return;
    tell(world, "node %s is removed", node->name);
    const struct node old = *node;
    *node = (struct node){.capacity = old.capacity};
    memcpy(node->name, old.name, sizeof(node->name));
    setup_divide(world);
}

static void upset_node(struct world *world, struct node *node) {
    if (node->handle && one_in(world, 4)) {
        if (one_in(world, 2))
            lose_runs(world, node);
        remove_node(world, node);
    } else if (!node->is_active) {
        events_set_state(world, node, NODE_ACTIVE);
    } else if (one_in(world, 3)) {
        setup_node(world, node);
    } else if (one_in(world, 2)) {
        events_set_state(world, node, NODE_DECOMMISSIONING);
    } else {
        events_set_state(world, node, NODE_LOST);
        lose_runs(world, node);
    }
}

void events_set_away(struct world *world, struct node *node, bool is_away) {
    if (!node->handle || node->is_away == is_away)
        return;
    tell(world, "node %s is %s", node->name, is_away ? "away" : "back");
    node->is_away = is_away;
    sched_node_set_away(world->sched, node->handle, is_away);
    world->last_absence = world->now;
}

void events_set_closing(struct world *world, struct node *node, usec_t closes_at) {
    if (!node->handle || node->closes_at == closes_at)
        return;
    tell(world, "node %s closes in %s", node->name,
         closes_at ? format_duration(closes_at - world->now).text : "no foreseeable time");
    node->closes_at = closes_at;
    sched_node_set_closing(world->sched, node->handle, closes_at ? closes_at : USEC_NEVER);
    world->last_absence = world->now;
}

static usec_t draw_closing(struct world *world) {
    return world->now + DRAW_FROM(world, 0, UNNAMED_TIME) +
           DRAW_FROM(world, 30, 100, 300, 1200) * USEC_PER_SEC;
}

void events_set_pressure(struct world *world, struct node *node, bool is_short) {
    if (!node->handle || node->is_short == is_short)
        return;
    tell(world, "node %s is %s", node->name, is_short ? "short of memory" : "clear");
    node->calm_at = world->now + 60 * USEC_PER_SEC;
    node->is_short = is_short;
    sched_node_set_pressure(world->sched, node->handle, is_short, world->now);
}

void events_set_leftover(struct world *world, struct node *node, int queue, int64_t bytes) {
    if (!node->handle || node->leftover_bytes[queue] == bytes)
        return;
    tell(world, "%s leaves %" PRId64 "M on %s", PATHS[queue], bytes / MIB, node->name);
    node->leftover_bytes[queue] = bytes;
    CALL(world, sched_node_set_leftover(world->sched, node->handle, PATHS[queue], bytes));
    world->last_disruption = world->now;
}

static void rare_event(struct world *world) {
    const struct traits *traits = &world->traits;
    struct node *node = &world->nodes[draw(world, world->n_nodes)];
    const int64_t kind = draw(world, 6);
    const int queue = draw_leaf(world);
    if (kind == 0 && traits->reloads)
        setup_reload(world);
    else if (kind == 1 && traits->outages)
        upset_node(world, node);
    else if (kind == 2 && traits->pressure)
        events_set_pressure(world, node, !node->is_short);
    else if (kind == 3 && traits->leftovers)
        events_set_leftover(world, node, queue, DRAW_FROM(world, 0, 0, 256, 1024) * MIB);
    else if (kind == 4 && traits->restarts && world->is_at_rest)
        setup_restart(world);
    else if (kind == 5 && traits->absences && one_in(world, 2))
        events_set_closing(world, node, node->closes_at ? 0 : draw_closing(world));
    else if (kind == 5 && traits->absences)
        events_set_away(world, node, !node->is_away);
}

void events_happen(struct world *world) {
    const int64_t kind = draw(world, 20);
    struct task *task = &world->tasks[draw(world, MAX(world->n_tasks, 1))];
    if (world->traits.outside_use && one_in(world, 6))
        outside_change(world, &world->nodes[draw(world, world->n_nodes)]);
    else if (world->traits.growth && task->job && one_in(world, 3))
        grow(world, task);
    else if (kind < 11)
        submit(world);
    else if (kind < 15 && task->job)
        cancel(world, task);
    else if (kind < 17 && task->job)
        update(world, task->job);
    else if (kind >= 17)
        rare_event(world);
    world->is_at_rest = false;
}
