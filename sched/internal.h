/* Private to sched/: the functions that its files share.
 *
 * A function that takes an action returns an `enum step` or a negative errno. In the tallying
 * functions, `times` is positive to add and negative to subtract. */
#pragma once

#include "sched/types.h"

/* ---- timer.c ---- */

/* USEC_NEVER disarms. */
void timer_move(struct sched *sched, struct timer *timer, usec_t moment);

static inline bool timer_is_set(const struct sched *sched, const struct timer *timer) {
    return tree_contains(&sched->timers, &timer->link);
}

/* ---- recent.c ---- */

/* Finds or makes a record. Only sched_recent_use_visit() and sched_free() free one. */
int record_acquire(struct sched *sched, const char *queue, const char *user, struct record **ret);
void record_free(struct sched *sched, struct record *record);

/* Call this when the use that the record follows has changed. */
static inline void record_touch(struct sched *sched, struct record *record) {
    if (list_is_empty(&record->changed_link))
        list_append(&sched->changed_records, &record->changed_link);
}

/* Call this, and record_touch(), before the run is freed. */
void record_note_end(const struct sched_run *run);
void records_update(struct sched *sched);
/* These averages count up from 0, so they are only for comparing with each other. */
double record_average(const struct sched *sched, const struct record *record, size_t resource);
double queue_recent(const struct sched *sched, const struct queue *queue, size_t resource);
/* Such an average as an amount: the same part of the present capacity as it is of what was offered.
 */
double recent_amount(const struct sched *sched, double average, size_t resource);
int64_t recent_rounded(const struct sched *sched, double average, size_t resource);

/* ---- queue.c ---- */

void queue_init(struct queue *queue);
struct queue *queue_find(const struct sched *sched, const char *path, bool is_leaf);
/* If the policy has no leaf of this path, this adds one that drains. */
int queue_acquire_leaf(struct sched *sched, const char *path, struct queue **ret_leaf);
struct queue *queue_new(struct sched *sched, const char *path, bool is_leaf);
void queue_free(struct sched *sched, struct queue *queue);
bool queue_has_drained(const struct queue *queue);
struct resources queue_total(const struct queue *queue, enum tally tally);

/* Has settle_queues() revisit the leaf, because its use, its limits or its waiting tasks changed.
 */
static inline void queue_touch(struct sched *sched, struct queue *leaf) {
    if (list_is_empty(&leaf->touched_link))
        list_append(&sched->touched_queues, &leaf->touched_link);
}

/* These update the entries of a queue and its ancestors among their siblings. The first updates
 * their order and marks, the second only their marks. The first and third clear `capped_marks`. */
void queue_reorder(const struct sched *sched, struct queue *leaf);
void queue_refresh_marks(struct queue *queue);
void queue_uncap(struct queue *leaf);
bool queue_is_within(const struct queue *queue, const struct queue *ancestor);
/* The child of `ancestor` that is or contains `leaf`, or NULL. */
struct queue *queue_child_toward(const struct queue *ancestor, const struct queue *leaf);
/* The lowest queue whose ceiling the demand would exceed, or NULL. */
const struct queue *queue_capping(const struct queue *leaf, struct demand demand);

/* ---- report.c ---- */

/* All but its recent use. */
void queue_describe(const struct queue *queue, struct sched_queue_report *ret);
/* Adds what still runs on nodes that are being drained. */
void queue_describe_drained(const struct sched *sched, const struct queue *queue,
                            struct sched_queue_report *report);
/* No node is active, and a drain is why. */
bool sched_is_drained(const struct sched *sched);

/* ---- node.c ---- */

struct node_span {
    struct sched_node *const *at;
    size_t count;
};

/* `*only`, or all known nodes if that is NULL. */
struct node_span nodes_allowed(const struct sched *sched, struct sched_node *const *only);
/* Allocates ahead, so that the next node_add_run() cannot fail. */
int node_reserve_run(struct sched_node *node);
void node_add_run(struct sched_node *node, struct sched_run *run);
void node_remove_run(struct sched_node *node, const struct sched_run *run);
void node_discard(struct sched *sched, struct sched_node *node);
/* Moves or closes the claims and the reservation that the node can no longer serve. */
void node_follow_change(struct sched *sched, struct sched_node *node);

/* ---- closing.c ---- */

void closings_note_shape(struct sched *sched, const struct shape *shape);
/* Call this once `closings_due` has come, before any decision. */
void closings_follow_clock(struct sched *sched);
/* Whether the node would no longer take the task by the time that its victims had gone. */
bool claim_would_come_too_late(const struct sched *sched, const struct claim *claim,
                               const struct sched_node *node);
/* If all the nodes that could take the shape close too soon, the last of them. Else NULL. */
const struct sched_node *closing_in_the_way(const struct sched *sched, const struct shape *shape);

/* ---- outside.c ---- */

/* Around any change to the node's devices or to the queues. */
void outside_unbook(struct sched *sched, struct sched_node *node);
void outside_book(struct sched *sched, struct sched_node *node);
/* Adds the node's outside use to the queues' accounts, or subtracts it. */
void outside_account(struct sched *sched, const struct sched_node *node, int times);
/* Gives a new user what they use outside already. */
void outside_find_user(const struct sched *sched, struct queue_user *queue_user);
void outside_clear(struct node_outside *outside);
/* Any resource but CPUs and memory is taken to be the GPUs. */
int64_t outside_amount(const struct outside_holder *holder, int resource);
/* The resources in which outside use leaves too little for the demand, even with no task there. */
resource_mask_t outside_bars(const struct sched_node *node, struct demand demand);
/* The leaf's part of the CPUs that are used outside and belong to no queue. */
int64_t outside_unqueued_part(const struct sched *sched, const struct queue *leaf);
/* Whether the task would borrow CPUs there that are unbooked but not idle. */
bool outside_keeps_cpus(const struct sched *sched, const struct sched_node *node,
                        const struct lane *lane);

/* ---- outside-plan.c ---- */

void outside_plan_forget(struct sched_node *node);
/* Adds to `free` all that the claim still lacks there, or changes nothing and returns false. */
bool outside_plan_serve(const struct sched *sched, struct sched_node *node, struct claim *claim,
                        struct free_resources *free);
/* Turns the plan into orders. Returns when the plan must be made again, or USEC_NEVER. */
usec_t outside_plan_publish(struct sched *sched, struct sched_node *node);
/* Reports the first of `nodes_with_new_orders` as an action. */
int outside_plan_announce(struct sched *sched, struct sched_action *action);

/* ---- reload.c ---- */

/* Bounds are worked out when next needed, so that adding many nodes divides capacity once. */
void bounds_refresh(const struct sched *sched);
/* A limit as an amount, or PLENTY if it is unset. */
int64_t portion_amount(struct portion portion, int64_t whole);

/* ---- queue-user.c ---- */

struct user_limits {
    int64_t weight_milli;
    struct resources cap;
    struct resources allotment;
};

void user_limits_get(const struct sched *sched, const struct queue *leaf, const char *user,
                     const struct resources *capacity, struct user_limits *ret);
struct user *user_find(const struct sched *sched, const char *name);
/* `user` may be NULL. */
struct queue_user *queue_user_find(const struct user *user, const struct queue *leaf);
int queue_user_acquire(struct sched *sched, const char *queue, const char *user,
                       struct queue_user **ret);
void queue_user_release(struct sched *sched, struct queue_user *queue_user);
void queue_user_refresh_limits(const struct sched *sched, struct queue_user *queue_user);
void queue_user_count(struct queue_user *queue_user, enum count count, int64_t change);
/* Adds to the use or the claims of the leaf and its ancestors, and to what the user holds. */
void queue_user_charge(struct sched *sched, struct queue_user *queue_user,
                       const struct shape *shape, enum tally tally, struct demand demand,
                       int times);
/* How much more memory the user's limits and the ceilings allow a task of this shape. */
int64_t queue_user_memory_left(const struct queue_user *queue_user, const struct shape *shape);
/* Has the queues and nodes revisited that a change in this user's holdings may affect. */
void queue_user_note_change(struct sched *sched, const struct queue_user *queue_user,
                            const struct shape *shape, int times);
bool queue_user_is_active(const struct queue_user *queue_user);
/* The fraction of its queue from which other users' tasks go first. */
double queue_user_limit(const struct queue_user *queue_user);
/* The user's largest fraction of any resource of the queue, as it would be with `next` started. */
double queue_user_fraction(const struct sched *sched, const struct queue_user *queue_user,
                           struct demand next);
double weighted_share_compute(const struct sched *sched, const struct queue_user *queue_user);

/* The user's largest share of any resource of the cluster, divided by the user's weight. Planned
 * victims do not count. It is cached, and is only for comparing the users of one queue. */
static inline double weighted_share(const struct sched *sched, struct queue_user *queue_user) {
    if (queue_user->share == SHARE_UNKNOWN)
        queue_user->share = weighted_share_compute(sched, queue_user);
    return queue_user->share;
}

/* ---- shape.c ---- */

int shape_acquire(struct sched *sched, const struct shape_key *key, struct shape **ret_shape);
void shape_release(struct sched *sched, struct shape *shape);
void shape_count_lanes(struct sched *sched, struct shape *shape, int change);
bool shape_suits_but_for_time(const struct shape *shape, const struct sched_node *node);

static inline bool shape_suits(const struct shape *shape, const struct sched_node *node) {
    return shape_ends_before_closing(shape, node) && shape_suits_but_for_time(shape, node);
}

/* A suspended run has started already, so it goes on however soon its node closes. */
static inline bool claim_suits(const struct claim *claim, const struct sched_node *node) {
    return claim->run ? shape_suits_but_for_time(claim->shape, node)
                      : shape_suits(claim->shape, node);
}

void shape_find_suitable_node(const struct sched *sched, struct shape *shape);

/* An active node that could hold it if it were empty, or NULL. */
static inline struct sched_node *shape_suitable_node(const struct sched *sched,
                                                     struct shape *shape) {
    if (shape->suitable_version != sched->nodes_version)
        shape_find_suitable_node(sched, shape);
    return shape->suitable_node;
}

/* The same, beside its outside use. */
static inline struct sched_node *shape_unbarred_node(const struct sched *sched,
                                                     struct shape *shape) {
    return shape_suitable_node(sched, shape) ? shape->unbarred_node : NULL;
}

size_t shape_node_count(const struct sched *sched, const struct shape *shape);
/* Returns the nodes that shape_node_count() counts in turn, resuming after this shape's last call.
 */
struct sched_node *shape_next_node(const struct sched *sched, struct shape *shape);

/* ---- fit.c ---- */

void node_gain(struct sched *sched, struct sched_node *node);
/* Call this when less is free on the node, and node_gain() when more may fit there. */
void node_lose(struct sched *sched, const struct sched_node *node);
void node_notice(struct sched *sched, struct sched_node *node);
/* What keeps a task that is not entitled off this node, or WAIT_TURN. */
enum sched_wait node_obstacle(struct sched *sched, struct sched_node *node,
                              const struct shape *shape, resource_mask_t *ret_resources);
struct sched_node *fit_ordinary(struct sched *sched, struct shape *shape);
/* Like fit_ordinary(), but an entitled task ignores reservations and memory pressure. */
struct sched_node *fit_entitled(struct sched *sched, struct shape *shape);
/* Drops from `open_marks` the classes that fit nowhere. */
void fit_refresh_marks(struct sched *sched);

/* ---- waiting.c ---- */

/* For tasks that ask for what the shape does, but with this much memory. */
int lane_acquire(struct sched *sched, struct queue_user *queue_user, struct shape *shape,
                 int64_t memory_bytes, struct lane **ret_lane);
void lane_release(struct sched *sched, struct lane *lane);
/* Takes over a reference to the lane. The range is not in the lane until range_enter_lane(). */
void range_attach(struct range *range, struct sched_job *job, struct lane *lane, uint32_t first);
/* The job's range that has this task, or else its next. NULL if there is none. */
struct range *range_from(const struct sched_job *job, uint32_t task);
void range_set_count(struct range *range, uint32_t count);
struct range *range_allocate(struct sched_job *job);
void range_free(struct sched *sched, struct range *range);
/* Does nothing if the range is claimed or its job is throttled. */
void range_enter_lane(struct sched *sched, struct range *range);
void range_leave_lane(struct sched *sched, struct range *range);
/* Leaves `count` tasks in the range, and moves the rest to a new one. */
int range_split(struct sched *sched, struct range *range, uint32_t count);
void range_drop_first(struct sched *sched, struct range *range, uint32_t count);
/* Call this when the range's job first starts a task. */
void range_note_start(struct range *range);
/* The next range in the same lane that is of another job, which has not started. */
struct bookmark range_next_unstarted_job(const struct range *range);
/* Sorts the leaf's waiting tasks again, after its `priorities` setting has changed. */
void waiting_resort(struct sched *sched, struct queue *leaf);

/* ---- job.c ---- */

int64_t exclusive_least_memory(int64_t bytes);
void throttle_count(struct sched *sched, struct sched_job *job, int change);
void waiting_note_start(struct sched *sched, struct sched_job *job);

/* ---- lane-check.c ---- */

struct verdict {
    enum sched_wait wait; /* WAIT_TURN if it can start */
    bool is_entitled;
    resource_mask_t resources; /* those in which it exceeds a limit */
    const struct queue *queue; /* the queue whose ceiling stops it, or else its own */
    const struct lane *ahead;  /* the lane whose overtake limit stops it */
    struct sched_node *node;   /* where it can start */
};

/* Checks only the limits on the user, and that some node is big enough without outside use. */
void lane_check_caps(const struct sched *sched, const struct lane *lane, struct verdict *ret);
/* Also checks the limits on the queue: everything but what is free on a node. */
void lane_check_limits(const struct sched *sched, const struct lane *lane, struct verdict *ret);
bool lane_may_limit_overtaking(const struct sched *sched, const struct lane *lane);
void lane_check_start(struct sched *sched, const struct lane *lane, struct verdict *ret);
/* If this is false, only an overtake limit or a change in the queues' bounds can make
 * lane_check_limits() stop the lane. */
bool lane_has_limits(const struct lane *lane);

static inline bool lane_may_borrow(const struct lane *lane) {
    return !lane->shape->key.no_preempt && lane->queue_user->queue->settings.preemptible;
}

static inline bool lane_fits_guarantee(const struct lane *lane) {
    return queue_fits(lane->queue_user->queue, queue_guarantee_for_tasks, lane->shape->demand);
}

/* ---- next-task.c ---- */

/* Whether the lane's user has less than their part of every resource. */
bool next_task_is_below_limit(const struct sched *sched, const struct lane *lane);
typedef bool lane_filter_t(struct sched *sched, const struct lane *lane, void *userdata);
/* The lane whose turn is next, of the leaf's lanes that have one of the marks and pass the filter.
 */
struct lane *next_task_pick(struct sched *sched, const struct queue *leaf, uint64_t marks,
                            lane_filter_t *accepts, void *userdata);

/* Whether a teammate's task that passes the filter has become more due than this one, by recent
 * use. */
bool next_task_passes_from(struct sched *sched, const struct lane *lane, lane_filter_t *accepts);

/* ---- part.c ---- */

enum {
    /* A task this many times smaller than a share misses it by too little to take turns for. */
    FINE_GRAIN = 8
};

/* Sets the leaf's `is_coarse`. */
void part_note_grain(const struct sched *sched, struct queue *leaf);
/* Whether the user would stay within their part in all that the demand asks for. */
bool part_holds(const struct queue_user *queue_user, struct demand demand);
/* A resource in which the user is below their part, and the demand would take them well past it; or
 * SCHED_NO_RESOURCE. */
int part_straddled(const struct queue_user *queue_user, struct demand demand);
/* Sets what the leaf's users divide. */
void part_divide(const struct sched *sched, struct queue *leaf);
/* The user's part of that. */
int64_t part_amount(const struct queue_user *queue_user, size_t resource);
/* The user's recent use, for comparing with a teammate's. */
double part_standing(const struct sched *sched, const struct queue_user *queue_user,
                     size_t resource);

/* ---- turn.c ---- */

/* A resource in which the leaf is below its guarantee, and the demand would take it well past it;
 * or SCHED_NO_RESOURCE. */
int turn_straddled(const struct queue *leaf, struct demand demand);
/* Whether the first leaf has had less of its guarantee lately than the second, even if its own use
 * counts `factor` times. */
bool turn_is_behind(const struct sched *sched, const struct queue *leaf, int resource,
                    const struct queue *other, int other_resource, double factor);
bool turn_comes_before(const struct sched *sched, const struct queue *leaf, int resource,
                       const struct queue *other, int other_resource);
/* Whether the lane's head straddles its queue's guarantee, and passes its limits. */
bool turn_accepts(struct sched *sched, const struct lane *lane, void *userdata);
/* The leaf's next such task, or NULL. */
struct lane *turn_lane(struct sched *sched, const struct queue *leaf);
/* Of those tasks that ask for one of the resources, the one whose turn it is, or NULL. */
const struct lane *turn_next(struct sched *sched, resource_mask_t resources);
/* Whether the node keeps none of the demand for a queue that is further behind. */
bool turn_is_first_on(struct sched *sched, struct sched_node *node, const struct queue *leaf,
                      const struct shape *shape, int resource);
void turn_note_start(const struct sched *sched, const struct sched_run *run);
/* Call this before the run gives its resources back. */
void turn_note_end(const struct sched_run *run);
/* Call this when the leaf has settled. */
void turn_note_change(struct sched *sched, struct queue *leaf);
/* Before the leaf gets the resource on that node, lets each queue that is further behind claim it.
 * One may lack only CPUs or memory that others have borrowed. */
int turn_offer(struct sched *sched, struct sched_node *node, const struct queue *leaf, int resource,
               struct sched_action *action);
int turn_place(struct sched *sched, struct sched_action *action);

/* ---- long-wait.c ---- */

/* Gives or takes away the turn of one of the leaf's tasks, and returns whether it did. It sets
 * `*is_short` if one may get its turn later. */
bool long_wait_review(struct sched *sched, struct queue *leaf, bool *is_short);
/* How long the lane's reservation waits for running tasks before it lets teammates in. */
usec_t long_wait_patience(const struct lane *lane);
/* Whether a teammate's turn keeps a claim for a user's part or turn off the node. */
bool long_wait_holds_back(const struct claim *claim, const struct sched_node *node);

/* ---- review.c ---- */

/* Call this when the leaf has settled. */
void review_note_change(struct sched *sched, struct queue *leaf);
/* Call this after a change that may help those who are short in any leaf. */
void review_note_gain(struct sched *sched);
void review_soon(struct sched *sched, struct queue *leaf);
/* Has the leaf reviewed before the core next rests. */
void review_now(struct sched *sched, struct queue *leaf);
int review_next(struct sched *sched, struct sched_action *action);
/* USEC_NEVER if no leaf is in that state. */
usec_t review_wakeup(const struct sched *sched, enum review_state state);

/* ---- sharing.c ---- */

/* Whether the node takes borrowers, and every claim there that a guarantee backs has a plan. */
bool sharing_may_use(const struct sched_node *node);
/* Whether the demand is for at most one unit of a resource of which the leaf has a share and none.
 */
bool sharing_is_unit(const struct queue *leaf, struct demand demand);

/* A lane's head, or a suspended run. */
struct applicant {
    struct lane *lane;
    struct sched_run *run;
    struct queue_user *queue_user;
    struct shape *shape;
    struct demand demand;
};

static inline struct applicant applicant_of_lane(struct lane *lane) {
    return (struct applicant){lane, NULL, lane->queue_user, lane->shape, lane->shape->demand};
}

static inline struct applicant applicant_of_run(struct sched_run *run) {
    return (struct applicant){NULL, run, run->queue_user, run->shape, run_missing(run)};
}

/* These open a claim if a node has a plan for it. `above` has the resources in which a teammate is
 * above their part. */
int sharing_claim_among_users(struct sched *sched, struct applicant applicant,
                              enum claim_ground ground, resource_mask_t above,
                              struct sched_action *action);
int sharing_claim_among_queues(struct sched *sched, struct applicant applicant,
                               struct sched_action *action);
int sharing_claim_turn_on(struct sched *sched, struct lane *lane, struct sched_node *node,
                          struct sched_action *action);
/* For a sharing claim that has lost its node or its plan. */
void sharing_withdraw(struct sched *sched, struct claim *claim);
/* Withdraws one of the leaf's sharing claims that has lost its ground, and returns whether it did.
 */
bool sharing_withdraw_outdated(struct sched *sched, struct queue *leaf);

/* ---- reserve.c ---- */

/* Outside use may stay for weeks, so no task reserves where it could not fit beside that. */
bool reservation_suits(const struct shape *shape, const struct sched_node *node);
void reservation_open(struct sched *sched, struct lane *lane);
void reservation_close(struct sched *sched, struct queue *leaf);
/* Drops the leaf's reservation and overtake limit if their tasks could no longer use them. */
void reservation_review(struct sched *sched, struct queue *leaf);
/* Drops the lane's reservation and overtake limit, since its head has started, claimed or gone. */
void reservation_forget(struct sched *sched, struct lane *lane);
/* Extends the node's reservation to all that its task now lacks. Call it after each booking on the
 * node, and when a run's end becomes known. */
void reservation_widen(struct sched *sched, struct sched_node *node);
void reservation_note_overtaking(struct sched *sched, struct sched_node *node,
                                 const struct sched_run *run);
/* The resources in which the node's reservation keeps this shape out. */
resource_mask_t reservation_denies(struct sched *sched, struct sched_node *node,
                                   const struct shape *shape);
/* Makes the node's reservation firm if it would then keep this shape out. */
void reservation_contest(struct sched *sched, struct sched_node *node, const struct shape *shape);
/* Reports the first of `new_reservations` as an action. */
int reservation_announce(struct sched *sched, struct sched_action *action);

/* ---- place.c ---- */

/* Starts the lane's head there, or opens a claim for it if `node` is NULL. */
int place_lane(struct sched *sched, const struct lane *lane, struct sched_node *node,
               struct sched_action *action);
/* Whether the lane's head may start, claim or reserve. */
bool place_accepts(struct sched *sched, const struct lane *lane, void *userdata);
int place_reserved(struct sched *sched, struct sched_node *node, struct sched_action *action);
int place_entitled(struct sched *sched, struct sched_action *action);
int place_borrowers(struct sched *sched, struct sched_action *action);

/* ---- run.c ---- */

/* Starts the range's first task, and closes `claim` if there is one. */
int run_begin(struct sched *sched, struct range *range, struct sched_node *node,
              struct claim *claim, struct sched_action *action);
/* Adds the run to its queue's accounts, or subtracts it. It counts only while its node is active.
 */
void run_account(struct sched *sched, struct sched_run *run, int times);
void run_set_borrowed(struct sched *sched, struct sched_run *run, bool borrowed);
/* This and the next forget what the node's plan wanted of the run. */
void run_set_state(struct sched *sched, struct sched_run *run, enum run_state state);
/* Takes over a reference to the shape. */
void run_set_shape(struct sched *sched, struct sched_run *run, struct shape *shape);
void run_set_paging(struct sched_run *run, bool is_paging);
void run_set_yield(struct sched_run *run, resource_mask_t yield);
void run_set_plan(struct sched_run *run, const struct victim_plan *plan);
void run_set_killed(struct sched *sched, struct sched_run *run);
/* Sorts the user's guaranteed runs with the first to be demoted first. Demotions are rare, so the
 * list is not kept sorted. */
void queue_user_sort_guaranteed(const struct sched *sched, struct queue_user *queue_user);
bool run_is_pinned(const struct sched_run *run);
int action_for_run(struct sched_run *run, enum sched_action_kind kind, struct sched_action *action);
int action_for_task(struct sched_job *job, uint32_t task, enum sched_action_kind kind,
                    struct sched_action *action);

/* ---- settle.c ---- */

int settle_queues(struct sched *sched, struct sched_action *action);

/* ---- thaw.c ---- */

/* Thaws one of the leaf's suspended runs, or opens a claim for it. */
int thaw_in_queue(struct sched *sched, struct queue *leaf, struct sched_action *action);
int thaw_borrowers(struct sched *sched, struct sched_action *action);
int thaw_run(struct sched *sched, struct sched_run *run, struct sched_action *action);

/* Whether nothing but resources and ceilings keeps the suspended run from being thawed. */
bool thaw_is_wanted(const struct sched_run *run);
bool thaw_is_entitled(const struct sched_run *run);
bool node_thaws(const struct sched_node *node);
/* Whether only a lack of resources on its node keeps the suspended run from being thawed. */
bool thaw_is_allowed(const struct sched_run *run);
/* The suspended run for which the node keeps what comes free, or NULL. */
const struct sched_run *thaw_next_on(const struct sched_node *node);
/* The resources in which that run keeps this shape out. */
resource_mask_t thaw_denies(const struct sched_node *node, const struct shape *shape);
/* Whether a suspended run of the lane's user, or one whose turn it is, needs the same part of the
 * guarantee. */
bool thaw_goes_before(const struct lane *lane);

/* ---- growth.c ---- */

/* With `vmem-ratio`, a limit on address space that the task did not name follows its memory. */
bool vmem_follows_memory(const struct sched *sched, const struct resources *request);

/* ---- restart.c ---- */

/* Call this when there are suspended runs and nothing else is left to do. */
void restart_review(struct sched *sched);
int restart_on_timer(struct sched *sched, struct sched_action *action);

/* ---- claim.c ---- */

bool claim_before(const struct claim *a, const struct claim *b);
/* Gives a claim that is not open yet its place in that order. */
void claim_set_deadline(struct sched *sched, struct claim *claim, usec_t deadline);
/* Opens a claim for the range's first task. */
int claim_open(struct sched *sched, struct range *range, enum claim_ground ground, usec_t due,
               struct claim **ret_claim);
int claim_open_for_thaw(struct sched *sched, struct sched_run *run, enum claim_ground ground,
                        usec_t due);
int claim_announce_open(const struct claim *claim, struct sched_action *action);
struct claim *claim_find(const struct sched *sched, const struct sched_job *job, uint32_t task);
/* Call this when one of the leaf's tasks ends. See struct inherited_deadline. */
void claim_note_task_end(const struct sched *sched, struct queue *leaf);
/* Gives a claim's inherited deadline to its queue's oldest claim, so that equal tasks still start
 * in order. Returns the claim that is now the more urgent. */
struct claim *claim_swap_with_oldest(struct sched *sched, struct claim *claim);
/* Puts the node's sharing claims after the others, which must not wait for one that may be late. */
void claim_move_sharing_back(struct sched *sched, struct sched_node *node);
/* Withdraws the claim. Its task goes back to its lane. */
void claim_close(struct sched *sched, struct claim *claim);
/* Closes the claim because its task is about to start, or to thaw, on `node`. */
void claim_meet(struct sched *sched, struct claim *claim, const struct sched_node *node);
/* With a NULL node, claim_node_choose() looks for another. */
void claim_move(struct sched *sched, struct claim *claim, struct sched_node *node);
/* The lowest queue whose use and claims exceed its ceiling in a resource of this claim, or NULL. */
const struct queue *claim_exceeded_ceiling(const struct claim *claim);
/* Puts a claim that is not open among the node's for one draft, or takes it out again. */
void claim_count_on_trial(struct claim *claim, struct sched_node *node, int times);
void claim_set_blocked(struct sched *sched, struct claim *claim, bool blocked);
void claim_set_promised(struct claim *claim, bool promised);
void claim_forget_job(struct sched *sched, const struct sched_job *job);
int claim_announce_closed(struct sched *sched, struct sched_action *action);

/* ---- grant.c ---- */

int grant_on_changed_nodes(struct sched *sched, struct sched_action *action);
int grant_elsewhere(struct sched *sched, struct sched_action *action);
int grant_reservations(struct sched *sched, struct sched_action *action);

/* ---- claim-node.c ---- */

int claim_node_choose(struct sched *sched);
/* Searches again for the claims that have no plan and are about to be due. */
int claim_node_retry_urgent(struct sched *sched);
void claim_node_note_hopeless(struct sched *sched, const struct claim *claim);
/* Moves the claim to a node whose victims leave enough over for it, if there is one. */
bool claim_node_move_to_surplus(struct sched *sched, struct claim *claim);
usec_t claim_node_wakeup(const struct sched *sched);

/* ---- victim.c ---- */

/* What a victim must give: one of `resources`, and inside `subtree`. */
struct lack {
    resource_mask_t resources;
    int64_t amount; /* of the first of them, for all the claims that are still to be served */
    const struct queue *subtree;
    const struct queue *claimant; /* NULL under memory pressure, when any borrower will do */
    const struct claim *claim;    /* NULL under memory pressure, when a victim is always killed */
    resource_mask_t all;          /* all that the claim lacks, here or under any ceiling */
    const struct resources *unserved; /* what those claims ask for... */
    const struct resources *free;     /* ...and what the plan has for them */
    int64_t swap_bytes;               /* that the plan has left */
    bool takes_largest;               /* of each user's runs, in place of the usual order */
};

struct candidates {
    struct sched_run **stopping; /* sorted by when they will be gone */
    size_t n_stopping;
    struct user_candidates *users;
    size_t n_users;
};

#define LONGEST_MARGIN (30 * USEC_PER_SEC)
usec_t teardown_margin(int64_t memory_bytes);
usec_t run_gone_at(const struct sched_run *run);
/* The result points into `sched->scratch`, and is valid until that is next used. */
void candidates_gather(struct sched *sched, struct sched_node *node, bool with_guaranteed,
                       struct candidates *ret);
struct sched_run *victim_choose(struct sched *sched, struct candidates *candidates,
                                const struct lack *lack);
/* What the run would give for this lack if it is only frozen or paged out; 0 if it must be killed.
 */
resource_mask_t victim_keeping_yield(const struct sched *sched, const struct sched_run *run,
                                     const struct lack *lack);
/* Both runs must belong to the same queue. */
bool victim_goes_before(const struct sched *sched, const struct sched_run *a,
                        const struct sched_run *b);
/* The position of the sibling that loses the next victim. `amount` becomes that sibling's part of
 * the lack. */
size_t victim_choose_sibling(struct queue *const *siblings, size_t count, int resource,
                             int64_t *amount);
/* Those of `resources` in which the queue is over its guarantee once `gone` has gone. What is yet
 * to go for sharing claims counts as staying, since a guarantee has the better right to it. */
resource_mask_t queue_excess(const struct queue *queue, resource_mask_t resources, enum tally gone);

/* ---- sharing-victim.c ---- */

/* The lacking resources that the sharing claim may take from the run. */
resource_mask_t sharing_may_take(const struct sched *sched, const struct sched_run *run,
                                 const struct lack *lack);
/* What the user keeps of the resource once the planned victims have gone, over their part. */
double sharing_surplus(const struct queue_user *queue_user, size_t resource);

/* Such a run is only ever frozen or paged out. */
static inline bool run_keeps_work(const struct sched_run *run) {
    return !run->is_borrowed && !run->queue->settings.kill_to_share;
}

/* ---- plan.c ---- */

void plan_make(struct sched *sched, struct sched_node *node);
/* Makes the plan, and says whether it could also serve a sharing claim that is not open yet. */
bool plan_try(struct sched *sched, struct sched_node *node, struct claim *claim);
void plan_forget(struct sched_node *node);
/* Call this when fewer victims may be enough. The plan is made again before it next warns or kills.
 */
void plan_recheck(struct sched *sched, struct sched_node *node);
/* Call this when other victims may be needed. The plan is made again in time to warn them. */
void plan_invalidate(struct sched *sched, struct sched_node *node);
bool plan_is_cheap(const struct sched_node *node);

/* ---- reclaim.c ---- */

void victim_arm(struct sched *sched, struct sched_run *run);
/* Handles the first timer, which must be due. */
int timers_fire(struct sched *sched, struct sched_action *action);

/* ---- window.c ---- */

void window_touch(struct sched *sched, struct queue_user *queue_user);
/* Call this when the range has entered or left its lane, or has lost its claim. */
void window_note_range(struct sched *sched, const struct range *range);
/* Takes the job out of the window without a SCHED_UNLOAD action. */
void window_drop(struct sched *sched, struct sched_job *job);
/* Call this before the job moves to another queue. */
void window_move(struct sched *sched, struct sched_job *job, struct queue_user *queue_user);
/* Adds a job with a claim to the window. If allocation fails, the job is loaded when it starts. */
void window_admit(struct sched *sched, struct sched_job *job);
int window_follow(struct sched *sched, struct sched_action *action);

/* ---- health.c ---- */

struct operation {
    enum sched_operation kind;
    const struct sched_job *job;
    uint32_t task;
    struct queue *queue;
    const struct sched_node *node;
    struct demand demand;
};

void operations_note(struct sched *sched, const struct operation *operation);
void operations_note_run(struct sched *sched, enum sched_operation kind,
                         const struct sched_run *run);
/* Gives the present time to the operations that the caller reported between two actions. */
void operations_date(struct sched *sched);
void operations_end_run(struct sched *sched);
/* Frees a queue's path or a node's name, once the report no longer has it. */
void operations_release_name(struct sched *sched, char *name);

/* ---- admit.c ---- */

int64_t round_to_quantum(const struct policy *policy, int64_t memory_bytes);
