/* An invented cluster that drives the real core.
 *
 * The world keeps its own record of every task, from the actions alone, and adds up whatever it
 * needs from that record each time. So its checks share no bookkeeping with the core. */
#pragma once

#include "base/macro.h"
#include "config/config.h"
#include "sched/outside.h"
#include "sched/recent.h"
#include "sched/report.h"

enum {
    GPU = RESOURCE_FIRST_NAMED,
    N_RESOURCES,
    N_PATHS = 10,
    N_USERS = 3,
    NODES_MAX = 4,
    GPUS_MAX = 4,
    JOBS_MAX = 24,
    TASKS_MAX = 160,
    ANY = -1,
    /* In these worlds allocations fail, and every promise must hold all the same. */
    FAULTY_EVERY = 3,
};

/* The longest that a kill takes, unless the task is stuck. */
#define SLOWEST_KILL (500 * USEC_PER_MSEC)
/* For tasks of the sizes that the world makes. */
#define LONGEST_TEARDOWN USEC_PER_SEC
#define LONGEST_DEADLINE (60 * USEC_PER_SEC)
/* A new core gives it the default. */
#define REMOVED_QUEUE_DEADLINE (300 * USEC_PER_SEC)

extern const char *const PATHS[N_PATHS];
extern const char *const USERS[N_USERS];

struct amounts {
    int64_t of[N_RESOURCES];
};

struct averages {
    double of[N_RESOURCES];
};

struct stored_use {
    struct sched_recent_use at[1 + N_PATHS * (1 + N_USERS)];
    size_t count;
};

struct job;
struct selection;

struct task {
    struct job *job; /* NULL for a free entry */
    uint32_t number;
    usec_t waiting_since;
    bool has_claim;
    enum claim_ground ground; /* of its claim, or of its claim to be thawed */
    enum claim_ground owed;   /* a sharing claim that it must get soon, or GROUND_GUARANTEE */
    usec_t owed_since;
    usec_t claim_opened;
    usec_t claim_due;
    int claim_node;  /* the node of its claim, or ANY */
    bool is_blocked; /* at the last check, no node was sure to fit its claim */
    bool is_excused;

    struct sched_run *run; /* NULL while it waits */
    int node;
    int queue;
    struct amounts request;
    device_mask_t gpus;
    usec_t started;
    usec_t turn_began;
    usec_t ends;
    usec_t stops_at;
    usec_t warned_of; /* the kill that its warning named, or USEC_NEVER */
    bool is_borrowed;
    usec_t suspended_at;
    usec_t suspended_for;
    usec_t paged_out_at; /* when its page-out will be done */
    bool is_suspended;
    bool is_paging;
    bool is_paged_out;
    bool is_killed;
    bool is_stuck;
    bool has_cost_on[NODES_MAX]; /* a victim of this round went there while its claim was there */
};

struct job {
    struct sched_job *handle; /* NULL for a free entry */
    struct sched_job_spec spec;
    int queue;
    int user;
    int node; /* the only one that it may run on, or ANY */
    usec_t runtime;
    bool is_initialized;
    bool has_started;
    usec_t ran_for;   /* by all its tasks, while a backlog is measured */
    bool is_kept_out; /* at some time then, by other queues' guarantees */
};

/* Who last reserved a node. Any waiting task that is just like it may have taken over. */
struct reserver {
    bool is_set;
    int queue;
    int user;
    struct amounts request;
};

/* What one holder uses outside capsched. Its CPUs are whole, and its machine has nothing to spare.
 */
struct holder {
    int64_t cpus_milli;
    int64_t memory_bytes;
    device_mask_t gpus;
    bool is_ordered;
    struct outside_order order;
};

struct node {
    struct sched_node *handle; /* NULL before it has joined, and once it is removed */
    char name[8];
    struct amounts capacity;
    bool is_active;
    bool is_away;
    usec_t closes_at; /* 0 if it stays open */
    bool is_short;
    bool has_claims_at_back;
    usec_t calm_at;
    int64_t swap_bytes;
    int64_t leftover_bytes[N_PATHS];
    struct holder holders[N_PATHS]; /* by queue; one that is no leaf stands for no queue */
    struct reserver reserver;
};

struct queue {
    int position; /* among the policy's queues; QUEUE_NONE unless it is a leaf there */
    bool preemptible;
    usec_t reclaim_within;
    usec_t grace;
    usec_t suspend_after;
    usec_t least_turn;
    bool kill_to_share;
    share_t min_user_share;
    struct portion user_max; /* of CPUs */
};

/* A victim of this round of actions. */
struct victim {
    int node;
    enum claim_ground ground;
    job_id_t claimant;
    bool is_frozen;
    struct amounts yield;
    struct amounts started_since; /* what tasks there have got since, without a claim */
    bool precedes_claim;          /* a claim has opened since */
    /* Nobody could know that it would be spare: a claim there started on resources freed elsewhere,
     * or one that opened later or has other rights needed a victim there too, or it gave way for a
     * sharing claim that was then withdrawn, and was only frozen or a guarantee took the room. */
    bool is_outdated;
    bool was_under_ceiling; /* a ceiling too low for all the claims below it */
};

/* What this world is like. Each is off in most, so that no excuse hides a fault for long. */
struct traits {
    bool ceilings;
    bool caps;
    bool fractions;
    bool stuck_tasks;
    bool reloads;
    bool outages;
    bool pressure;
    bool leftovers;
    bool restarts;
    bool suspends;
    bool instant_kills;
    bool tied_jobs;
    bool absences;
    bool outside_use;
    bool growth;
    bool turns;        /* they are short enough to come round */
    bool backlog;      /* in place of a busy time, with none of the traits that disturb it */
    bool one_gpu;      /* which all of that backlog wants */
    bool large_memory; /* so that most claims lack memory */
    bool crowds;       /* more tasks on a node than the core plans for at once */
};

enum phase {
    PHASE_BUSY,
    PHASE_BACKLOG, /* a task that ends waits again */
    PHASE_FIXED,   /* no task comes or goes by itself */
    PHASE_DRAIN
};

struct totals {
    uint64_t starts;
    uint64_t claims;
    uint64_t reclaims;
    uint64_t suspensions;
    uint64_t page_outs;
    uint64_t restarts;
    uint64_t growths;
    uint64_t reservations;
    uint64_t outside_reclaims;
    uint64_t sharing_victims[GROUND_COUNT];
    uint64_t excused_misses;
};

struct world {
    uint64_t seed;
    uint64_t random_state;
    bool is_verbose;
    struct traits traits;
    enum phase phase;
    bool is_at_rest; /* nothing has happened since the last round of actions */
    usec_t now;
    usec_t last_disruption; /* a reload, a restart, or a change to a node */
    usec_t last_absence;    /* a node went away or came back */
    usec_t last_outside_change;
    usec_t last_reclaim;
    usec_t backlog_ends;
    struct averages recent_offered;
    struct averages recent_of_queues[N_PATHS];
    struct averages recent_of_users[N_PATHS][N_USERS];
    uint64_t digest;
    struct totals *totals;

    struct sched *sched;
    struct config *config;
    struct queue_bounds bounds[N_PATHS];
    struct amounts capacity;
    struct queue queues[N_PATHS];
    struct node nodes[NODES_MAX];
    int n_nodes;
    struct job jobs[JOBS_MAX];
    job_id_t last_job_id;
    struct task tasks[TASKS_MAX];
    int n_tasks; /* entries ever used */
    struct victim victims[TASKS_MAX];
    int n_victims;
    bool has_unplanned_loss; /* a task got stuck or was evicted for pressure, which upsets any plan
                              */
};

#define TASK_FOREACH(task, world)                                                                  \
    for (__typeof__(&(world)->tasks[0]) task = (world)->tasks;                                     \
         (task) < (world)->tasks + (world)->n_tasks; (task)++)                                     \
        if ((task)->job)

/* ---- world.c ---- */

/* Returns a digest of all actions. A broken promise ends the process. */
uint64_t world_play(uint64_t seed, bool is_verbose, struct totals *totals);
/* From 0 to `bound` - 1. */
int64_t draw(struct world *world, int64_t bound);
bool one_in(struct world *world, int64_t count);
#define DRAW_FROM(world, ...)                                                                      \
    ((const int64_t[]){                                                                            \
        __VA_ARGS__})[draw(world, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))]
void tell(const struct world *world, const char *format, ...) PRINTF_LIKE(2);
void require(const struct world *world, bool holds, const struct task *task, const char *promise);

/* ---- faults.c ---- */

/* While armed, a third of the allocations that are allowed to fail do. */
void faults_arm(bool armed, uint64_t seed);
uint64_t faults_count(void);
void faults_allow(bool allowed);
/* Makes a call to the core, and once more if it ran out of memory. */
#define CALL(world, call)                                                                          \
    ({                                                                                             \
        faults_allow(true);                                                                        \
        int result_ = (call);                                                                      \
        faults_allow(false);                                                                       \
        result_ = result_ == -ENOMEM ? (call) : result_;                                           \
        require(world, result_ >= 0, NULL, #call " succeeds");                                     \
        result_;                                                                                   \
    })

/* ---- setup.c ---- */

void setup_world(struct world *world);
void setup_reload(struct world *world);
void setup_node(struct world *world, struct node *node);
void setup_divide(struct world *world);
/* Replaces the core by a new one that is told what the old one knew. */
void setup_restart(struct world *world);

/* ---- events.c ---- */

void events_happen(struct world *world);
/* Does nothing if the job is refused. */
void events_submit(struct world *world, struct job *job, int64_t n_tasks);
void events_end_run(struct world *world, struct task *task);
/* A node that the core does not know joins first. */
void events_set_state(struct world *world, struct node *node, enum node_state state);
void events_set_away(struct world *world, struct node *node, bool is_away);
void events_set_closing(struct world *world, struct node *node, usec_t closes_at);
void events_set_pressure(struct world *world, struct node *node, bool is_short);
void events_set_leftover(struct world *world, struct node *node, int queue, int64_t bytes);

/* ---- outside.c ---- */

void outside_tell(struct world *world, struct node *node);
void outside_change(struct world *world, struct node *node);
void outside_end_all(struct world *world, struct node *node);
void outside_take_orders(struct world *world, struct node *node);
usec_t outside_next_end(const struct world *world);
void outside_carry_out_orders(struct world *world);
void outside_add(const struct world *world, const struct selection *selection,
                 struct amounts *total);
device_mask_t outside_gpus(const struct node *node);
/* Whether outside use of CPUs lets a task start there that is not entitled. */
bool outside_cpus_allow(const struct world *world, const struct task *task, int node);
struct amounts outside_of_no_queue(const struct world *world);
bool is_entitled(const struct world *world, const struct task *task);

/* ---- actions.c ---- */

/* Takes, checks and records actions until there are no more. */
void actions_take_all(struct world *world);

/* ---- sums.c ---- */

enum part {
    PART_GUARANTEED = 1 << 0,
    PART_BORROWED = 1 << 1,
    PART_CLAIMED = 1 << 2,
    PART_LEFTOVER = 1 << 3,
    PART_OUTSIDE = 1 << 4,      /* memory and GPUs */
    PART_OUTSIDE_CPUS = 1 << 5, /* these count for a guarantee, but fill no node and no ceiling */
    PART_SHARING = 1 << 6,      /* claims that no guarantee backs */
    PART_UNCOVERED = PART_BORROWED | PART_SHARING,
    PART_RUNNING = PART_GUARANTEED | PART_BORROWED,
    PART_USED = PART_RUNNING | PART_LEFTOVER | PART_OUTSIDE,
    PART_ALL = PART_USED | PART_CLAIMED | PART_SHARING,
    PART_SHARE = PART_ALL | PART_OUTSIDE_CPUS,
};

struct selection {
    unsigned parts;
    int queue;   /* a leaf, or ANY */
    int subtree; /* a position among the policy's queues, or ANY */
    int node;
    int user;
    bool only_pinned;
    bool only_stuck;
    bool without_dying;
};

struct selection select_parts(unsigned parts);
bool selects_place(const struct world *world, const struct selection *selection, int queue,
                   int node);
struct amounts sum(const struct world *world, struct selection selection);
struct amounts sum_in_queue(const struct world *world, unsigned parts, int queue);
struct amounts sum_on_node(const struct world *world, unsigned parts, int node);
struct amounts amounts_of(const struct resources *resources);
struct resources resources_of(struct amounts amounts);
struct amounts booking_of(const struct task *task);
/* What a suspended task has given back. */
struct amounts missing_of(const struct task *task);
usec_t work_of(const struct task *task, usec_t moment);
struct amounts guarantee_of(const struct world *world, int queue);
void amounts_add(struct amounts *total, struct amounts more, int times);
/* In each resource that `request` asks for. */
bool fits_beside(struct amounts request, struct amounts taken, struct amounts limit);
bool gpus_fit(const struct world *world, int node, int64_t amount_milli);
/* Counting these parts of what is there already. */
bool ceilings_allow(const struct world *world, int queue, struct amounts request, unsigned parts);
bool user_max_allows(const struct world *world, const struct task *task, struct amounts request);
/* The throttle, `user-max` and the allotment, for a waiting task with no claim. */
bool caps_allow(const struct world *world, const struct task *task);
bool is_pinned(const struct world *world, const struct task *task);
bool may_start_on(const struct world *world, const struct task *task, int node);
/* Whether it would end before the node closes, if it started then. */
bool would_end_in_time(const struct world *world, const struct task *task, int node, usec_t start);
bool has_active_home(const struct world *world, const struct task *task);

/* ---- recent.c ---- */

/* Moves the clock on. */
void recent_advance(struct world *world, usec_t moment);
/* A leaf's recent use over its guarantee, for comparing with the other's. */
double recent_standing(const struct world *world, int queue, int other, int resource);
void recent_check_report(const struct world *world, int queue, const struct resources *reported);
void recent_store(const struct world *world, struct stored_use *ret);
void recent_restore(const struct world *world, const struct stored_use *stored);

/* ---- sharing.c ---- */

void sharing_check_claim(const struct world *world, const struct task *task,
                         enum claim_ground ground);
void sharing_check_victim(struct world *world, const struct task *victim, const struct task *owner,
                          const struct sched_action *action);
void sharing_check_owed(struct world *world);
bool sharing_may_be_late(const struct world *world, const struct task *task);

/* ---- backlog.c ---- */

void backlog_submit(struct world *world);
/* Call this before the clock moves on. */
void backlog_note(struct world *world, usec_t until);
void backlog_check(const struct world *world);

/* ---- excuses.c ---- */

/* Notes the claims that may miss their deadlines through no fault of the core. */
void excuses_note(struct world *world);

/* ---- checks.c ---- */

/* The promises that must hold whenever the core has nothing more to do. */
void checks_at_rest(struct world *world);
/* Whether the task has waited long enough for a turn that would hold the teammate's back. */
bool may_have_turn(const struct world *world, const struct task *task, const struct task *teammate);
/* Whether the task may have to wait for one of its queue that has waited at least so long. */
bool must_give_way(const struct world *world, const struct task *task, usec_t least_wait);
/* Looks up each claim's node, which no action reports. */
void checks_find_claim_nodes(struct world *world);
