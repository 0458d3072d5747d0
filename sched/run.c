/* Tasks that hold resources. A run's accounts are subtracted before its state changes and added
 * again after, so that they always follow from that state. */
#include "sched/internal.h"

static const struct device_grant NO_DEVICES;

/* Field by field, since clearing the whole of it takes several times as long. */
static void fill_action(struct sched_job *job, uint32_t task, enum sched_action_kind kind,
                        struct sched_action *action) {
    static const struct sched_claimant NOBODY = {.queue = "", .user = ""};
    action->kind = kind;
    action->job = job;
    action->job_userdata = job->userdata;
    action->task = task;
    action->moment = 0;
    action->claim_opened = USEC_NEVER;
    action->reason = 0;
    action->claimant = NOBODY;
    action->is_for_outside = false;
    action->explanation = "";
}

int action_for_task(struct sched_job *job, uint32_t task, enum sched_action_kind kind,
                    struct sched_action *action) {
    fill_action(job, task, kind, action);
    action->run = NULL;
    action->node = NULL;
    action->resources = (struct resources){0};
    return STEP_ACTED;
}

int action_for_run(struct sched_run *run, enum sched_action_kind kind,
                   struct sched_action *action) {
    fill_action(run->job, run->task, kind, action);
    action->run = run;
    action->node = run->node;
    action->resources = run->shape->key.request;
    return STEP_ACTED;
}

bool run_is_pinned(const struct sched_run *run) {
    return run->shape->key.no_preempt || !run->queue->settings.preemptible;
}

/* Only runs that start in the same microsecond are told apart by their serials. */
static sorted_array_key_t promotion_key(const struct sched_run *run) {
    return sorted_array_key(run->priority, run->started, (uint32_t)run->serial);
}

static int compare_for_demotion(const void *a, const void *b) {
    const sorted_array_key_t first = promotion_key(*(struct sched_run *const *)a);
    const sorted_array_key_t second = promotion_key(*(struct sched_run *const *)b);
    return COMPARE(second, first);
}

void queue_user_sort_guaranteed(const struct sched *sched, struct queue_user *queue_user) {
    if (queue_user->guaranteed_are_sorted || list_is_empty(&queue_user->guaranteed))
        return;
    assert((size_t)queue_user->count[COUNT_RUNNING] <= sched->scratch.capacity);
    struct sched_run **runs = sched->scratch.runs;
    size_t count = 0;
    LIST_FOREACH (struct sched_run, run, &queue_user->guaranteed, link)
        runs[count++] = run;
    qsort(runs, count, sizeof(struct sched_run *), compare_for_demotion);
    list_init(&queue_user->guaranteed);
    for (size_t i = 0; i < count; i++)
        list_append(&queue_user->guaranteed, &runs[i]->link);
    queue_user->guaranteed_are_sorted = true;
}

static inline void account_borrowed(struct sched_run *run, int times) {
    struct queue_user *queue_user = run->queue_user;
    struct sorted_array *peers = &queue_user->borrowed;
    if (times > 0 && (peers->count == 0 || run->priority > queue_user->top_priority))
        queue_user->top_priority = run->priority;
    if (times > 0)
        sorted_array_insert(peers, promotion_key(run), run, run->shape->mark);
    else
        sorted_array_remove(peers, sorted_array_find(peers, promotion_key(run), run));
    if (peers->count == 0)
        list_remove(&queue_user->borrower_link);
    else if (list_is_empty(&queue_user->borrower_link))
        list_append(&queue_user->queue->borrowers, &queue_user->borrower_link);
    demand_add(&run->node->borrowed, run_booking(run), times);
}

static inline void account_guaranteed(struct sched_run *run, int times) {
    queue_tally(run->queue, TALLY_GUARANTEED, run_booking(run), times);
    if (times > 0) {
        list_append(&run->queue_user->guaranteed, &run->link);
        run->queue_user->guaranteed_are_sorted = false;
    } else {
        list_remove(&run->link);
        run->queue->may_promote = true;
    }
}

static void account_yield(const struct sched_run *run, int times) {
    const struct demand yield = demand_only(run->shape->demand, run->plan.yield);
    queue_tally(run->queue, TALLY_LEAVING, yield, times);
    demand_add(&run->queue_user->leaving, yield, times);
    run->queue_user->n_leaving += (uint32_t)times;
    run->queue_user->share = SHARE_UNKNOWN;
    if (run->is_killed)
        queue_tally(run->queue, TALLY_DYING, yield, times);
    else if (run->plan.is_for_sharing)
        queue_tally(run->queue, TALLY_SHARED, yield, times);
}

static void account_by_kind(struct sched_run *run, int times) {
    if (run->is_borrowed)
        account_borrowed(run, times);
    else
        account_guaranteed(run, times);
}

void run_account(struct sched *sched, struct sched_run *run, int times) {
    queue_user_charge(sched, run->queue_user, run->shape, TALLY_USED, run_booking(run), times);
    if (run->plan.yield)
        account_yield(run, times);
    account_by_kind(run, times);
}

static void account_if_active(struct sched *sched, struct sched_run *run, int times) {
    if (node_is_active(run->node))
        run_account(sched, run, times);
}

void run_set_borrowed(struct sched *sched, struct sched_run *run, bool borrowed) {
    assert(node_is_active(run->node));
    queue_user_note_change(sched, run->queue_user, run->shape, -1);
    account_by_kind(run, -1);
    run->is_borrowed = borrowed;
    account_by_kind(run, 1);
}

void run_set_yield(struct sched_run *run, resource_mask_t yield) {
    if (run->plan.yield && node_is_active(run->node))
        account_yield(run, -1);
    run->plan.yield = yield;
    if (yield && node_is_active(run->node))
        account_yield(run, 1);
}

void run_set_plan(struct sched_run *run, const struct victim_plan *plan) {
    run_set_yield(run, 0);
    run->plan = *plan;
    run->plan.yield = 0;
    run_set_yield(run, plan->yield);
}

void run_set_killed(struct sched *sched, struct sched_run *run) {
    if (run->thaw_claim)
        claim_close(sched, run->thaw_claim);
    run_set_yield(run, 0);
    run->node->n_killed += !run->is_killed;
    run->is_killed = true;
    run->plan.claim = NULL;
    run_set_yield(run, run->is_stuck ? 0 : run_booking(run).mask);
    timer_move(sched, &run->timer, USEC_NEVER);
}

static void book(struct sched *sched, struct sched_run *run, int times) {
    free_resources_book(&run->node->free, run_booking(run), run->devices, times);
    if (times > 0)
        node_lose(sched, run->node);
    account_if_active(sched, run, times);
    if (!run_is_suspended(run))
        return;
    sched->n_suspended += (size_t)times;
    run->queue_user->n_suspended += (uint32_t)times;
    if (times > 0) {
        list_append(&run->node->suspended, &run->suspended_link);
        list_append(&run->queue->suspended, &run->queue_link);
    } else {
        list_remove(&run->suspended_link);
        list_remove(&run->queue_link);
    }
}

static void unplan(struct sched *sched, struct sched_run *run) {
    run_set_plan(run, &(struct victim_plan){0});
    victim_arm(sched, run);
}

void run_set_paging(struct sched_run *run, bool is_paging) {
    run->node->booked_swap_bytes += (is_paging - run->is_paging) * run_memory(run);
    run->is_paging = is_paging;
}

static void begin_turn(const struct sched *sched, struct sched_run *run) {
    turn_note_start(sched, run);
    run->turn_began = sched->now;
    run->turn_serial = ++run->queue->turn_serial;
    run->has_turn = false;
}

void run_set_state(struct sched *sched, struct sched_run *run, enum run_state state) {
    unplan(sched, run);
    book(sched, run, -1);
    if (state == RUN_RUNNING) {
        run->suspended_for += sched->now - run->suspended_at;
        run_set_paging(run, false);
        begin_turn(sched, run);
    } else if (!run_is_suspended(run)) {
        run->suspended_at = sched->now;
    }
    run->state = state;
    book(sched, run, 1);
    reservation_widen(sched, run->node);
    node_gain(sched, run->node);
}

void run_set_shape(struct sched *sched, struct sched_run *run, struct shape *shape) {
    unplan(sched, run);
    book(sched, run, -1);
    shape_release(sched, run->shape);
    run->shape = shape;
    book(sched, run, 1);
    reservation_widen(sched, run->node);
    plan_invalidate(sched, run->node);
}

static int grow_scratch(struct scratch *scratch, size_t n_runs) {
    if (n_runs <= scratch->capacity)
        return 0;
    const size_t capacity = 2 * n_runs;
    struct sched_run **runs = calloc(2 * capacity, sizeof(struct sched_run *));
    struct user_candidates *users = calloc(capacity, sizeof(*users));
    struct queue **queues = calloc(capacity, sizeof(struct queue *));
    struct pick *picks = calloc(2 * capacity, sizeof(*picks));
    const bool complete = runs && users && queues && picks;
    free(complete ? scratch->runs : runs);
    free(complete ? scratch->users : users);
    free(complete ? scratch->queues : queues);
    free(complete ? scratch->picks : picks);
    if (!complete)
        return -ENOMEM;
    scratch->runs = runs;
    scratch->users = users;
    scratch->queues = queues;
    scratch->picks = picks;
    scratch->capacity = capacity;
    return 0;
}

/* Allocates all that a new run may need later, so that planning and demotion cannot fail. */
static int allocate_ahead(struct sched *sched, struct queue_user *queue_user,
                          struct sched_node *node) {
    const size_t n_own = (size_t)queue_user->count[COUNT_RUNNING] + 1;
    if (sorted_array_reserve(&queue_user->borrowed, n_own) < 0 || node_reserve_run(node) < 0)
        return -ENOMEM;
    return grow_scratch(&sched->scratch, MAX(n_own, node->n_runs + 1));
}

static struct sched_run *run_new(struct sched *sched, struct sched_job *job,
                                 struct queue_user *queue_user, struct shape *shape,
                                 struct sched_node *node) {
    const bool has_devices = shape->demand.mask & node->free.devices;
    if (allocate_ahead(sched, queue_user, node) < 0)
        return NULL;
    /* The device grant, if one is needed, is allocated with the run. */
    struct sched_run *run = malloc(sizeof(*run) + (has_devices ? sizeof(struct device_grant) : 0));
    if (!run)
        return NULL;
    *run = (struct sched_run){
        .job = job,
        .queue_user = queue_user,
        .queue = queue_user->queue,
        .shape = shape,
        .node = node,
        .devices = has_devices ? (struct device_grant *)(run + 1) : NULL,
        .priority = job->priority,
        .serial = ++sched->serial,
        .stops_at = USEC_NEVER,
        .time_limit = shape->key.time_limit,
        .timer = {.kind = TIMER_VICTIM},
    };
    if (has_devices)
        *run->devices = NO_DEVICES;
    shape->n_references++;
    queue_user->n_references++;
    return run;
}

static void run_enter(struct sched *sched, struct sched_run *run) {
    node_add_run(run->node, run);
    queue_user_count(run->queue_user, COUNT_RUNNING, 1);
    book(sched, run, 1);
    reservation_widen(sched, run->node);
    waiting_note_start(sched, run->job);
    throttle_count(sched, run->job, 1);
}

/* An exclusive task waits with less than a node's memory, and gets the rest as far as it is free.
 */
static int acquire_run_shape(struct sched *sched, const struct range *range,
                             const struct sched_node *node, const struct claim *claim,
                             struct shape **ret_shape) {
    const struct queue_user *queue_user = range->lane->queue_user;
    struct shape *shape = range->lane->shape;
    if (!shape->key.exclusive) {
        shape->n_references++;
        *ret_shape = shape;
        return 0;
    }
    struct shape_key key = shape->key;
    const int64_t least = key.request.amount[RESOURCE_MEMORY];
    int64_t left = queue_user_memory_left(queue_user, shape);
    if (claim ? !claim_is_sharing(claim) : !lane_may_borrow(range->lane))
        left = MIN(left, queue_uncommitted(queue_user->queue, RESOURCE_MEMORY));
    const int64_t most = MIN(MIN(range->job->shape->key.request.amount[RESOURCE_MEMORY],
                                 node->free.total.amount[RESOURCE_MEMORY]),
                             left + (claim ? least : 0));
    key.request.amount[RESOURCE_MEMORY] = MAX(least, most);
    return shape_acquire(sched, &key, ret_shape);
}

int run_begin(struct sched *sched, struct range *range, struct sched_node *node,
              struct claim *claim, struct sched_action *action) {
    const struct lane *lane = range->lane;
    const struct queue *leaf = lane->queue_user->queue;
    struct shape *shape;
    if (acquire_run_shape(sched, range, node, claim, &shape) < 0)
        return -ENOMEM;
    struct sched_run *run = run_new(sched, range->job, range->job->queue_user, shape, node);
    shape_release(sched, shape);
    if (!run)
        return -ENOMEM;
    run->task = range->first;
    run->started = sched->now;
    if (run->devices)
        free_resources_choose_devices(&node->free, run->shape->demand, run->devices);
    (void)action_for_run(run, SCHED_START, action);
    operations_note_run(sched, OPERATION_ALLOCATION, run);
    const bool is_covered = claim && !claim_is_sharing(claim);
    if (claim) {
        action->claimant.ground = claim->ground;
        action->claim_opened = claim->opened;
        action->moment = claim->deadline;
        claim_meet(sched, claim, node);
    } else if (leaf->reservation.lane == lane && leaf->reservation.resources) {
        operations_note_run(sched, OPERATION_FULFILLED_RESERVATION, run);
    }
    run->is_borrowed = !is_covered && !run_is_pinned(run) &&
                       !queue_fits(leaf, queue_uncommitted, run->shape->demand);
    begin_turn(sched, run);
    const struct reservation *overtaken = node->reservation;
    range_drop_first(sched, range, 1);
    /* A reservation that has the node only since this task gave it up was not overtaken. */
    if (node->reservation == overtaken)
        reservation_note_overtaking(sched, node, run);
    run_enter(sched, run);
    return STEP_ACTED;
}

static struct sched_run *run_from_state(struct sched *sched, struct sched_job *job,
                                        const struct sched_run_state *state) {
    struct shape_key key = job->shape->key;
    key.request = state->booked;
    key.node = NULL;
    if (state->suspended && key.request.amount[RESOURCE_CPUS] == 0)
        key.request.amount[RESOURCE_CPUS] = job->shape->key.request.amount[RESOURCE_CPUS];
    if (state->terms) {
        key.time_limit = state->terms->time_limit;
        key.no_preempt = state->terms->no_preempt;
    }
    const char *queue = state->terms ? state->terms->queue : job->queue_user->queue->path;
    struct shape *shape;
    struct queue_user *queue_user;
    struct sched_run *run = NULL;
    if (shape_acquire(sched, &key, &shape) < 0)
        return NULL;
    if (queue_user_acquire(sched, queue, job->queue_user->user->name, &queue_user) >= 0) {
        run = run_new(sched, job, queue_user, shape, state->node);
        queue_user_release(sched, queue_user);
    }
    shape_release(sched, shape);
    return run;
}

int sched_run_restore(struct sched *sched, struct sched_job *job,
                      const struct sched_run_state *state, struct sched_run **ret_run) {
    struct sched_run *run = run_from_state(sched, job, state);
    if (!run)
        return -ENOMEM;

    run->task = state->task;
    run->started = state->started;
    run->is_borrowed = state->borrowed;
    run->turn_began = state->started + state->suspended_for;
    if (state->suspended)
        run->state = state->paged_out ? RUN_PAGED_OUT : RUN_SUSPENDED;
    run_set_paging(run, state->suspended && (state->paging || state->paged_out));
    run->suspended_for = state->suspended_for;
    run->suspended_at = MAX(state->suspended_at, state->started + state->suspended_for);
    run->is_warned = state->warned;
    if (run->devices)
        *run->devices = state->devices;
    run_enter(sched, run);
    /* Unless a claim turns out to need it, it is pardoned once a whole grace has passed. */
    if (run->is_warned)
        timer_move(sched, &run->timer, 0);
    run->queue->may_promote = run->queue->may_be_overcommitted = true;
    plan_invalidate(sched, run->node);
    node_gain(sched, run->node);
    *ret_run = run;
    return 0;
}

void sched_run_set_userdata(struct sched_run *run, void *userdata) {
    run->userdata = userdata;
}

void *sched_run_userdata(const struct sched_run *run) {
    return run->userdata;
}

void sched_run_get_state(const struct sched_run *run, struct sched_run_state *ret_state) {
    *ret_state = (struct sched_run_state){
        .node = run->node,
        .task = run->task,
        .booked = run->shape->key.request,
        .devices = run->devices ? *run->devices : NO_DEVICES,
        .started = run->started,
        .borrowed = run->is_borrowed,
        .suspended = run_is_suspended(run),
        .paging = run->is_paging,
        .paged_out = run->state == RUN_PAGED_OUT,
        .suspended_for = run->suspended_for,
        .suspended_at = run->suspended_at,
        .warned = run->is_warned,
        .kill_at = MIN(run->stops_at, run->is_warned ? run->kill_at : USEC_NEVER),
    };
}

void sched_run_stopping(struct sched *sched, struct sched_run *run, usec_t kill_at) {
    run->stops_at = MIN(run->stops_at, kill_at);
    reservation_widen(sched, run->node);
    if (run->thaw_claim)
        claim_close(sched, run->thaw_claim);
    plan_recheck(sched, run->node);
}

void sched_run_paged_out(struct sched *sched, struct sched_run *run) {
    if (!run->is_paging || run->state == RUN_PAGED_OUT || run->is_killed)
        return;
    if (run->thaw_claim)
        claim_close(sched, run->thaw_claim);
    run_set_state(sched, run, RUN_PAGED_OUT);
    plan_recheck(sched, run->node);
}

void sched_run_stuck(struct sched *sched, struct sched_run *run) {
    run->node->n_stuck += !run->is_stuck;
    run->is_stuck = true;
    run->node->knows_reserved_start = false;
    run_set_killed(sched, run);
    plan_invalidate(sched, run->node);
    node_gain(sched, run->node);
}

void sched_run_end(struct sched *sched, struct sched_run *run) {
    struct sched_node *node = run->node;
    operations_note_run(sched, OPERATION_RELEASE, run);
    /* A victim that heeds its warning is never killed, but it was reclaimed all the same. */
    if (run->is_warned && !run->is_killed)
        operations_note_run(sched, OPERATION_PREEMPTION, run);
    if (run->thaw_claim)
        claim_close(sched, run->thaw_claim);
    timer_move(sched, &run->timer, USEC_NEVER);
    record_note_end(run);
    turn_note_end(run);
    record_touch(sched, run->queue_user->record);
    book(sched, run, -1);
    if (run->is_paging)
        plan_invalidate(sched, node);
    run_set_paging(run, false);
    node_remove_run(node, run);
    claim_note_task_end(sched, run->queue);
    node->n_killed -= run->is_killed;
    node->n_stuck -= run->is_stuck;
    node->knows_reserved_start = false;
    if (!run->is_killed || run->is_stuck)
        plan_recheck(sched, node);
    node_gain(sched, node);
    queue_user_count(run->queue_user, COUNT_RUNNING, -1);
    throttle_count(sched, run->job, -1);
    queue_user_release(sched, run->queue_user);
    shape_release(sched, run->shape);
    free(run);
}
