/* Private to sched/: the core's data.
 *
 * Waiting tasks are ranges of a job. A lane holds the ranges of one user in one queue that ask for
 * the same (a shape). They differ only in order, so only a lane's head is ever checked:
 *
 *     queue      -> child queues, by use over guarantee
 *     leaf       -> its users, by their first task
 *     queue_user -> lanes, by their first task
 *     lane       -> ranges, by priority and submission
 *
 * Each shape has a mark, one bit that its entries in these sorted arrays carry, so a search goes
 * straight to the lanes that may fit. Events only note what changed; sched_next_action() decides.
 */
#pragma once

#include "base/hash.h"
#include "base/list.h"
#include "base/sorted-array.h"
#include "base/tree.h"
#include "sched/free-resources.h"
#include "sched/outside.h"
#include "sched/recent.h"
#include "sched/report.h"

#include <assert.h>

enum {
    SHAPE_CLASSES = 61
};

#define SHAPE_MARKS ((UINT64_C(1) << SHAPE_CLASSES) - 1)
/* The remaining marks are for queues. Each says that a leaf at or below the queue... */
#define MARK_BORROWS (UINT64_C(1) << 61)    /* has borrowed tasks */
#define MARK_UNRESERVED (UINT64_C(1) << 62) /* may have a next task with no reservation */
#define MARK_ENTITLED (UINT64_C(1) << 63)   /* may have an entitled task */

/* What one step of sched_next_action() did, if it did not fail. */
enum step {
    STEP_IDLE,
    STEP_ACTED,  /* filled in an action */
    STEP_CHANGED /* changed something that earlier steps must see */
};

/* At the same moment, timers go off in this order. */
enum timer_kind {
    TIMER_PLAN,
    TIMER_VICTIM,
    TIMER_PRESSURE,
    TIMER_MISS,
    TIMER_RESTART,
};

struct timer {
    struct tree_link link;
    usec_t moment;
    uint64_t serial;
    enum timer_kind kind;
};

/* A position in the log of nodes that gained free resources. No earlier node fits the shape. */
struct cursor {
    uint64_t epoch;
    size_t position;
};

/* An entry in that log. */
struct gain {
    uint64_t epoch;
    struct sched_node *node; /* NULL once it has a later entry */
    /* Upper bounds on what is free and unclaimed there, so that a search can skip full nodes. */
    int64_t cpus_milli;
    int64_t memory_bytes;
};

struct shape_key {
    struct resources request;
    struct sched_node *node; /* NULL for any */
    usec_t time_limit;
    uint32_t no_preempt; /* 32 bits, because keys are compared as bytes and must have no padding */
    uint16_t exclusive;
    uint16_t has_default_time; /* only where that shortens its expected time */
};

/* A request, shared by all tasks that ask for the same. */
struct shape {
    struct demand demand;
    uint64_t mark;
    struct cursor ordinary;
    struct cursor entitled;
    struct list class_link; /* while it has lanes */
    struct shape_key key;
    struct hash_link link;
    size_t n_references;
    size_t n_lanes;
    struct sched_node *suitable_node; /* an active node that is big enough */
    struct sched_node *unbarred_node; /* one that is big enough beside its outside use */
    uint64_t suitable_version;
    size_t next_node;    /* where the next search of the nodes begins */
    usec_t search_after; /* after a failed search of all nodes for victims, when to try again */
    struct tree claims;
    struct list claimed_link;
};

/* The shapes that share a mark. Where `least` does not fit, none of them does. */
struct shape_class {
    struct list waiting;
    size_t n_shapes;
    struct demand least;
    struct resources least_amounts;
    struct cursor cursor;
};

/* The amounts of one resource in the classes' least demands, from the largest down. */
struct thresholds {
    uint64_t marks; /* of the classes that ask for any */
    size_t n_steps;
    struct threshold {
        int64_t amount;
        uint64_t marks; /* of the classes that ask for at least this much */
    } steps[SHAPE_CLASSES];
};

enum tally {
    TALLY_USED,       /* on active nodes, leftover memory and outside use included */
    TALLY_CLAIMED,    /* by open claims that the guarantee backs */
    TALLY_SHARING,    /* by sharing claims */
    TALLY_GUARANTEED, /* the part of `used` that guaranteed tasks hold */
    TALLY_WAITING,    /* claims included */
    TALLY_LEAVING,    /* the part of `used` that plans count on */
    TALLY_DYING,      /* the part of `leaving` that has been killed */
    TALLY_SHARED,     /* the part of `leaving` that is yet to go for sharing claims */
    TALLY_PROMISED,   /* by the claims of any kind that have a plan */
    TALLY_OUTSIDE,    /* the part of `used` that is outside capsched */
    TALLY_MEASURED,   /* that use as it was measured */
    TALLY_COUNT,
};

/* A queue's figures for one resource. */
struct account {
    int64_t guarantee; /* a copy from its bounds */
    int64_t tally[TALLY_COUNT];
};

enum count {
    COUNT_JOBS,
    COUNT_INITIALIZED,
    COUNT_RUNNING,
    COUNT_WAITING,
    COUNT_CLAIMS,
    COUNT_LEFTOVER_BYTES,
    COUNT_COUNT,
};

/* Resources kept on a node for the head of a lane. It becomes firm once it has turned a task away,
 * and only then goes before other tasks. Until then the ordinary order decides. */
struct reservation {
    struct lane *lane;       /* NULL if the queue has none */
    struct sched_node *node; /* NULL while every suitable node has another reservation */
    resource_mask_t resources;
    bool firm;
    usec_t since;        /* when it got its node */
    usec_t last_had_way; /* when guaranteed tasks were last seen to leave enough for it there */
    bool has_turn;       /* teammates' new tasks wait for it, even those within their parts */
    /* While runs from before `stalled_by` keep its task out, teammates still get their parts. The
     * later runs are waited for until `patient_until`, and then count too. */
    usec_t stalled_by;
    usec_t patient_until;
    bool is_stalled;
    struct list link; /* among those that wait for a node, or for their announcement */
};

/* Protects a queue's first task that fits the whole guarantee. If it is still being overtaken at
 * `from`, the queue's other tasks may no longer take the resources that it needs. */
struct overtake_limit {
    struct lane *lane;
    usec_t from;
};

/* A claim that opens as one of its queue's tasks ends inherits the queue's earliest deadline.
 * Otherwise a queue of short tasks would meet its oldest claims from its own freed resources and
 * keep opening claims with later deadlines, and would never get back what it has lent. */
struct inherited_deadline {
    uint64_t round; /* the round in which one of its tasks last ended */
    usec_t due;
};

/* Recent use by a leaf or by one of its users, or what the nodes have offered. It outlives their
 * jobs. */
struct record {
    struct list changed_link;
    const struct queue_user *queue_user; /* whose it is, for as long as that exists... */
    const struct queue *leaf;            /* ...or this */
    usec_t moment;                       /* of the averages; USEC_NEVER before the first */
    resource_mask_t resources;           /* all that it has ever counted */
    uint32_t n_ended;                    /* runs, since that moment */
    double ended_starts;                 /* the sum of when those began */
    usec_t typical_run;
    struct recent {
        double average;
        double present; /* the use since that moment */
    } of[RESOURCE_MAX];
    struct hash_link link;
    struct list all_link;
    const char *user; /* empty for a leaf */
    char queue[];     /* empty for the nodes */
};

/* Which of the core's lists a leaf waits in for a review of its users' parts and its turn. */
enum review_state {
    REVIEW_NONE,
    REVIEW_LATER, /* someone there is short, and only time may help */
    REVIEW_SOON,
    REVIEW_NOW,
};

/* Recent use alone would shut a queue out for days after it has had an idle machine to itself, and
 * would forget most of a week-long task. So a leaf's last large task also bounds its next turn. */
struct pace {
    usec_t contending_since; /* or since its last turn; USEC_NEVER while it takes no turns */
    usec_t period;           /* in which it should start one such task; 0 if that is not known */
    usec_t rests_until;
    usec_t ended_start;   /* of one that has ended since the leaf last settled */
    double ended_stretch; /* how many times its guarantee the leaf had with that; 0 for none */
};

struct queue {
    struct queue *parent;
    struct sorted_array waiting_users; /* those with lanes */
    double ratio;
    size_t position;
    uint64_t marks;        /* as in its parent's `children`, if `is_listed` */
    uint64_t own_marks;    /* MARK_ENTITLED and MARK_UNRESERVED */
    uint64_t capped_marks; /* shapes that limits keep out until this queue changes */
    bool is_listed;
    bool is_leaf;
    bool has_ceiling;      /* a ceiling lower than its parent's */
    bool is_under_ceiling; /* its own or an ancestor's */
    bool is_coarse;        /* a waiting task may be large for its user's part */
    bool ratio_is_stale;
    bool limits_may_stop;   /* the task with its reservation or overtake limit */
    bool may_have_kept_out; /* lanes */
    bool may_promote;
    bool may_be_overcommitted;
    struct list touched_link;
    struct list unsampled_link; /* a leaf's, once its sums have changed; the root has the list */
    struct list window_link;
    struct list borrowers; /* users with borrowed runs */
    struct list suspended; /* runs */
    struct tree claims;
    struct reservation reservation;
    struct overtake_limit overtake_limit;
    int64_t count[COUNT_COUNT];
    int64_t active_weight_milli; /* of the users with running or waiting tasks */
    char *path;
    struct list window; /* users with initialized jobs */
    size_t n_users;
    struct record *record; /* NULL for a parent; the root has the nodes' */
    struct list review_link;
    struct list turn_link; /* while it may have a task that straddles its guarantee */
    enum review_state review_state;
    uint32_t n_sharing_claims;
    usec_t unreviewed_since;
    uint64_t n_events_at_review;
    uint64_t turn_serial;     /* orders its users' arrivals and its runs' turns */
    struct resources largest; /* none of its waiting tasks asks for more */
    struct account account[RESOURCE_MAX];

    struct pace pace;
    struct resources divided; /* among its users, as of the latest review */
    usec_t sharing_after;     /* no sharing claim opens before this */

    struct queue_bounds bounds;
    struct sorted_array children;
    struct list all_users;
    struct list claims_by_age;
    struct inherited_deadline inherited_deadline;
    size_t n_leftovers;

    uint64_t stamp;          /* for walks that must meet a queue once */
    struct resources passed; /* claims that the walk with that stamp has passed */

    struct hash_link path_link;
    const struct queue_policy *policy; /* NULL for the root and for one that drains */
    struct queue_policy settings;      /* a copy without the pointers, which outlives a removal */
};

struct user {
    struct hash_link link;
    struct list in_queues;
    struct resources pinned; /* held or claimed with --no-preempt */
    struct resources allotment;
    bool has_allotment;
    char name[];
};

#define SHARE_UNKNOWN (-1.0)

/* One user in one leaf queue. */
struct queue_user {
    struct queue *queue;
    struct sorted_array lanes;
    int64_t weight_milli;
    double share; /* see weighted_share() */
    uint32_t n_suspended;
    uint32_t n_leaving; /* runs that count in `leaving` */
    bool has_cap;
    bool has_outside;
    bool window_is_stale;
    bool guaranteed_are_sorted;
    struct sorted_array borrowed; /* runs on active nodes, in the order of promotion */
    struct list borrower_link;
    int32_t top_priority; /* no borrowed run has a higher one */
    uint32_t n_references;
    uint64_t stamp;
    struct list guaranteed; /* the other runs on active nodes; see queue_user_sort_guaranteed() */
    int64_t count[COUNT_COUNT];
    struct list window_link;
    struct list window; /* slots */
    struct record *record;
    uint64_t active_serial; /* drawn when it last came to have a task */
    struct resources held;  /* used or claimed */

    struct resources leaving;
    struct resources claimed;
    struct resources outside;                     /* what counts of the user's outside use */
    struct inherited_deadline inherited_deadline; /* from a claim for its part that was met */
    uint32_t n_sharing_claims;
    struct user *user;
    size_t n_lanes;
    uint64_t serial;
    sorted_array_key_t window_end; /* no range with a later key would enter the window */
    struct list queue_link;
    struct list user_link;
    struct resources cap;
};

/* A range, with a copy of what is needed to order it among those of other jobs. */
struct bookmark {
    struct range *range; /* NULL past the last */
    job_id_t job;
    int32_t rank;
};

struct lane {
    sorted_array_key_t head; /* range_place() of its first range */
    struct queue_user *queue_user;
    struct shape *shape;
    struct tree ranges; /* marked if their job has not started */
    uint32_t n_references;
    /* When its first task first had a node reserved, or its user nothing else. Or USEC_NEVER. */
    usec_t waiting_since;
    usec_t patience; /* of its reservations, once one has stalled; else 0 */
    bool is_listed;
    bool is_kept_out;          /* by guaranteed tasks, for so long that it does not reserve */
    struct bookmark unstarted; /* the first marked range */
    struct bookmark window_cursor;
    struct hash_link key_link;
};

/* Consecutive waiting tasks of one job. It is out of its lane's tree while it is claimed, or while
 * its job is throttled. */
struct range {
    struct tree_link link;
    struct sched_job *job;
    struct lane *lane;
    struct tree_link job_link;
    uint32_t first;
    uint32_t count; /* 0 for a job's own range while it is not in use */
    int32_t rank;   /* the priority, where the queue has priorities */
    bool is_claimed;
    bool has_own_memory;
};

/* Kept small: there may be millions. */
struct sched_job {
    struct range own_range; /* most jobs need no other */
    struct queue_user *queue_user;
    struct shape *shape;
    struct tree ranges; /* by their first tasks */
    void *userdata;
    job_id_t id;
    int32_t priority;
    uint32_t at_once;
    uint32_t n_active; /* runs and claimed tasks */
    uint8_t on_reclaim;
    bool has_started : 1;
    bool has_closed_claims : 1; /* some may still await SCHED_UNCLAIM */
    bool is_throttled : 1;
    bool has_slot : 1;
    bool saves_work : 1;
    bool no_requeue : 1;
    bool has_lost_work_to_turn : 1;
    struct list link;
};

/* A claim's place in the order of claims. */
struct urgency {
    usec_t due;        /* its deadline, or an earlier one that it inherited */
    usec_t late_after; /* later than `due` where that leaves no time for a kill */
    uint64_t serial;
};

/* The right of one task to start by a deadline, or of a suspended run to get its CPUs back. */
struct claim {
    enum claim_ground ground;
    struct tree_link node_link;
    struct tree_link queue_link;
    struct tree_link shape_link;
    struct list link; /* among those in need of a node, or of SCHED_UNCLAIM */
    struct hash_link task_link;
    struct timer miss;
    struct sched_job *job;
    uint32_t task;
    struct range *range;
    struct sched_run *run;
    struct queue_user *queue_user;
    struct shape *shape;
    struct demand demand;
    struct sched_node *node;
    usec_t opened;
    usec_t deadline; /* what its task was promised */
    struct urgency urgency;
    struct list age_link;
    usec_t outside_ends;       /* when outside use is ended for it; 0 until that has been ordered */
    usec_t unblocked;          /* when outside use last stopped blocking it, or 0 */
    resource_mask_t contested; /* of a claim among users: what teammates had too much of */
    size_t n_victims;          /* yet to be killed */
    bool is_promised;
    bool is_hopeless;       /* no set of victims would help */
    bool is_blocked;        /* hopeless because of outside use, so it holds nothing on its node */
    bool lacks_outside_use; /* the latest draft failed it in a resource that is used outside */
    bool needs_outside_use; /* a plan has counted on ending some */
    bool is_past_paging;    /* a page-out for it did not finish in time */
    bool was_covered;       /* a sharing claim that had to wait although the guarantee had room */
    bool is_missed;
    bool is_served_late; /* a victim was killed late, through the caller's delay */
    bool is_settled; /* a victim has gone for it, or it has moved to spare one, so it stays put */
};

/* What the first draft of a plan took from a run that the second is to take too. */
struct drafted {
    const struct claim *claim;
    resource_mask_t yield;
    bool freeze;
};

/* What a node's plan wants of a run. */
struct victim_plan {
    resource_mask_t yield;  /* what the plan counts on getting from it */
    resource_mask_t wanted; /* what the claim lacked */
    resource_mask_t excess; /* the lacking resources in which its queue was over its guarantee */
    struct claim *claim;    /* may dangle once the plan is stale */
    bool freeze;
    bool page_out;          /* as well; it is killed after all if that is not done by `kill_at` */
    bool is_for_sharing;    /* its claim is a sharing claim */
    bool is_final;          /* it is to be killed, so it has nothing more to give */
    bool is_essential;      /* needed for a ceiling or a device, or half paged out */
    bool is_due;            /* chosen by an earlier plan, whose other victims have begun to go */
    bool is_kept;           /* chosen by a first draft of the plan */
    bool is_spare;          /* also chosen by that draft, but other victims make up for it */
    struct drafted drafted; /* only while `is_kept` */
};

enum run_state {
    RUN_RUNNING,
    RUN_SUSPENDED,
    RUN_PAGED_OUT,
};

struct sched_run {
    struct queue_user *queue_user;
    struct queue *queue; /* the same as queue_user->queue */
    struct sched_node *node;
    struct sched_job *job;
    struct shape *shape;
    bool is_borrowed;
    bool is_paging; /* its memory is booked in swap */
    enum run_state state;
    bool is_warned;
    bool is_observed;
    bool is_killed;
    bool is_stuck;
    usec_t stops_at; /* when the caller kills it, or USEC_NEVER */
    usec_t started;
    usec_t time_limit; /* its shape's, until it is raised */
    uint64_t serial;
    int32_t priority;
    uint32_t task;
    void *userdata;
    struct device_grant *devices; /* or NULL */
    struct claim *thaw_claim;
    struct list link; /* among its user's guaranteed runs */
    struct victim_plan plan;
    struct timer timer;

    usec_t suspended_at;
    usec_t suspended_for; /* before that */
    usec_t page_out_at;
    usec_t kill_at;
    usec_t pardon_at;           /* the kill that its warning named; 0 if that is not known */
    struct list suspended_link; /* on its node */
    struct list queue_link;     /* among its queue's suspended runs */
    usec_t turn_began;          /* when it started or was last thawed */
    uint64_t turn_serial;       /* drawn then */
    uint64_t bound_to;  /* the serial of a sharing claim whose other victims have begun to go */
    bool has_turn;      /* suspended for so long that teammates' tasks now wait for it */
    bool is_unpageable; /* a page-out for a teammate did not finish */
};

struct leftover {
    struct list link;
    struct queue *queue;
    int64_t bytes;
};

/* One queue's outside use on one node. */
struct outside_charge {
    struct queue *leaf; /* NULL for what belongs to no queue */
    struct resources measured;
    struct resources booked;
    device_mask_t gpus;
};

/* What a node's plan wants of a holder. */
struct holder_plan {
    struct outside_charge *charge;
    struct holder_yield {
        int64_t memory_bytes;
        device_mask_t gpus;
    } yield, tried, ordered;   /* the last is the part of `yield` that it is told of now */
    const struct claim *claim; /* the first that it serves; may dangle once the plan is stale */
};

struct node_outside {
    resource_mask_t booked_mask;
    struct resources booked;
    struct outside_use use; /* owned */
    struct outside_charge *charges;
    size_t n_charges;
    struct holder_plan *plans; /* one for each holder */
    struct outside_order *orders;
    size_t n_orders;
};

struct sched_node {
    enum node_state state;
    bool is_away;
    bool bars_borrowers; /* short of memory now, or recently */
    bool is_short;
    bool plan_is_stale;
    bool has_plan;
    bool has_hopeless_claims;
    bool knows_reserved_start;
    usec_t closes_at; /* this and the next may be USEC_NEVER; see closing.c */
    usec_t time_left;
    uint32_t n_claims;
    uint32_t n_sharing_claims; /* among those */
    struct reservation *reservation;
    char *name;
    size_t gain_position;
    uint32_t n_killed; /* stuck ones included */
    uint32_t n_stuck;
    struct sched_run **runs; /* in the order of their start, and NULL-terminated */
    uint32_t n_runs;
    size_t runs_capacity;
    struct list suspended;
    struct free_resources free;
    struct list leftovers;
    struct list thaw_link;
    struct list changed_link;
    struct list reserved_link;
    struct resources claimed;
    struct resources borrowed;
    struct resources capacity; /* vmem is PLENTY where it is not booked */

    uint64_t stamp;
    struct tree claims;
    uint32_t n_claims_for[RESOURCE_MAX];
    struct list capped_link;
    struct list surplus_link;
    uint64_t n_events_at_plan;
    uint64_t round_at_plan;
    uint64_t kept_for; /* the serial of the suspended run that it last kept resources for, or 0 */
    usec_t last_reclaim;
    struct timer plan_timer;
    struct resources surplus; /* what its plan frees beyond its claims */
    int64_t swap_bytes;
    int64_t booked_swap_bytes;
    struct timer pressure_timer;
    usec_t reserved_start; /* when time limits let the reserving task start, if known */
    size_t n_shapes;       /* those that are tied to this node */
    struct hash_link name_link;
    struct node_outside outside;
    uint64_t orders_digest; /* of the outside orders; 0 for none */
    struct list orders_link;
};

/* An initialized job. */
struct slot {
    struct list user_link;
    struct list change_link;
    struct hash_link job_link;
    struct sched_job *job;
    uint64_t stamp;
    bool is_wanted;
    bool is_announced;
};

/* One user's possible victims on the node that is being planned. */
struct user_candidates {
    struct sched_run **runs;
    size_t count;
    struct sched_run *victim;
};

struct pick {
    struct sched_run *run;
    struct victim_plan before;
    struct victim_plan after;
};

/* Grown when a run is made, so that planning cannot fail. */
struct scratch {
    struct sched_run **runs;
    struct user_candidates *users;
    struct queue **queues;
    struct pick *picks;
    size_t capacity;
    struct device_loads loads;
};

/* The next search for nodes for hopeless claims. */
struct retry {
    usec_t moment;
    uint64_t n_events; /* its value at the last search */
};

struct health {
    struct sched_health report;
    uint64_t count[OPERATION_COUNT]; /* in the present run */
    struct resources resources[OPERATION_COUNT];
    char *gone_names[2 * OPERATION_COUNT]; /* of freed queues and nodes that the report names */
    unsigned operations;                   /* a bit for each in the present run */
    unsigned last_operations;              /* the same for the run before */
    unsigned undated;                      /* a bit for each that came between two calls */
};

struct sched {
    const struct policy *policy;
    usec_t now;
    usec_t late_until; /* when the caller last came too late for a timer */
    uint64_t round;    /* rises each time that there is nothing left to do */
    uint64_t serial;

    struct queue root;
    struct queue **queues; /* as in the policy, then those that drain */
    size_t n_queues;
    size_t queues_capacity;
    struct hash_table queues_by_path;
    struct queue_bounds *bounds;       /* for the active nodes */
    struct queue_bounds *known_bounds; /* for all nodes */
    struct resources capacity;
    struct resources known_capacity;
    resource_mask_t resources_in_use;
    bool shares_vmem;
    bool bounds_are_stale;
    uint64_t bounds_version;
    usec_t longest_grace;

    struct sched_node **nodes;
    size_t n_nodes;
    size_t nodes_capacity;
    size_t n_active_nodes;
    size_t n_nodes_with_outside;
    int64_t unqueued_cpus_milli; /* outside use that belongs to no queue, on active nodes */
    uint64_t nodes_version;
    bool has_closings;
    usec_t closings_due; /* when a shape may next stop fitting into a node's time left */
    const struct sched_node *leanest_node; /* with the least memory for each CPU */
    struct hash_table nodes_by_name;
    struct gain *gains;
    size_t n_gains;
    size_t gains_capacity;
    uint64_t epoch;

    struct hash_table shapes;
    struct shape_class classes[SHAPE_CLASSES];
    struct thresholds thresholds[RESOURCE_MAX];
    resource_mask_t asked_resources; /* those that have thresholds */
    size_t next_class;
    uint64_t live_marks;    /* classes that have shapes */
    uint64_t waiting_marks; /* classes that have lanes */
    uint64_t open_marks;    /* classes that may fit some node */
    uint64_t plain_marks;   /* classes of one shape that wants only CPUs and memory, anywhere */
    uint64_t latest_marks;  /* no other class fits the node that gained resources last... */
    uint64_t earlier_marks; /* ...and none but these fits any other node */
    struct list jobs;
    struct hash_table users;
    struct hash_table lanes;
    struct hash_table claims;
    struct hash_table slots;
    struct hash_table records;
    struct list all_records;
    struct tree timers;

    /* What is left to do. */
    struct list touched_queues;
    struct list changed_nodes;
    struct list capped_nodes; /* a claim there waits for a ceiling */
    struct list thaw_nodes;
    struct list reserved_nodes; /* a firm reservation there may fit now */
    struct list surplus_nodes;  /* with victims, the latest plan first */
    struct list nodes_with_new_orders;
    struct list claimed_shapes;
    struct list new_claims;
    struct list hopeless_claims;
    struct list closed_claims;
    struct list nodeless_reservations;
    struct list new_reservations;
    struct list window_queues;
    struct list window_changes;
    struct list changed_records;
    struct list turn_queues;
    usec_t turns_since;                  /* when that was last empty */
    struct list reviews[REVIEW_NOW + 1]; /* leaves, by their state */
    usec_t review_soon_at;
    usec_t review_later_at;
    size_t n_suspended;
    struct timer restart_timer;
    uint64_t restart_epoch; /* when suspended runs last looked for another node */
    bool claims_may_fit;
    bool borrowers_may_fit;
    uint64_t n_events;         /* changes to any queue's use or claims */
    struct retry retry;        /* for all hopeless claims */
    struct retry urgent_retry; /* for those whose deadline is near */

    char explanation[SCHED_MESSAGE_SIZE]; /* for the latest action, if it has figures */
    struct scratch scratch;
    struct health health;
};

/* From a queue up to the last below the root. */
#define ANCESTRY_FOREACH(ancestor, start)                                                          \
    for (__typeof__(*(start)) *ancestor = (start); (ancestor)->parent;                             \
         (ancestor) = (ancestor)->parent)

/* The body may not start or end a run. */
#define RUNS_FOREACH(run, node)                                                                    \
    for (struct sched_run * run, **run##_at = (node)->runs; run##_at && ((run) = *run##_at);       \
         run##_at++)

static inline struct range *lane_head(const struct lane *lane) {
    return TREE_ENTRY(lane->ranges.first, struct range, link);
}

/* The key that orders a range among all that wait in its queue. */
static inline sorted_array_key_t range_place(const struct range *range) {
    return sorted_array_key(range->rank, (int64_t)range->job->id, range->first);
}

static inline bool claim_is_sharing(const struct claim *claim) {
    return claim->ground != GROUND_GUARANTEE;
}

static inline bool claim_is_among_users(const struct claim *claim) {
    return claim->ground == GROUND_PART || claim->ground == GROUND_USER_TURN;
}

/* What counts toward the user's part. */
static inline int64_t queue_user_holding(const struct queue_user *queue_user, size_t resource) {
    return queue_user->held.amount[resource] +
           (queue_user->has_outside ? queue_user->outside.amount[resource] : 0);
}

/* The same, without their claims. */
static inline int64_t queue_user_using(const struct queue_user *queue_user, size_t resource) {
    return queue_user_holding(queue_user, resource) - queue_user->claimed.amount[resource];
}

static inline bool node_is_active(const struct sched_node *node) {
    return node->state == NODE_ACTIVE;
}

static inline bool node_takes_work(const struct sched_node *node) {
    return node_is_active(node) && !node->is_away;
}

static inline usec_t shape_expected_time(const struct shape *shape) {
    return sched_expected_time(shape->key.time_limit, shape->key.has_default_time);
}

static inline bool shape_ends_before_closing(const struct shape *shape,
                                             const struct sched_node *node) {
    return node->time_left == USEC_NEVER || shape_expected_time(shape) <= node->time_left;
}

static inline bool run_is_suspended(const struct sched_run *run) {
    return run->state != RUN_RUNNING;
}

static inline bool run_is_being_paged_out(const struct sched_run *run) {
    return run->is_paging && run->state == RUN_SUSPENDED;
}

/* What a suspended run has given back. */
static inline struct demand run_missing(const struct sched_run *run) {
    static const resource_mask_t GIVEN_BACK[] = {
        [RUN_SUSPENDED] = RESOURCE_BIT(RESOURCE_CPUS), [RUN_PAGED_OUT] = BASIC_RESOURCES};
    return demand_only(run->shape->demand, GIVEN_BACK[run->state]);
}

static inline struct demand run_booking(const struct sched_run *run) {
    return demand_only(run->shape->demand, ~run_missing(run).mask);
}

static inline int64_t run_memory(const struct sched_run *run) {
    return run->shape->demand.amount[RESOURCE_MEMORY];
}

/* How long it has run by `moment`, if nothing suspends or thaws it until then. */
static inline usec_t run_worked(const struct sched_run *run, usec_t moment) {
    return (run_is_suspended(run) ? run->suspended_at : moment) - run->started - run->suspended_for;
}

/* These are negative for a queue that is past the bound. */
static inline int64_t queue_unused_guarantee(const struct queue *queue, size_t resource) {
    return queue->account[resource].guarantee - queue->account[resource].tally[TALLY_USED] -
           queue->account[resource].tally[TALLY_CLAIMED];
}

/* What comes free for a sharing claim entitles no other task of its queue. */
static inline int64_t queue_entitlement(const struct queue *queue, size_t resource) {
    return queue_unused_guarantee(queue, resource) - queue->account[resource].tally[TALLY_SHARING];
}

/* Outside use of CPUs gives way to the kernel's weights, so it fills no ceiling, and stops no task
 * that may not borrow. */
static inline int64_t queue_yielding(const struct queue *queue, size_t resource) {
    return resource == RESOURCE_CPUS ? queue->account[resource].tally[TALLY_OUTSIDE] : 0;
}

static inline int64_t queue_unused_ceiling(const struct queue *queue, size_t resource) {
    return queue->bounds.ceiling.amount[resource] - queue->account[resource].tally[TALLY_USED] +
           queue_yielding(queue, resource);
}

static inline int64_t queue_headroom(const struct queue *queue, size_t resource) {
    const int64_t *tally = queue->account[resource].tally;
    return queue_unused_ceiling(queue, resource) - tally[TALLY_CLAIMED] - tally[TALLY_SHARING];
}

/* What the guarantee leaves beside guaranteed tasks, claims and outside use, whatever is borrowed.
 */
static inline int64_t queue_uncommitted(const struct queue *queue, size_t resource) {
    const int64_t *tally = queue->account[resource].tally;
    return queue->account[resource].guarantee - tally[TALLY_GUARANTEED] - tally[TALLY_CLAIMED] -
           tally[TALLY_OUTSIDE] -
           (resource == RESOURCE_MEMORY ? queue->count[COUNT_LEFTOVER_BYTES] : 0);
}

static inline int64_t queue_left_for_pinned(const struct queue *queue, size_t resource) {
    return queue_uncommitted(queue, resource) + queue_yielding(queue, resource);
}

/* What the queue's tasks could have guaranteed if none of them ran. */
static inline int64_t queue_guarantee_for_tasks(const struct queue *queue, size_t resource) {
    return queue->account[resource].guarantee - queue->account[resource].tally[TALLY_OUTSIDE];
}

typedef int64_t queue_available_t(const struct queue *queue, size_t resource);

/* The resources in which the demand exceeds what is available by one of the functions above. */
static inline resource_mask_t queue_lacks(const struct queue *queue, queue_available_t *available,
                                          struct demand demand) {
    resource_mask_t lacking = 0;
    MASK_FOREACH (r, demand.mask)
        if (demand.amount[r] > available(queue, r))
            lacking |= RESOURCE_BIT(r);
    return lacking;
}

/* The same as !queue_lacks(), but it stops at the first lack. */
static inline bool queue_fits(const struct queue *queue, queue_available_t *available,
                              struct demand demand) {
    MASK_FOREACH (r, demand.mask)
        if (demand.amount[r] > available(queue, r))
            return false;
    return true;
}

static inline void queue_mark_unsampled(struct queue *leaf) {
    if (!list_is_empty(&leaf->unsampled_link) || !leaf->is_leaf)
        return;
    struct queue *root = leaf;
    while (root->parent)
        root = root->parent;
    list_append(&root->unsampled_link, &leaf->unsampled_link);
}

static inline void queue_count(struct queue *leaf, enum count count, int64_t change) {
    queue_mark_unsampled(leaf);
    ANCESTRY_FOREACH (queue, leaf)
        queue->count[count] += change;
}

static inline void queue_tally(struct queue *leaf, enum tally tally, struct demand demand,
                               int64_t times) {
    queue_mark_unsampled(leaf);
    MASK_FOREACH (r, demand.mask) {
        /* Wraps around, as demand_add() does. */
        const uint64_t change = (uint64_t)demand.amount[r] * (uint64_t)times;
        ANCESTRY_FOREACH (queue, leaf)
            queue->account[r].tally[tally] =
                (int64_t)((uint64_t)queue->account[r].tally[tally] + change);
    }
}

/* The classes whose least demand is more of the resource than is left. */
static inline uint64_t marks_beyond(const struct sched *sched, size_t resource, int64_t left) {
    const struct thresholds *thresholds = &sched->thresholds[resource];
    uint64_t marks = 0;
    if (left <= 0)
        return thresholds->marks;
    for (size_t i = 0; i < thresholds->n_steps; i++)
        marks = thresholds->steps[i].amount > left ? thresholds->steps[i].marks : marks;
    return marks;
}

/* Those of the marks whose class may have a shape that fits what is available to the queue. */
static inline uint64_t shape_marks_within(const struct sched *sched, uint64_t marks,
                                          const struct queue *queue, queue_available_t *available) {
    const resource_mask_t shared = sched->resources_in_use | RESOURCE_BIT(RESOURCE_VMEM);
    MASK_FOREACH (r, sched->asked_resources) {
        marks &= ~marks_beyond(sched, r, shared & RESOURCE_BIT(r) ? available(queue, r) : 0);
        if (!(marks & SHAPE_MARKS))
            break;
    }
    return marks;
}
