/* Which task on a node goes next. */
#include "sched/internal.h"

/* How long before a deadline a victim is killed. A loaded machine takes about half a second to
 * freeze, kill and empty a small cgroup and start the next task, and longer the more memory it
 * frees. A task that keeps forking can take most of a second. */
#define SHORTEST_MARGIN (900 * USEC_PER_MSEC)
#define MARGIN_BASE (600 * USEC_PER_MSEC)
#define MARGIN_PER_GIB (40 * USEC_PER_MSEC)

/* No page-out begins with less time than this before its victim would have to be killed. */
#define SHORTEST_PAGE_OUT USEC_PER_SEC

enum {
    /* Of one user's runs, the newest first. It bounds the cost of a plan with thousands of victims.
     */
    LOSSES_COMPARED = 128
};

usec_t teardown_margin(int64_t memory_bytes) {
    const usec_t margin = MARGIN_BASE + memory_bytes / MIB * MARGIN_PER_GIB / (GIB / MIB);
    return MIN(MAX(margin, SHORTEST_MARGIN), LONGEST_MARGIN);
}

usec_t run_gone_at(const struct sched_run *run) {
    return usec_add(run->stops_at, teardown_margin(run_memory(run)));
}

resource_mask_t queue_excess(const struct queue *queue, resource_mask_t resources,
                             enum tally gone) {
    resource_mask_t over = 0;
    MASK_FOREACH (r, resources) {
        const int64_t *tally = queue->account[r].tally;
        const int64_t going = tally[gone] - (gone == TALLY_LEAVING ? tally[TALLY_SHARED] : 0);
        if (queue_unused_guarantee(queue, r) + going < 0)
            over |= RESOURCE_BIT(r);
    }
    return over;
}

/* Runs that are already planned, stopping or warned are chosen before any other. */
static int precedence(const struct sched_run *run) {
    if (run->plan.is_kept)
        return 3;
    if (run->stops_at != USEC_NEVER)
        return 2;
    return run->is_warned || run->is_observed || run->plan.is_due;
}

static int compare_work(const struct sched_run *a, const struct sched_run *b) {
    return a->started != b->started ? COMPARE(b->started, a->started)
                                    : COMPARE(b->serial, a->serial);
}

static int compare_candidates(const void *a_pointer, const void *b_pointer) {
    const struct sched_run *a = *(struct sched_run *const *)a_pointer;
    const struct sched_run *b = *(struct sched_run *const *)b_pointer;
    if (a->queue_user != b->queue_user)
        return COMPARE(a->queue_user->serial, b->queue_user->serial);
    if (a->plan.is_kept != b->plan.is_kept)
        return b->plan.is_kept - a->plan.is_kept;
    if (a->is_borrowed != b->is_borrowed)
        return b->is_borrowed - a->is_borrowed;
    if (precedence(a) != precedence(b))
        return precedence(b) - precedence(a);
    return a->priority != b->priority ? COMPARE(a->priority, b->priority) : compare_work(a, b);
}

static int compare_stopping(const void *a_pointer, const void *b_pointer) {
    const struct sched_run *a = *(struct sched_run *const *)a_pointer;
    const struct sched_run *b = *(struct sched_run *const *)b_pointer;
    const usec_t a_gone = run_gone_at(a);
    const usec_t b_gone = run_gone_at(b);
    return a_gone != b_gone ? COMPARE(a_gone, b_gone) : COMPARE(a->serial, b->serial);
}

void candidates_gather(struct sched *sched, struct sched_node *node, bool with_guaranteed,
                       struct candidates *ret) {
    *ret = (struct candidates){.users = sched->scratch.users};
    if (node->n_runs == 0)
        return;
    assert(node->n_runs <= sched->scratch.capacity);
    struct sched_run **runs = sched->scratch.runs;
    size_t count = 0;
    ret->stopping = runs + node->n_runs;
    RUNS_FOREACH (run, node) {
        if ((run->is_borrowed || with_guaranteed) && !run->is_killed && !run->plan.is_spare)
            runs[count++] = run;
        if (run->stops_at != USEC_NEVER && !run->is_killed)
            ret->stopping[ret->n_stopping++] = run;
    }
    if (count > 1)
        qsort(runs, count, sizeof(struct sched_run *), compare_candidates);
    if (ret->n_stopping > 1)
        qsort(ret->stopping, ret->n_stopping, sizeof(struct sched_run *), compare_stopping);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || runs[i]->queue_user != runs[i - 1]->queue_user)
            ret->users[ret->n_users++] = (struct user_candidates){.runs = runs + i};
        ret->users[ret->n_users - 1].count++;
    }
}

static bool may_be_frozen(const struct sched *sched, const struct sched_run *run,
                          const struct claim *claim) {
    if (run->is_warned || run->stops_at != USEC_NEVER)
        return false;
    if (!run->is_borrowed)
        return true;
    if (run->job->on_reclaim != ON_RECLAIM_AUTO)
        return run->job->on_reclaim == ON_RECLAIM_SUSPEND;
    const usec_t worked = run_worked(run, MAX(claim->urgency.due, sched->now));
    return run_is_suspended(run) ||
           (!run->job->saves_work && worked >= run->queue->settings.suspend_after);
}

/* A run that an earlier claim would freeze keeps that claim's deadline. */
static bool may_be_paged_out(const struct sched *sched, const struct sched_run *run,
                             const struct lack *lack) {
    const struct claim *claim = run->plan.claim ? run->plan.claim : lack->claim;
    if (run_keeps_work(run))
        return !run->is_unpageable && (run->is_paging || run_memory(run) <= lack->swap_bytes);
    if (claim->is_past_paging)
        return false;
    return run->is_paging || (run_memory(run) <= lack->swap_bytes &&
                              claim->urgency.due - teardown_margin(run_memory(run)) - sched->now >=
                                  SHORTEST_PAGE_OUT);
}

resource_mask_t victim_keeping_yield(const struct sched *sched, const struct sched_run *run,
                                     const struct lack *lack) {
    const resource_mask_t booked = run_booking(run).mask;
    const resource_mask_t wanted = lack->all & booked & ~run->plan.yield;
    if (!lack->claim || (wanted & ~BASIC_RESOURCES) || !may_be_frozen(sched, run, lack->claim))
        return 0;
    if (!(wanted & RESOURCE_BIT(RESOURCE_MEMORY)))
        return RESOURCE_BIT(RESOURCE_CPUS);
    return may_be_paged_out(sched, run, lack) ? booked & BASIC_RESOURCES : 0;
}

/* The CPU time that is lost, for each part of the need that the run covers. A page-out that is
 * under way counts as a gain, so that no other begins beside it. */
static double loss_of(const struct sched *sched, const struct sched_run *run,
                      const struct lack *lack) {
    if (victim_keeping_yield(sched, run, lack))
        return -run->is_paging;
    const int64_t *amount = run->shape->demand.amount;
    double covered = lack->claim ? 0 : 1;
    MASK_FOREACH (r, lack->claim ? lack->resources & run_booking(run).mask : 0) {
        const int64_t need = MAX(lack->unserved->amount[r] - lack->free->amount[r],
                                 lack->subtree->parent ? lack->amount : 1);
        covered = MAX(covered, need > amount[r] ? (double)amount[r] / (double)need : 1);
    }
    const usec_t moment = lack->claim ? MAX(lack->claim->urgency.due, sched->now) : sched->now;
    return (double)run_worked(run, moment) * (double)MAX(amount[RESOURCE_CPUS], 1) / covered;
}

static bool is_for_sharing(const struct lack *lack) {
    return lack->claim && claim_is_sharing(lack->claim);
}

/* Among one user's runs, only the loss decides between these two. */
static bool are_peers(const struct sched_run *a, const struct sched_run *b) {
    return a->is_borrowed == b->is_borrowed && precedence(a) == precedence(b) &&
           a->priority == b->priority;
}

/* The lacking resources that the run may have to give. `excess` is its queue's. */
static resource_mask_t may_take(const struct sched *sched, const struct sched_run *run,
                                const struct lack *lack, resource_mask_t excess) {
    if (is_for_sharing(lack))
        return sharing_may_take(sched, run, lack);
    if (!run->is_borrowed)
        return 0;
    /* A run that is going anyway, for a later claim or to swap, gives whatever this one lacks. */
    return (run->plan.is_kept && !run->plan.is_for_sharing) || run_is_being_paged_out(run)
               ? lack->resources
               : excess;
}

static struct sched_run *next_victim_of(const struct sched *sched, struct user_candidates *user,
                                        const struct lack *lack) {
    /* Skip for good the runs that an earlier claim will kill. */
    while (user->count > 0 && user->runs[0]->plan.is_final) {
        user->runs++;
        user->count--;
    }
    if (user->count == 0)
        return NULL;
    const struct queue *leaf = user->runs[0]->queue;
    const resource_mask_t excess =
        lack->claimant ? queue_excess(leaf, lack->resources, TALLY_LEAVING) : lack->resources;
    if (lack->subtree->parent && !queue_is_within(leaf, lack->subtree))
        return NULL;
    struct sched_run *best = NULL;
    double least_loss = 0;
    int n_left = LOSSES_COMPARED;
    for (size_t i = 0; i < user->count && n_left > 0; i++) {
        struct sched_run *run = user->runs[i];
        if (best && !lack->takes_largest && !are_peers(run, best))
            break;
        const resource_mask_t useful = may_take(sched, run, lack, excess);
        if (!useful && !is_for_sharing(lack) && !run->plan.is_kept &&
            run->queue_user->n_suspended == 0)
            break;
        if (!(run_booking(run).mask & ~run->plan.yield & useful))
            continue;
        const double loss = lack->takes_largest
                                ? -(double)run->shape->demand.amount[first_resource(useful)]
                                : loss_of(sched, run, lack);
        if (!best || loss < least_loss) {
            best = run;
            least_loss = loss;
        }
        n_left--;
    }
    return best;
}

static int victim_rank(const struct sched_run *run, const struct lack *lack) {
    const bool serves_already =
        run_is_being_paged_out(run) && lack->claim && !lack->claim->is_past_paging;
    return 2 * MAX(precedence(run), serves_already) + (run->queue != lack->claimant);
}

/* Finds each user's next victim, and keeps only those of the highest rank. False if there is none.
 */
static bool collect_victims(const struct sched *sched, const struct candidates *candidates,
                            const struct lack *lack) {
    int best = -1;
    for (size_t i = 0; i < candidates->n_users; i++) {
        struct user_candidates *user = &candidates->users[i];
        user->victim = next_victim_of(sched, user, lack);
        if (user->victim && victim_rank(user->victim, lack) > best)
            best = victim_rank(user->victim, lack);
    }
    for (size_t i = 0; i < candidates->n_users; i++)
        if (candidates->users[i].victim && victim_rank(candidates->users[i].victim, lack) < best)
            candidates->users[i].victim = NULL;
    return best >= 0;
}

static int64_t excess_of(const struct queue *queue, int resource) {
    const int64_t excess = -queue_unused_guarantee(queue, (size_t)resource);
    return MAX(excess, 0);
}

/* Each sibling's quota is proportional to its excess, and the one furthest behind its quota loses
 * the next victim. Over a series of victims, this is the method of largest remainders. */
size_t victim_choose_sibling(struct queue *const *siblings, size_t count, int resource,
                             int64_t *amount) {
    int64_t total_excess = 0;
    int64_t total_need = *amount;
    for (size_t i = 0; i < count; i++) {
        total_excess += excess_of(siblings[i], resource);
        total_need += siblings[i]->account[resource].tally[TALLY_LEAVING];
    }
    size_t best = 0;
    bool best_is_over = false;
    int64_t best_behind = INT64_MIN;
    for (size_t i = 0; i < count; i++) {
        const int64_t excess = excess_of(siblings[i], resource);
        const int64_t given = siblings[i]->account[resource].tally[TALLY_LEAVING];
        const int64_t behind =
            (total_excess > 0 ? mul_div(total_need, excess, total_excess) : 0) - given;
        const bool is_over = excess > given;
        if (is_over != best_is_over ? is_over : behind > best_behind) {
            best = i;
            best_is_over = is_over;
            best_behind = behind;
        }
    }
    *amount = MAX(best_behind, 1);
    return best;
}

static const struct queue *choose_leaf(struct sched *sched, const struct candidates *candidates,
                                       const struct lack *lack) {
    const struct queue *queue = lack->subtree;
    int64_t amount = lack->amount;
    while (!queue->is_leaf) {
        struct queue **children = sched->scratch.queues;
        const uint64_t stamp = ++sched->serial;
        size_t count = 0;
        for (size_t i = 0; i < candidates->n_users; i++) {
            const struct sched_run *victim = candidates->users[i].victim;
            struct queue *child = victim ? queue_child_toward(queue, victim->queue) : NULL;
            if (child && child->stamp != stamp) {
                child->stamp = stamp;
                children[count++] = child;
            }
        }
        const int resource = first_resource(lack->resources);
        queue = children[victim_choose_sibling(children, count, resource, &amount)];
    }
    return queue;
}

bool victim_goes_before(const struct sched *sched, const struct sched_run *a,
                        const struct sched_run *b) {
    if (a->priority != b->priority)
        return a->priority < b->priority;
    const double a_share = weighted_share(sched, a->queue_user);
    const double b_share = weighted_share(sched, b->queue_user);
    return a_share != b_share ? a_share > b_share : compare_work(a, b) < 0;
}

static struct sched_run *furthest_above_part(const struct candidates *candidates, size_t resource) {
    struct sched_run *victim = NULL;
    for (size_t i = 0; i < candidates->n_users; i++) {
        struct sched_run *run = candidates->users[i].victim;
        if (run && (!victim || sharing_surplus(run->queue_user, resource) >
                                   sharing_surplus(victim->queue_user, resource)))
            victim = run;
    }
    return victim;
}

struct sched_run *victim_choose(struct sched *sched, struct candidates *candidates,
                                const struct lack *lack) {
    if (!collect_victims(sched, candidates, lack))
        return NULL;
    if (lack->claim && claim_is_among_users(lack->claim))
        return furthest_above_part(candidates, (size_t)first_resource(lack->resources));
    const struct queue *leaf = choose_leaf(sched, candidates, lack);
    struct sched_run *victim = NULL;
    for (size_t i = 0; i < candidates->n_users; i++) {
        struct sched_run *run = candidates->users[i].victim;
        if (run && run->queue == leaf && (!victim || victim_goes_before(sched, run, victim)))
            victim = run;
    }
    return victim;
}
