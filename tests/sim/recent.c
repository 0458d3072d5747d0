/* The world's own record of recent use, and the core's across a restart. */
#include "base/text.h"
#include "tests/sim/world.h"

#include <math.h>
#include <string.h>

static void blend(struct averages *averages, struct amounts present, double left) {
    for (int r = 0; r < N_RESOURCES; r++)
        averages->of[r] = averages->of[r] * left + (double)present.of[r] * (1 - left);
}

void recent_advance(struct world *world, usec_t moment) {
    const double left =
        exp2((double)(world->now - moment) / (double)world->config->policy.half_life);
    struct amounts of_users[N_PATHS][N_USERS] = {0};
    world->now = moment;
    if (!world->traits.turns || left == 1)
        return;
    TASK_FOREACH (task, world)
        if (task->run && world->nodes[task->node].is_active)
            amounts_add(&of_users[task->queue][task->job->user], booking_of(task), 1);
    blend(&world->recent_offered, world->capacity, left);
    for (int queue = 0; queue < N_PATHS; queue++) {
        blend(&world->recent_of_queues[queue],
              sum_in_queue(world, PART_USED | PART_OUTSIDE_CPUS, queue), left);
        for (int user = 0; user < N_USERS; user++)
            blend(&world->recent_of_users[queue][user], of_users[queue][user], left);
    }
}

static bool is_below(const struct world *world, int position, int ancestor) {
    while (position != QUEUE_NONE && position != ancestor)
        position = world->config->policy.queues[position].parent;
    return position == ancestor;
}

/* That of the largest branch that has the first leaf and not the second, or the leaf's own if they
 * are the same. */
double recent_standing(const struct world *world, int queue, int other, int resource) {
    const struct queue_policy *queues = world->config->policy.queues;
    int branch = world->queues[queue].position;
    if (branch == QUEUE_NONE)
        return HUGE_VAL;
    while (other != queue && !is_below(world, world->queues[other].position, queues[branch].parent))
        branch = queues[branch].parent;
    double sum = 0;
    for (int i = 0; i < N_PATHS; i++)
        if (world->queues[i].position != QUEUE_NONE &&
            is_below(world, world->queues[i].position, branch))
            sum += world->recent_of_queues[i].of[resource];
    const int64_t guarantee = world->bounds[branch].guarantee.amount[resource];
    return guarantee > 0 ? sum / (double)guarantee : HUGE_VAL;
}

void recent_check_report(const struct world *world, int queue, const struct resources *reported) {
    for (int r = 0; world->traits.turns && r < N_RESOURCES; r++) {
        const double offered = world->recent_offered.of[r];
        const double capacity = (double)world->capacity.of[r];
        const double own =
            offered > 0 ? world->recent_of_queues[queue].of[r] / offered * capacity : 0;
        require(world, fabs((double)reported->amount[r] - own) <= 1 + own / 1000, NULL,
                "recent use is what was used, and outlives a restart");
    }
}

static const char *same_name(const char *name, const char *const *names, size_t count) {
    for (size_t i = 0; name && i < count; i++)
        if (text_equal(name, names[i]))
            return names[i];
    return NULL;
}

static int keep(const struct sched_recent_use *use, void *userdata) {
    struct stored_use *stored = userdata;
    stored->at[stored->count] = *use;
    stored->at[stored->count].queue = same_name(use->queue, PATHS, N_PATHS);
    stored->at[stored->count++].user = same_name(use->user, USERS, N_USERS);
    return 0;
}

void recent_store(const struct world *world, struct stored_use *ret) {
    ret->count = 0;
    (void)sched_recent_use_visit(world->sched, world->now, keep, ret);
}

void recent_restore(const struct world *world, const struct stored_use *stored) {
    for (size_t i = 0; i < stored->count; i++)
        CALL(world, sched_recent_use_restore(world->sched, &stored->at[i]));
}
