/* A world in which every user always has more work, and the same as before. */
#include "tests/sim/world.h"

#include <math.h>

#define BACKLOG_TIME (16000 * USEC_PER_SEC)
/* In points of the whole. */
#define SHARE_TOLERANCE 0.05

enum {
    MOST_JOBS = 8
};

static int64_t count_tasks(const struct world *world, const struct sched_job_spec *spec) {
    const int64_t filling =
        world->capacity.of[RESOURCE_CPUS] / spec->request.amount[RESOURCE_CPUS] + 1;
    return world->traits.one_gpu ? 2 : MIN(filling, 10);
}

static void submit_for(struct world *world, struct job *job, int queue, int user) {
    *job = (struct job){.queue = queue, .user = user, .node = ANY};
    job->runtime = DRAW_FROM(world, 100, 200, 400) * USEC_PER_SEC / (world->traits.one_gpu ? 4 : 1);
    job->spec = (struct sched_job_spec){.id = ++world->last_job_id,
                                        .user = USERS[user],
                                        .request = {{MILLI, 64 * MIB, 0, MILLI}},
                                        .time_limit = USEC_NEVER,
                                        .on_reclaim = world->traits.suspends ? ON_RECLAIM_AUTO
                                                                             : ON_RECLAIM_REQUEUE,
                                        .userdata = job};
    if (!world->traits.one_gpu) {
        job->spec.request.amount[RESOURCE_CPUS] = DRAW_FROM(world, 1, 1, 2, 4, 4, 8) * MILLI;
        job->spec.request.amount[GPU] = DRAW_FROM(world, 0, 0, 0, 1, 1, 2) * MILLI;
    }
    events_submit(world, job, count_tasks(world, &job->spec));
}

void backlog_submit(struct world *world) {
    struct job *job = world->jobs;
    for (int queue = 0; queue < N_PATHS; queue++)
        for (int user = 0; user < N_USERS && job < world->jobs + MOST_JOBS; user++)
            if (world->queues[queue].position != QUEUE_NONE && one_in(world, 2))
                submit_for(world, job++, queue, user);
    world->backlog_ends = world->now + BACKLOG_TIME;
}

/* The record covers the second half, when the order no longer depends on who came first. */
void backlog_note(struct world *world, usec_t until) {
    const usec_t time = MIN(until, world->backlog_ends) - MAX(world->now, BACKLOG_TIME / 2);
    if (time <= 0)
        return;
    struct amounts all = sum_on_node(world, PART_GUARANTEED | PART_CLAIMED, 0);
    TASK_FOREACH (task, world) {
        struct amounts of_others = all;
        amounts_add(&of_others, sum_in_queue(world, PART_GUARANTEED | PART_CLAIMED, task->queue),
                    -1);
        task->job->ran_for += task->run && !task->is_suspended ? time : 0;
        task->job->is_kept_out |= !fits_beside(task->request, of_others, world->capacity);
    }
}

static bool has_share(const struct world *world, const struct job *job) {
    for (int r = 0; r < N_RESOURCES; r++)
        if (job->spec.request.amount[r] > 0 && guarantee_of(world, job->queue).of[r] == 0)
            return false;
    return true;
}

static bool has_work(const struct world *world, int position) {
    struct selection below = select_parts(0);
    below.subtree = position;
    for (const struct job *job = world->jobs; job < world->jobs + MOST_JOBS; job++)
        if (job->handle && selects_place(world, &below, job->queue, ANY))
            return true;
    return false;
}

/* At each level, those who have work divide all that there is by their guarantees. */
static double share_of_gpu(const struct world *world, const struct job *own) {
    const struct policy *policy = &world->config->policy;
    int n_teammates = 0;
    for (const struct job *job = world->jobs; job < world->jobs + MOST_JOBS; job++)
        n_teammates += job->handle && job->queue == own->queue;
    double share = 1.0 / n_teammates;
    for (int i = world->queues[own->queue].position; i != QUEUE_NONE;
         i = policy->queues[i].parent) {
        double total = 0;
        for (int j = 0; j < (int)policy->n_queues; j++)
            if (policy->queues[j].parent == policy->queues[i].parent && has_work(world, j))
                total += (double)world->bounds[j].guarantee.amount[GPU];
        share *= (double)world->bounds[i].guarantee.amount[GPU] / total;
    }
    return share;
}

void backlog_check(const struct world *world) {
    bool all_have_shares = true;
    TASK_FOREACH (task, world)
        all_have_shares &= has_share(world, task->job);
    TASK_FOREACH (task, world) {
        const struct job *job = task->job;
        if (!has_share(world, job))
            continue;
        /* A tiny share of one GPU comes round too seldom for this time. */
        require(world,
                job->ran_for > 0 || job->is_kept_out ||
                    (world->traits.one_gpu && share_of_gpu(world, job) < SHARE_TOLERANCE),
                task, "nobody who has a share waits for ever");
        if (world->traits.one_gpu && all_have_shares)
            require(world,
                    fabs((double)job->ran_for * 2 / BACKLOG_TIME - share_of_gpu(world, job)) <=
                        SHARE_TOLERANCE,
                    task, "over time everyone gets their share of one GPU");
    }
}
