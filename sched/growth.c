/* More for a running task: the memory that one needs that named none, or what someone asks for. */
#include "sched/internal.h"
#include "sched/raise.h"

/* Each step stops the task for a moment, and what it books beyond its need is lost to others. */
#define LEAST_STEP_BYTES (64 * MIB)

enum {
    STEP_DIVISOR = 4,
    /* A task that is requeued has shown only a lower bound, and should not be requeued twice. */
    REQUEUE_DIVISOR = 2,
};

bool vmem_follows_memory(const struct sched *sched, const struct resources *request) {
    const int64_t ratio_milli = sched->policy->vmem_ratio_milli;
    return ratio_milli > 0 && request->amount[RESOURCE_VMEM] ==
                                  mul_div(request->amount[RESOURCE_MEMORY], ratio_milli, MILLI);
}

static int64_t largest_vmem(const struct sched *sched, const struct sched_run *run) {
    const int64_t of_node = run->node->capacity.amount[RESOURCE_VMEM] ?: UNLIMITED;
    const int64_t of_queue = sched->shares_vmem
                                 ? MIN(run->queue->bounds.ceiling.amount[RESOURCE_VMEM],
                                       run->queue_user->cap.amount[RESOURCE_VMEM])
                                 : UNLIMITED;
    return MIN(MIN(of_node, of_queue), sched->policy->max_task_vmem);
}

/* The most that the task could ever start with. */
static int64_t largest_request(const struct sched *sched, const struct sched_run *run) {
    const struct queue_user *queue_user = run->queue_user;
    const struct node_span nodes = nodes_allowed(sched, &run->job->shape->key.node);
    const struct demand others = demand_only(run->shape->demand, ~RESOURCE_BIT(RESOURCE_MEMORY));
    int64_t bytes = 0;
    for (size_t i = 0; i < nodes.count; i++)
        if (node_is_active(nodes.at[i]) && !demand_exceeds(others, &nodes.at[i]->capacity))
            bytes = MAX(bytes, nodes.at[i]->capacity.amount[RESOURCE_MEMORY]);
    bytes =
        MIN(bytes, MIN(sched->policy->max_task_memory, queue_user->cap.amount[RESOURCE_MEMORY]));
    bytes = MIN(bytes, run->queue->bounds.ceiling.amount[RESOURCE_MEMORY]);
    if (vmem_follows_memory(sched, &run->job->shape->key.request))
        bytes =
            MIN(bytes, mul_div(largest_vmem(sched, run), MILLI, sched->policy->vmem_ratio_milli));
    if (run->shape->key.no_preempt)
        bytes = MIN(bytes, queue_user->user->allotment.amount[RESOURCE_MEMORY]);
    if (run_is_pinned(run))
        bytes = MIN(bytes, run->queue->account[RESOURCE_MEMORY].guarantee);
    const int64_t quantum = sched->policy->memory_quantum;
    return quantum > 0 ? bytes - bytes % quantum : bytes;
}

/* How much the task could add now, if it had `coming` more that is free on its node. */
static int64_t room_to_grow(const struct sched *sched, const struct sched_run *run,
                            int64_t coming) {
    const struct sched_node *node = run->node;
    const int64_t booked = run_memory(run);
    int64_t bytes =
        node->free.total.amount[RESOURCE_MEMORY] - node->claimed.amount[RESOURCE_MEMORY] + coming;
    bytes = MIN(bytes, sched->policy->max_task_memory - booked);
    /* Tasks on other nodes do not count as their queue's use. */
    if (!node_is_active(node))
        return bytes;
    bytes = MIN(bytes, queue_user_memory_left(run->queue_user, run->shape));
    return run_is_pinned(run) ? MIN(bytes, queue_uncommitted(run->queue, RESOURCE_MEMORY)) : bytes;
}

static int64_t memory_being_freed(const struct sched *sched, const struct sched_run *growing) {
    int64_t bytes = 0;
    RUNS_FOREACH (run, growing->node)
        if (run != growing && !run->is_stuck && (run->is_killed || run->stops_at <= sched->now) &&
            run->state != RUN_PAGED_OUT)
            bytes += run_memory(run);
    return bytes;
}

static int64_t choose_step(const struct sched *sched, const struct sched_run *run, int64_t least,
                           int64_t room) {
    const int64_t booked = run_memory(run);
    const int64_t wanted = MAX(least + (booked + least) / STEP_DIVISOR, LEAST_STEP_BYTES);
    const int64_t step = MIN(round_to_quantum(sched->policy, booked + wanted) - booked, room);
    /* The task becomes borrowed only for memory that it really needs. */
    const int64_t guaranteed = MAX(queue_uncommitted(run->queue, RESOURCE_MEMORY), 0);
    return !run->is_borrowed && guaranteed >= least ? MIN(step, guaranteed) : step;
}

static int grow(struct sched *sched, struct sched_run *run, int64_t step) {
    const struct sched_node *node = run->node;
    struct shape_key key = run->shape->key;
    int64_t *amount = key.request.amount;
    const bool has_vmem_ratio = vmem_follows_memory(sched, &key.request);
    amount[RESOURCE_MEMORY] += step;
    if (has_vmem_ratio) {
        const int64_t free =
            node->free.total.amount[RESOURCE_VMEM] - node->claimed.amount[RESOURCE_VMEM];
        const int64_t most =
            MIN(amount[RESOURCE_VMEM] + MAX(free, 0), sched->policy->max_task_vmem);
        amount[RESOURCE_VMEM] =
            MIN(mul_div(amount[RESOURCE_MEMORY], sched->policy->vmem_ratio_milli, MILLI), most);
    }
    struct shape *shape;
    if (shape_acquire(sched, &key, &shape) < 0)
        return -ENOMEM;
    if (!run->is_borrowed && node_is_active(node) &&
        step > queue_uncommitted(run->queue, RESOURCE_MEMORY))
        run_set_borrowed(sched, run, true);
    run_set_shape(sched, run, shape);
    return 0;
}

int64_t sched_run_restart_memory(struct sched *sched, const struct sched_run *run,
                                 int64_t needed_bytes) {
    bounds_refresh(sched);
    const int64_t largest = largest_request(sched, run);
    const int64_t wanted = needed_bytes + needed_bytes / REQUEUE_DIVISOR;
    return needed_bytes > largest ? 0 : MIN(round_to_quantum(sched->policy, wanted), largest);
}

int sched_run_grow(struct sched *sched, struct sched_run *run, int64_t needed_bytes,
                   struct sched_growth *ret) {
    bounds_refresh(sched);
    const int64_t booked = run_memory(run);
    const int64_t least = MAX(needed_bytes - booked, 0);
    const int64_t room = MAX(room_to_grow(sched, run, 0), 0);
    *ret = (struct sched_growth){GROWTH_GRANTED, booked};
    if (run->state != RUN_RUNNING || run->is_killed)
        return 0;
    if (least <= room) {
        const int64_t step = choose_step(sched, run, least, room);
        ret->memory_bytes += step;
        return step > 0 ? grow(sched, run, step) : 0;
    }
    if (least <= room_to_grow(sched, run, memory_being_freed(sched, run))) {
        ret->verdict = GROWTH_SOON;
        return 0;
    }
    ret->memory_bytes = sched_run_restart_memory(sched, run, needed_bytes);
    ret->verdict = ret->memory_bytes > 0 ? GROWTH_REQUEUE : GROWTH_NEVER;
    return 0;
}

int64_t sched_run_most_memory(struct sched *sched, const struct sched_run *run) {
    bounds_refresh(sched);
    const bool may_grow = run->state == RUN_RUNNING && !run->is_killed && !run->is_warned;
    return run_memory(run) + (may_grow ? MAX(room_to_grow(sched, run, 0), 0) : 0);
}

int sched_run_raise_memory(struct sched *sched, struct sched_run *run, int64_t memory_bytes) {
    const int64_t most_bytes = sched_run_most_memory(sched, run);
    assert(memory_bytes > run_memory(run) && memory_bytes <= most_bytes);
    return grow(sched, run, memory_bytes - run_memory(run));
}

usec_t sched_run_max_time(const struct sched_run *run) {
    return run->queue->settings.max_time;
}
