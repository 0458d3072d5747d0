/* Estimates when a waiting task will start, and says whose turn it is.
 *
 * It looks only at the resource that the task waits for. As running tasks end, they leave places of
 * the task's size. The tasks ahead fill those places in order, round after round. */
#include "sched/internal.h"

const char *const sched_basis_names[BASIS_COUNT] = {
    [BASIS_DEADLINE] = "deadline",
    [BASIS_TIME_LIMITS] = "time-limits",
    [BASIS_PAST_RUNS] = "past-runs",
    [BASIS_AGE] = "age",
};

/* A task that has only just started is not about to end. */
#define SHORTEST_GUESS (60 * USEC_PER_SEC)

enum {
    /* A larger cluster is judged by this many places. */
    PLACES_MAX = 1024,
    /* Of one user's waiting jobs. */
    RANGES_COUNTED = 100000,
};

struct guess {
    usec_t time;
    enum sched_basis basis;
};

struct forecast {
    struct sched *sched;
    const struct sched_why *why;
    const struct sched_job *job;
    const struct queue_user *queue_user;
    const struct shape *shape;
    const struct sched_run *suspended; /* the task itself, if it is suspended */
    usec_t now;
    size_t resource;
    int64_t needed;
    struct guess places[PLACES_MAX]; /* when each comes free */
    size_t n_places;
    size_t n_nodes_seen;
    size_t n_nodes;
};

static struct guess guess_length(const struct queue_user *queue_user, usec_t limit, usec_t worked) {
    const usec_t typical = queue_user->record->typical_run;
    if (typical > worked && typical < limit)
        return (struct guess){typical, BASIS_PAST_RUNS};
    if (limit != USEC_NEVER)
        return (struct guess){MAX(limit, worked), BASIS_TIME_LIMITS};
    return (struct guess){worked + MAX(worked, SHORTEST_GUESS), BASIS_AGE};
}

static struct guess guess_end(const struct sched_run *run, usec_t now) {
    const usec_t worked = run_worked(run, now);
    const struct guess length = guess_length(run->queue_user, run->time_limit, worked);
    const usec_t end = usec_add(now, length.time - worked);
    if (run->is_killed || run->stops_at < end)
        return (struct guess){run->is_killed ? now : MAX(run->stops_at, now), BASIS_TIME_LIMITS};
    return (struct guess){end, length.basis};
}

static int compare_ends(const void *a, const void *b, void *now) {
    const usec_t first = guess_end(*(struct sched_run *const *)a, *(const usec_t *)now).time;
    const usec_t second = guess_end(*(struct sched_run *const *)b, *(const usec_t *)now).time;
    return COMPARE(first, second);
}

static int compare_guesses(const void *a, const void *b) {
    return COMPARE(((const struct guess *)a)->time, ((const struct guess *)b)->time);
}

static bool is_stopped_by_limit(const struct sched_why *why) {
    return why->reason == WAIT_THROTTLE || why->reason == WAIT_USER_MAX ||
           why->reason == WAIT_ALLOTMENT || why->reason == WAIT_GUARANTEE ||
           why->reason == WAIT_CEILING;
}

/* Whether the run's end would bring the task nearer to its start. */
static bool is_in_the_way(const struct forecast *forecast, const struct sched_run *run) {
    const struct queue_user *own = forecast->queue_user;
    if (run->is_stuck || run == forecast->suspended)
        return false;
    switch (forecast->why->reason) {
    case WAIT_THROTTLE:
        return run->job == forecast->job;
    case WAIT_USER_MAX:
        return run->queue_user == own;
    case WAIT_ALLOTMENT:
        return run->queue_user->user == own->user && run->shape->key.no_preempt;
    case WAIT_GUARANTEE:
        return run->queue == own->queue && !run->is_borrowed;
    case WAIT_CEILING:
        return queue_is_within(run->queue, queue_find(forecast->sched, forecast->why->queue, false)
                                               ?: own->queue);
    default:
        return true;
    }
}

static void add_places(struct forecast *forecast, int64_t *free, struct guess when) {
    for (; *free >= forecast->needed && forecast->n_places < PLACES_MAX; *free -= forecast->needed)
        forecast->places[forecast->n_places++] = when;
}

/* `free` is what is there already, and becomes what is left over. */
static void add_places_on(struct forecast *forecast, const struct sched_node *node, int64_t *free) {
    struct sched_run **runs = forecast->sched->scratch.runs;
    size_t count = 0;
    RUNS_FOREACH (run, node)
        if ((run_booking(run).mask & RESOURCE_BIT(forecast->resource)) &&
            is_in_the_way(forecast, run))
            runs[count++] = run;
    if (count > 1)
        qsort_r(runs, count, sizeof(struct sched_run *), compare_ends, &forecast->now);
    struct guess when = {forecast->now, BASIS_TIME_LIMITS};
    for (size_t i = 0; i < count; i++) {
        const struct guess end = guess_end(runs[i], forecast->now);
        when = (struct guess){end.time, MAX(end.basis, when.basis)};
        *free += runs[i]->shape->demand.amount[forecast->resource];
        add_places(forecast, free, when);
    }
}

/* What is free already is no place, since the task would be running in it. */
static void find_places(struct forecast *forecast) {
    const bool is_pooled = is_stopped_by_limit(forecast->why);
    int64_t pool = MIN(forecast->why->free, forecast->needed - 1);
    for (size_t i = 0; i < forecast->sched->n_nodes; i++) {
        const struct sched_node *node = forecast->sched->nodes[i];
        if (forecast->suspended ? node != forecast->suspended->node
                                : !is_pooled && !shape_suits(forecast->shape, node))
            continue;
        forecast->n_nodes++;
        if (forecast->n_places == PLACES_MAX)
            continue;
        forecast->n_nodes_seen++;
        int64_t free = MIN(node->free.total.amount[forecast->resource] -
                               node->claimed.amount[forecast->resource],
                           forecast->needed - 1);
        add_places_on(forecast, node, is_pooled ? &pool : &free);
    }
    qsort(forecast->places, forecast->n_places, sizeof(*forecast->places), compare_guesses);
}

/* How much of the resource the user's tasks ask for that wait before `end`. */
static double amount_waiting(const struct queue_user *queue_user, size_t resource,
                             sorted_array_key_t end) {
    double amount = 0;
    int n_left = RANGES_COUNTED;
    SORTED_ARRAY_FOREACH_ALL (const struct lane, lane, &queue_user->lanes)
        TREE_FOREACH (struct range, range, &lane->ranges, link) {
            if (range_place(range) >= end || n_left-- <= 0)
                break;
            amount += (double)range->count * (double)lane->shape->demand.amount[resource];
        }
    return amount;
}

static double amount_suspended(const struct forecast *forecast) {
    double amount = 0;
    LIST_FOREACH (struct sched_run, run, &forecast->queue_user->queue->suspended, queue_link) {
        if (run == forecast->suspended)
            break;
        if (run->queue_user == forecast->queue_user &&
            (run_missing(run).mask & RESOURCE_BIT(forecast->resource)))
            amount += (double)run->shape->demand.amount[forecast->resource];
    }
    return amount;
}

/* While the user gets `own`, teammates and other queues get their shares, as far as they have work.
 * One who has had less lately also gets a task in first. */
static double amount_ahead(const struct forecast *forecast, double own, sorted_array_key_t place) {
    const struct sched *sched = forecast->sched;
    const struct queue_user *self = forecast->queue_user;
    const struct queue *leaf = self->queue;
    const size_t r = forecast->resource;
    const double task = (double)forecast->needed;
    double of_queue = own;
    LIST_FOREACH (struct queue_user, other, &leaf->all_users, queue_link) {
        if (other == self)
            continue;
        const double share =
            own * (double)other->weight_milli / (double)self->weight_milli +
            task * (part_standing(sched, other, r) < part_standing(sched, self, r));
        const double waiting =
            amount_waiting(other, r, queue_user_limit(self) >= 1 ? place : SORTED_ARRAY_LAST_KEY);
        of_queue += queue_user_limit(self) >= 1 ? waiting : MIN(waiting, share);
    }
    double ahead = of_queue;
    for (size_t i = 0; i < sched->n_queues; i++) {
        const struct queue *other = sched->queues[i];
        const double waiting = (double)other->account[r].tally[TALLY_WAITING];
        if (!other->is_leaf || other == leaf || waiting <= 0)
            continue;
        const double share = of_queue * (double)other->account[r].guarantee /
                                 (double)MAX(leaf->account[r].guarantee, 1) +
                             task * turn_comes_before(sched, other, (int)r, leaf, (int)r);
        ahead += MIN(waiting, share);
    }
    return ahead;
}

/* With nothing better to go by, a task is taken to last as long as the first one in its way. */
static void estimate(struct forecast *forecast, const struct range *range,
                     struct sched_outlook *outlook) {
    find_places(forecast);
    if (forecast->n_places == 0)
        return;
    const sorted_array_key_t place = range ? range_place(range) : 0;
    double amount = amount_suspended(forecast);
    if (forecast->why->reason != WAIT_THROTTLE)
        amount += amount_waiting(forecast->queue_user, forecast->resource, place);
    const bool is_next = outlook->is_by_recent_use ? outlook->turn_job == forecast->job->id
                                                   : forecast->why->has_reservation;
    if (range && !is_stopped_by_limit(forecast->why) && !is_next)
        amount = amount_ahead(forecast, amount, place);
    outlook->n_ahead = (uint64_t)MIN(amount / (double)forecast->needed, (double)UINT32_MAX);

    const uint64_t position = outlook->n_ahead * forecast->n_nodes_seen / forecast->n_nodes;
    const struct guess first = forecast->places[position % forecast->n_places];
    const int64_t rounds = (int64_t)(position / forecast->n_places);
    struct guess length = guess_length(forecast->queue_user, forecast->shape->key.time_limit, 0);
    if (length.basis == BASIS_AGE)
        length.time = MAX(length.time, 2 * (forecast->places[0].time - forecast->now));
    const double wait = (double)rounds * (double)length.time;
    outlook->start = usec_add(first.time, (usec_t)MIN(wait, (double)PLENTY));
    outlook->basis = rounds > 0 ? MAX(first.basis, length.basis) : first.basis;
}

/* Whether guaranteed tasks of other queues that have more work leave too little on every node. */
static bool is_kept_out(const struct forecast *forecast, struct demand demand) {
    for (size_t i = 0; i < forecast->sched->n_nodes; i++) {
        const struct sched_node *node = forecast->sched->nodes[i];
        struct resources left = node->capacity;
        if (forecast->suspended ? node != forecast->suspended->node
                                : !shape_suits(forecast->shape, node))
            continue;
        RUNS_FOREACH (run, node)
            if (!run->is_borrowed && run->queue != forecast->queue_user->queue &&
                run->queue->count[COUNT_WAITING] > 0)
                demand_add(&left, run_booking(run), -1);
        if (!demand_exceeds(demand, &left))
            return false;
    }
    return true;
}

static bool accepts_asking(struct sched *sched, const struct lane *lane, void *userdata) {
    const size_t *resource = userdata;
    struct verdict verdict;
    lane_check_caps(sched, lane, &verdict);
    return verdict.wait == WAIT_TURN && (lane->shape->demand.mask & RESOURCE_BIT(*resource));
}

static void name_turn(struct forecast *forecast, struct sched_outlook *outlook) {
    struct sched *sched = forecast->sched;
    const struct queue *leaf = forecast->queue_user->queue;
    const struct lane *lane = turn_next(sched, RESOURCE_BIT(forecast->resource));
    outlook->is_by_recent_use = lane;
    if (!lane)
        lane = next_task_pick(sched, leaf, SHAPE_MARKS, accepts_asking, &forecast->resource);
    if (!lane)
        return;
    outlook->is_by_recent_use |=
        leaf->waiting_users.count > 1 &&
        part_straddled(lane->queue_user, lane->shape->demand) != SCHED_NO_RESOURCE;
    outlook->turn_queue = lane->queue_user->queue->path;
    outlook->turn_user = lane->queue_user->user->name;
    outlook->turn_job = lane_head(lane)->job->id;
}

static const struct range *find_range(const struct sched_job *job, uint32_t task) {
    const struct range *range = range_from(job, task);
    return range && range->first == task ? range : NULL;
}

static const struct sched_run *find_suspended(const struct sched_job *job, uint32_t task) {
    LIST_FOREACH (struct sched_run, run, &job->queue_user->queue->suspended, queue_link)
        if (run->job == job && run->task == task)
            return run;
    return NULL;
}

void sched_outlook(struct sched *sched, const struct sched_job *job, const struct sched_why *why,
                   usec_t now, struct sched_outlook *ret) {
    *ret = (struct sched_outlook){.start = USEC_NEVER};
    if (why->reason == WAIT_NONE || why->reason == WAIT_NO_NODE || why->reason == WAIT_MAINTENANCE)
        return;
    const bool has_plan = why->claim_due != USEC_NEVER && !why->claim_has_no_plan;
    if (has_plan || why->reason == WAIT_TURN) {
        *ret = (struct sched_outlook){.start = has_plan ? MAX(why->claim_due, now) : now,
                                      .turn_queue = job->queue_user->queue->path,
                                      .turn_user = job->queue_user->user->name,
                                      .turn_job = job->id};
        return;
    }
    const struct range *range = why->suspended ? NULL : find_range(job, why->task);
    const struct sched_run *run = why->suspended ? find_suspended(job, why->task) : NULL;
    if (!range && !run)
        return;
    const struct shape *shape = range ? range->lane->shape : run->shape;
    const int resource = why->resource != SCHED_NO_RESOURCE ? why->resource : RESOURCE_CPUS;
    struct forecast forecast = {
        .sched = sched,
        .why = why,
        .job = job,
        .queue_user = job->queue_user,
        .shape = shape,
        .suspended = run,
        .now = now,
        .resource = (size_t)resource,
    };
    forecast.needed = shape->demand.amount[forecast.resource];
    if (forecast.needed == 0)
        return;
    ret->is_kept_out =
        why->claim_due == USEC_NEVER &&
        queue_lacks(job->queue_user->queue, queue_guarantee_for_tasks, shape->demand) &&
        is_kept_out(&forecast, shape->demand);
    if (ret->is_kept_out)
        return;
    if (!is_stopped_by_limit(why))
        name_turn(&forecast, ret);
    estimate(&forecast, range, ret);
}
