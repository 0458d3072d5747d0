/* The state of queues, users, claims and nodes, as plain data. */
#include "sched/internal.h"

/* A removed queue is shown until it has drained. */
static const struct queue *queue_at(const struct sched *sched, size_t position) {
    bounds_refresh(sched);
    size_t i = MIN(position, sched->policy->n_queues);
    for (size_t skipped = i; i < sched->n_queues; i++)
        if (!queue_has_drained(sched->queues[i]) && skipped++ == position)
            return sched->queues[i];
    return NULL;
}

void queue_describe(const struct queue *queue, struct sched_queue_report *ret) {
    *ret = (struct sched_queue_report){
        .path = queue->path,
        .policy = queue->policy,
        .is_leaf = queue->is_leaf,
        .bounds = queue->bounds,
        .used = queue_total(queue, TALLY_USED),
        .outside = queue_total(queue, TALLY_MEASURED),
        .waiting = queue_total(queue, TALLY_WAITING),
        .leftover_bytes = queue->count[COUNT_LEFTOVER_BYTES],
        .n_jobs = (uint64_t)queue->count[COUNT_JOBS],
        .n_initialized_jobs = (uint64_t)queue->count[COUNT_INITIALIZED],
        .n_running_tasks = (uint64_t)queue->count[COUNT_RUNNING],
        .n_waiting_tasks = (uint64_t)queue->count[COUNT_WAITING],
        .n_claims = (uint64_t)queue->count[COUNT_CLAIMS],
    };
    const struct resources outside = queue_total(queue, TALLY_OUTSIDE);
    demand_add(&ret->used, demand_of(&outside), -1);
    ret->borrowed = ret->used;
    const struct resources guaranteed = queue_total(queue, TALLY_GUARANTEED);
    demand_add(&ret->borrowed, demand_of(&guaranteed), -1);
    ret->borrowed.amount[RESOURCE_MEMORY] -= ret->leftover_bytes;
}

bool sched_report_queue(const struct sched *sched, size_t position,
                        struct sched_queue_report *ret) {
    const struct queue *queue = queue_at(sched, position);
    if (!queue)
        return false;
    queue_describe(queue, ret);
    if (queue->policy)
        ret->known_guarantee = sched->known_bounds[queue->position].guarantee;
    MASK_FOREACH (r, sched->resources_in_use)
        ret->recent.amount[r] = recent_rounded(sched, queue_recent(sched, queue, r), r);
    if (!sched->shares_vmem)
        ret->bounds.guarantee.amount[RESOURCE_VMEM] = ret->bounds.ceiling.amount[RESOURCE_VMEM] = 0;
    return true;
}

static void add_drained_runs(const struct sched_node *node, const struct queue *queue,
                             struct sched_queue_report *report) {
    RUNS_FOREACH (run, node)
        if (queue_is_within(run->queue, queue)) {
            demand_add(&report->used, run_booking(run), 1);
            demand_add(&report->borrowed, run_booking(run), run->is_borrowed);
        }
}

void queue_describe_drained(const struct sched *sched, const struct queue *queue,
                            struct sched_queue_report *report) {
    for (size_t i = 0; sched->n_active_nodes < sched->n_nodes && i < sched->n_nodes; i++)
        if (sched->nodes[i]->state == NODE_DECOMMISSIONING)
            add_drained_runs(sched->nodes[i], queue, report);
}

bool sched_is_drained(const struct sched *sched) {
    for (size_t i = 0; sched->n_active_nodes == 0 && i < sched->n_nodes; i++)
        if (sched->nodes[i]->state == NODE_DECOMMISSIONING ||
            sched->nodes[i]->state == NODE_DECOMMISSIONED)
            return true;
    return false;
}

void sched_report_queue_with_drained(const struct sched *sched, size_t position,
                                     struct sched_queue_report *report) {
    const struct queue *queue = queue_at(sched, position);
    queue_describe_drained(sched, queue, report);
    if (queue->policy && sched_is_drained(sched))
        report->bounds = sched->known_bounds[queue->position];
}

void sched_report_node(const struct sched_node *node, struct sched_node_report *ret) {
    *ret = (struct sched_node_report){
        .name = node->name,
        .state = node->state,
        .short_of_memory = node->is_short,
        .capacity = node->capacity,
        .used = node->capacity,
        .outside_booked = node->outside.booked,
    };
    demand_add(&ret->used, (struct demand){node->free.total.amount, ALL_RESOURCES}, -1);
    ret->used.amount[RESOURCE_MEMORY] -= node->outside.booked.amount[RESOURCE_MEMORY];
    for (size_t i = 0; i < node->outside.n_charges; i++)
        demand_add(&ret->outside, demand_of(&node->outside.charges[i].measured), 1);
    const int gpu = node->free.busy_resource;
    MASK_FOREACH (device, node->free.busy) {
        ret->used.amount[gpu] -= MILLI - node->free.loads->milli[gpu][device];
        ret->outside.amount[gpu] = node->outside.booked.amount[gpu];
    }
    if (ret->capacity.amount[RESOURCE_VMEM] == PLENTY)
        ret->capacity.amount[RESOURCE_VMEM] = 0;
}

size_t sched_count_stuck(const struct sched_node *node) {
    return node->n_stuck;
}

static void describe_user(const struct sched *sched, const struct queue_user *queue_user,
                          struct sched_user_report *ret) {
    const struct queue *leaf = queue_user->queue;
    *ret = (struct sched_user_report){
        .user = queue_user->user->name,
        .weight_milli = queue_user->weight_milli,
        .used = queue_user->held,
        .n_jobs = (uint64_t)queue_user->count[COUNT_JOBS],
        .n_initialized_jobs = (uint64_t)queue_user->count[COUNT_INITIALIZED],
        .n_running_tasks = (uint64_t)queue_user->count[COUNT_RUNNING],
        .n_waiting_tasks = (uint64_t)queue_user->count[COUNT_WAITING],
    };
    demand_add(&ret->used, demand_of(&queue_user->claimed), -1);
    const double limit = queue_user_limit(queue_user);
    const share_t share = limit >= 1 ? SHARE_WHOLE : (share_t)(limit * (double)SHARE_WHOLE) + 1;
    MASK_FOREACH (r, sched->resources_in_use) {
        const int64_t unused = queue_unused_guarantee(leaf, r);
        const int64_t whole = leaf->bounds.guarantee.amount[r] - MIN(unused, 0);
        ret->limit.amount[r] = mul_div(whole, share, SHARE_WHOLE);
        ret->recent.amount[r] =
            recent_rounded(sched, record_average(sched, queue_user->record, r), r);
    }
    for (int r = 0; r < RESOURCE_MAX; r++)
        ret->cap.amount[r] =
            queue_user->cap.amount[r] < PLENTY ? queue_user->cap.amount[r] : UNLIMITED;
}

int sched_report_users(const struct sched *sched, size_t position,
                       int (*visit)(const struct sched_user_report *user, void *userdata),
                       void *userdata) {
    const struct queue *queue = queue_at(sched, position);
    if (!queue)
        return 0;
    LIST_FOREACH (struct queue_user, queue_user, &queue->all_users, queue_link) {
        if (!queue_user_is_active(queue_user))
            continue;
        struct sched_user_report report;
        describe_user(sched, queue_user, &report);
        const int r = visit(&report, userdata);
        if (r < 0)
            return r;
    }
    return 0;
}

int sched_report_claims(const struct sched *sched, size_t position,
                        int (*visit)(const struct sched_claim_report *claim, void *userdata),
                        void *userdata) {
    const struct queue *queue = queue_at(sched, position);
    if (!queue)
        return 0;
    TREE_FOREACH (struct claim, claim, &queue->claims, queue_link) {
        const struct sched_claim_report report = {
            .ground = claim->ground,
            .job = claim->job->id,
            .job_userdata = claim->job->userdata,
            .task = claim->task,
            .user = claim->queue_user->user->name,
            .node = claim->node ? claim->node->name : NULL,
            .request = demand_resources(claim->demand),
            .opened = claim->opened,
            .due = claim->deadline,
            .missed = claim->is_missed,
        };
        const int r = visit(&report, userdata);
        if (r < 0)
            return r;
    }
    return 0;
}
