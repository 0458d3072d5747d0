/* Random policies and nodes, and telling a core about them. */
#include "base/text.h"
#include "tests/sim/world.h"

#include <inttypes.h>
#include <stdio.h>

const char *const PATHS[N_PATHS] = {"a", "a.x", "a.x.p", "a.x.q", "a.y",
                                    "b", "b.x", "b.y",   "c",     "d"};
const char *const USERS[N_USERS] = {"u0", "u1", "u2"};

static void write_key(struct world *world, FILE *file, int64_t rarity, const char *key,
                      int64_t value, const char *unit) {
    if (one_in(world, rarity))
        (void)fprintf(file, "%s = %" PRId64 "%s\n", key, value, unit);
}

static void write_queue(struct world *world, FILE *file, const char *path) {
    (void)fprintf(file, "[queue %s]\n", path);
    if (one_in(world, 2))
        write_key(world, file, 1, "capacity", DRAW_FROM(world, 0, 10, 25, 25, 33, 50), "%");
    else
        write_key(world, file, 2, "weight", 1 + draw(world, 3), "");
    write_key(world, file, 6, "capacity.gpu", DRAW_FROM(world, 0, 50), "%");
    write_key(world, file, 1, "reclaim-within", DRAW_FROM(world, 0, 1, 5, 30, 60), "s");
    write_key(world, file, 1, "grace", DRAW_FROM(world, 0, 2, 10, 30), "s");
    write_key(world, file, 1, "suspend-after", DRAW_FROM(world, 0, 10, 60), "s");
    write_key(world, file, 3, "priorities", 1, "");
    write_key(world, file, 6, "kill-to-share", 1, "");
    if (world->traits.turns)
        write_key(world, file, 1, "least-turn", DRAW_FROM(world, 60, 150), "s");
    if (world->traits.backlog)
        return;
    write_key(world, file, 12, "preemptible", 0, "");
    write_key(world, file, 3, "min-user-share", DRAW_FROM(world, 25, 50, 100), "%");
    if (world->traits.outside_use)
        write_key(world, file, 2, "reclaim-outside", 1, "");
    if (world->traits.ceilings)
        write_key(world, file, 2, "max-capacity", DRAW_FROM(world, 50, 60, 75), "%");
    if (world->traits.caps)
        write_key(world, file, 2, "user-max.cpus", 1 + draw(world, 6), "");
}

static void write_policy(struct world *world, FILE *file) {
    (void)fputs("[node]\nresource.gpu = 4\n", file);
    (void)fputs("[scheduler]\n", file);
    if (world->traits.turns && !world->traits.one_gpu)
        (void)fputs("half-life = 300s\n", file);
    if (world->traits.caps)
        (void)fputs("allotment.cpus = 2\n[user u1]\nweight = 2\n", file);
    for (int i = 0; i < N_PATHS; i++)
        if (one_in(world, strchr(PATHS[i], '.') ? 4 : 2) || text_equal(PATHS[i], "d"))
            write_queue(world, file, PATHS[i]);
}

/* Draws until the reader accepts one. */
static struct config *draw_config(struct world *world) {
    const struct config_machine machine = {"host", 8 * MILLI, 16 * GIB, NULL};
    struct config *config = NULL;
    while (!config) {
        AUTO_FREE char *text = NULL;
        size_t size = 0;
        FILE *file = open_memstream(&text, &size);
        require(world, file, NULL, "there is memory for a policy");
        write_policy(world, file);
        (void)fclose(file);
        struct config_report report;
        if (config_parse("policy", text, size, &(struct config_options){.machine = &machine},
                         &config, &report) == 0)
            tell(world, "policy\n%s", text);
        config_report_clear(&report);
    }
    return config;
}

void setup_divide(struct world *world) {
    const struct policy *policy = &world->config->policy;
    world->capacity = (struct amounts){0};
    for (int i = 0; i < world->n_nodes; i++)
        amounts_add(&world->capacity, world->nodes[i].capacity, world->nodes[i].is_active);
    const struct resources capacity = resources_of(world->capacity);
    policy_divide(policy, &capacity, world->bounds);
    for (int i = 0; i < N_PATHS; i++) {
        struct queue *queue = &world->queues[i];
        queue->position = QUEUE_NONE;
        for (size_t j = 0; j < policy->n_queues; j++)
            if (text_equal(policy->queues[j].path, PATHS[i]) &&
                world->bounds[j].first_child == QUEUE_NONE)
                *queue = (struct queue){(int)j,
                                        policy->queues[j].preemptible,
                                        policy->queues[j].reclaim_within,
                                        policy->queues[j].grace,
                                        policy->queues[j].suspend_after,
                                        policy->queues[j].least_turn,
                                        policy->queues[j].kill_to_share,
                                        policy->queues[j].min_user_share,
                                        policy->queues[j].user_max.of[RESOURCE_CPUS]};
    }
    world->last_disruption = world->now;
}

void setup_reload(struct world *world) {
    struct config *config = draw_config(world);
    CALL(world, sched_set_policy(world->sched, &config->policy));
    config_free(world->config);
    world->config = config;
    setup_divide(world);
}

static void put_node(struct world *world, struct node *node) {
    const struct sched_node_spec spec = {
        .name = node->name, .capacity = resources_of(node->capacity), .is_devices[GPU] = true};
    CALL(world, sched_node_put(world->sched, &spec, &node->handle));
    sched_node_set_swap(world->sched, node->handle, node->swap_bytes);
}

void setup_node(struct world *world, struct node *node) {
    const int64_t cpus = DRAW_FROM(world, 4, 8, 8, 12, 16);
    node->capacity.of[RESOURCE_CPUS] = cpus * MILLI;
    node->capacity.of[RESOURCE_MEMORY] = cpus * DRAW_FROM(world, 1, 2) * GIB;
    tell(world, "node %s has %" PRId64 " CPUs, %" PRId64 "G, %" PRId64 "m gpu", node->name, cpus,
         node->capacity.of[RESOURCE_MEMORY] / GIB, node->capacity.of[GPU]);
    put_node(world, node);
    setup_divide(world);
}

void setup_world(struct world *world) {
    bool *const traits[] = {
        &world->traits.ceilings,    &world->traits.caps,          &world->traits.fractions,
        &world->traits.stuck_tasks, &world->traits.reloads,       &world->traits.outages,
        &world->traits.pressure,    &world->traits.leftovers,     &world->traits.restarts,
        &world->traits.suspends,    &world->traits.instant_kills, &world->traits.tied_jobs,
        &world->traits.absences,    &world->traits.outside_use,   &world->traits.growth,
        &world->traits.turns,
    };
    for (size_t i = 0; i < ARRAY_SIZE(traits); i++)
        *traits[i] = one_in(world, 4);
    world->traits.suspends |= one_in(world, 3);
    world->traits.large_memory = world->traits.suspends && one_in(world, 2);
    world->traits.crowds = one_in(world, 24);
    if (one_in(world, 10))
        world->traits = (struct traits){.suspends = world->traits.suspends,
                                        .turns = true,
                                        .backlog = true,
                                        .one_gpu = one_in(world, 3)};
    world->config = draw_config(world);
    CALL(world, sched_new(&world->config->policy, &world->sched));
    world->n_nodes =
        !world->traits.backlog && one_in(world, 3) ? 2 + (int)draw(world, NODES_MAX - 1) : 1;
    world->traits.outages |= world->n_nodes > 1 && one_in(world, 3);
    for (int i = 0; i < world->n_nodes; i++) {
        struct node *node = &world->nodes[i];
        (void)snprintf(node->name, sizeof(node->name), "n%c", '0' + i);
        node->is_active = i == 0 || !world->traits.outages || !one_in(world, 3);
        node->swap_bytes = DRAW_FROM(world, 0, 4, 32) * GIB;
        node->capacity.of[GPU] =
            world->traits.one_gpu ? MILLI : DRAW_FROM(world, 0, 2, GPUS_MAX) * MILLI;
        if (node->is_active)
            setup_node(world, node);
    }
}

static void restore_node(struct world *world, struct node *node) {
    put_node(world, node);
    sched_node_set_state(world->sched, node->handle, node->is_active ? NODE_ACTIVE : NODE_LOST);
    sched_node_set_away(world->sched, node->handle, node->is_away);
    if (node->closes_at)
        sched_node_set_closing(world->sched, node->handle, node->closes_at);
    sched_node_set_pressure(world->sched, node->handle, node->is_short, world->now);
    node->calm_at = 0;
    for (int i = 0; i < N_PATHS; i++)
        node->holders[i].is_ordered = false;
    outside_tell(world, node);
    node->reserver.is_set = false;
    for (int i = 0; i < N_PATHS; i++)
        CALL(world, sched_node_set_leftover(world->sched, node->handle, PATHS[i],
                                            node->leftover_bytes[i]));
}

static void restore_run(struct world *world, struct task *task) {
    struct sched_run_state state = {
        .node = world->nodes[task->node].handle,
        .task = task->number,
        .booked = resources_of(task->request),
        .started = task->started,
        .borrowed = task->is_borrowed,
        .suspended = task->is_suspended,
        .paging = task->is_paging,
        .paged_out = task->is_paged_out,
        .suspended_for = task->suspended_for,
        .suspended_at = task->suspended_at,
        .warned = task->warned_of != USEC_NEVER,
    };
    state.devices.mask[GPU] = task->gpus;
    task->queue = task->job->queue;
    if (state.warned)
        task->warned_of = world->now;
    CALL(world, sched_run_restore(world->sched, task->job->handle, &state, &task->run));
    if (task->is_killed || task->stops_at != USEC_NEVER)
        sched_run_stopping(world->sched, task->run, task->is_killed ? 0 : task->stops_at);
    if (task->is_stuck)
        sched_run_stuck(world->sched, task->run);
}

void setup_restart(struct world *world) {
    struct stored_use stored;
    tell(world, "restart");
    recent_store(world, &stored);
    sched_free(world->sched);
    CALL(world, sched_new(&world->config->policy, &world->sched));
    recent_restore(world, &stored);
    for (int i = 0; i < world->n_nodes; i++)
        if (world->nodes[i].handle)
            restore_node(world, &world->nodes[i]);
    /* A new core knows nothing of the settings that a removed queue had. */
    for (int i = 0; i < N_PATHS; i++)
        if (world->queues[i].position == QUEUE_NONE)
            world->queues[i] = (struct queue){.position = QUEUE_NONE,
                                              .preemptible = true,
                                              .reclaim_within = REMOVED_QUEUE_DEADLINE,
                                              .grace = 30 * USEC_PER_SEC,
                                              .suspend_after = 600 * USEC_PER_SEC,
                                              .least_turn = 7200 * USEC_PER_SEC};
    for (struct job *job = world->jobs; job < world->jobs + JOBS_MAX; job++) {
        job->is_initialized = job->has_started = false;
        if (!job->handle)
            continue;
        job->spec.node = job->node == ANY ? NULL : world->nodes[job->node].handle;
        CALL(world, sched_job_add(world->sched, &job->spec, &job->handle));
    }
    TASK_FOREACH (task, world) {
        task->job->has_started |= task->run != NULL;
        task->has_claim &= task->ground == GROUND_GUARANTEE;
        task->turn_began = task->started + task->suspended_for;
        if (task->run)
            restore_run(world, task);
        else
            CALL(world, sched_job_enqueue(world->sched, task->job->handle, task->number, 1, 0));
    }
    TASK_FOREACH (task, world)
        if (task->has_claim)
            CALL(world, sched_claim_restore(world->sched, task->job->handle, task->number,
                                            task->claim_due));
    world->last_disruption = world->now;
}
