/* The scheduling core: events and the time in, actions out. It does no I/O and reads no clock.
 *
 * The caller reports what happened, then calls sched_next_action() until it returns 0, and calls
 * it again no later than sched_wakeup(). It may report more between any two actions. All moments
 * are on one monotonic clock. An allocation failure returns -ENOMEM and changes nothing.
 *
 * The core numbers a job's tasks from 0, whatever their indices are to the user. It knows a task
 * only while it waits to start or holds resources: holds, dependencies, retries and history are
 * the caller's, who says which tasks wait with sched_job_enqueue() and sched_job_dequeue(). */
#pragma once

#include "base/cleanup.h"
#include "base/vocabulary.h"
#include "sched/policy.h"

struct sched;
struct sched_node;
struct sched_job;
struct sched_run; /* a task that holds resources on a node */

/* The policy is borrowed until it is replaced or the core is freed. */
int sched_new(const struct policy *policy, struct sched **ret_sched);
void sched_free(struct sched *sched);
DEFINE_AUTO(struct sched *, sched_free);
/* A queue that is no longer a leaf of the policy drains with a guarantee of zero. The policy may
 * be the present one, with more resource names. */
int sched_set_policy(struct sched *sched, const struct policy *policy);

/* ---- Nodes ---- */

struct sched_node_spec {
    const char *name;
    /* A node with no vmem does not book it. */
    struct resources capacity;
    /* Resources that are separate devices of one unit each: a fraction stays on one device. */
    bool is_devices[RESOURCE_MAX];
};

/* Adds an active node, or updates the one of that name. */
int sched_node_put(struct sched *sched, const struct sched_node_spec *spec,
                   struct sched_node **ret_node);
/* Forgets a node in any state, and the memory left behind on it: it no longer counts at admission.
 * Frees the node, or returns -EBUSY and changes nothing if it has runs or a job names it. */
int sched_node_remove(struct sched *sched, struct sched_node *node);
void sched_node_set_state(struct sched *sched, struct sched_node *node, enum node_state state);
/* For a node that is briefly out of reach, whatever its state. It counts toward guarantees and use
 * as before, but nothing starts, thaws, reserves or is reclaimed there. Its claims move to other
 * nodes, or are withdrawn if none suits them. */
void sched_node_set_away(struct sched *sched, struct sched_node *node, bool is_away);
/* From now on only tasks that are expected to end by `closes_at` start, claim or reserve there.
 * USEC_NEVER lifts that. Tasks that are there already go on as before. */
void sched_node_set_closing(struct sched *sched, struct sched_node *node, usec_t closes_at);
/* From the warning of all its tasks until they have gone. */
usec_t sched_node_time_to_empty(const struct sched *sched, const struct sched_node *node);
/* Whether it is big enough, whatever its state and its tasks. */
bool sched_node_could_hold(const struct sched_node *node, const struct resources *request);

/* How long a task is taken to run if its job named no time. With more, a node would stand idle for
 * long before it closes. With less, long runs would start only to be stopped. */
#define UNNAMED_TIME (4 * 3600 * USEC_PER_SEC)

/* A queue's default says little of a task, and may be weeks. */
static inline usec_t sched_expected_time(usec_t time_limit, bool is_default) {
    return (is_default || time_limit == USEC_NEVER) && time_limit > UNNAMED_TIME ? UNNAMED_TIME
                                                                                 : time_limit;
}

/* While short of memory, a node loses its borrowed tasks one at a time and starts none. */
void sched_node_set_pressure(struct sched *sched, struct sched_node *node, bool short_of_memory,
                             usec_t now);
/* How much the tasks that are paged out there may have in swap, all together. 0 until it is set. */
void sched_node_set_swap(struct sched *sched, struct sched_node *node, int64_t swap_bytes);
/* Books memory that a queue's ended tasks left behind, replacing the earlier figure. */
int sched_node_set_leftover(struct sched *sched, struct sched_node *node, const char *queue,
                            int64_t memory_bytes);

/* ---- Jobs ---- */

struct sched_identity {
    const char *user;
    char *const *groups; /* NULL-terminated */
};

struct sched_job_spec {
    job_id_t id;       /* rises with the time of submission */
    const char *queue; /* a leaf's full path */
    const char *user;
    struct resources request; /* of each task */
    struct sched_node *node;  /* NULL, or the only node that it may run on */
    usec_t time_limit;        /* USEC_NEVER for none */
    uint32_t at_once;         /* 0 for no throttle */
    int32_t priority;
    enum on_reclaim on_reclaim;
    bool no_requeue; /* so a kill ends it for good */
    bool saves_work; /* when it is warned, so with ON_RECLAIM_AUTO it is never frozen instead */
    bool no_preempt;
    bool exclusive;
    bool has_default_time;  /* its time limit is its queue's, since it named none */
    bool may_pass_max_time; /* only for admission: an admin has set its limit */
    void *userdata;
};

enum sched_verdict {
    ADMIT_OK,
    ADMIT_NO_SUCH_QUEUE, /* also ambiguous, no leaf, or no default */
    ADMIT_DENIED,
    ADMIT_QUEUE_STOPPED,
    ADMIT_TOO_MANY_JOBS,
    ADMIT_TOO_LONG,
    ADMIT_TOO_BIG,
};

enum {
    SCHED_MESSAGE_SIZE = 512
};

struct sched_admission {
    enum sched_verdict verdict;
    usec_t grace;                     /* the queue's */
    bool borrows_only;                /* accepted, but it can only run on borrowed capacity */
    char message[SCHED_MESSAGE_SIZE]; /* the refusal, or why it only borrows, with the numbers */
};

/* Admits or refuses a new job, and completes `spec`: the queue (NULL or a short name becomes a path
 * that is borrowed from the policy), default and rounded memory, vmem, the default time. `replaces`
 * is the job that `spec` would update, or NULL. */
void sched_admit(const struct sched *sched, const struct sched_identity *identity,
                 struct sched_job_spec *spec, const struct sched_job *replaces,
                 struct sched_admission *ret);
/* Only the choice of a leaf, by `name` or else by default. NULL if `ret` has a refusal. */
const char *sched_choose_queue(const struct sched *sched, const struct sched_identity *identity,
                               const char *name, struct sched_admission *ret);
bool sched_is_queue_admin(const struct sched *sched, const char *queue,
                          const struct sched_identity *identity);
bool sched_queue_has_priorities(const struct sched *sched, const char *queue);
/* Whether the policy no longer has that leaf. */
bool sched_queue_is_gone(const struct sched *sched, const char *queue);
/* Also answers for a queue that was removed. */
usec_t sched_queue_grace(const struct sched *sched, const char *queue);

/* Adds a job with no task waiting. It refuses nothing, since stored jobs come back through it: an
 * unknown queue is one that drains. */
int sched_job_add(struct sched *sched, const struct sched_job_spec *spec,
                  struct sched_job **ret_job);
/* Changes all but the id and the user. Running tasks keep what they have, and their queue. */
int sched_job_update(struct sched *sched, struct sched_job *job, const struct sched_job_spec *spec);
/* The strings are borrowed from the core. */
void sched_job_get_spec(const struct sched_job *job, struct sched_job_spec *ret_spec);
/* The job must have no run. */
void sched_job_remove(struct sched *sched, struct sched_job *job);

/* Makes `count` tasks wait; lower numbers start first. `memory_bytes` is 0, or what these tasks
 * ask for in place of the job's memory. */
int sched_job_enqueue(struct sched *sched, struct sched_job *job, uint32_t first, uint32_t count,
                      int64_t memory_bytes);
/* Withdraws those of these tasks that wait. Withdrawing all of a job cannot fail. */
int sched_job_dequeue(struct sched *sched, struct sched_job *job, uint32_t first, uint32_t count);

/* ---- Runs ---- */

/* What a run keeps when its job is updated. */
struct sched_run_terms {
    const char *queue;
    usec_t time_limit;
    bool no_preempt;
};

struct sched_run_state {
    struct sched_node *node;
    uint32_t task;
    struct resources booked;
    struct device_grant devices;
    usec_t started;
    bool borrowed;
    bool suspended;       /* by a reclaim: its CPUs are not booked. It need not be borrowed. */
    bool paging;          /* suspended, and told to page out: its memory is booked in swap too */
    bool paged_out;       /* and that is done: its memory is booked in swap alone */
    usec_t suspended_for; /* by reclaims, before the present suspension */
    usec_t suspended_at;
    bool warned;
    const struct sched_run_terms *terms; /* only to restore it; NULL if they are its job's */
    usec_t kill_at; /* only read: when a run that is warned or stopping is killed, or USEC_NEVER */
};

/* Books a task that was running before the caller restarted, whether or not it fits. */
int sched_run_restore(struct sched *sched, struct sched_job *job,
                      const struct sched_run_state *state, struct sched_run **ret_run);
/* Keeps the deadline that a waiting task's claim had before the caller restarted. It is dropped,
 * with SCHED_UNCLAIM, if the task turns out not to be entitled. */
int sched_claim_restore(struct sched *sched, struct sched_job *job, uint32_t task, usec_t due);

void sched_run_set_userdata(struct sched_run *run, void *userdata);
void *sched_run_userdata(const struct sched_run *run);
void sched_run_get_state(const struct sched_run *run, struct sched_run_state *ret_state);
/* The caller is ending this run for a reason of its own, and kills it at `kill_at`. */
void sched_run_stopping(struct sched *sched, struct sched_run *run, usec_t kill_at);
/* Its memory has been measured to be in swap. Does nothing unless it is paging. */
void sched_run_paged_out(struct sched *sched, struct sched_run *run);

enum sched_growth_verdict {
    GROWTH_GRANTED, /* memory_bytes is booked now; its vmem may have grown, and it may be borrowed
                     */
    GROWTH_SOON, /* tasks that were killed are about to free enough: ask again when one has gone */
    GROWTH_REQUEUE, /* there is no room now: it should start again with memory_bytes */
    GROWTH_NEVER,   /* no node, or no limit of its queue or user, would ever allow that much */
};

struct sched_growth {
    enum sched_growth_verdict verdict;
    int64_t memory_bytes;
};

/* For a task that named no memory and needs at least `needed_bytes` in all. The core grants more
 * than that where it can. A need within the booking is never refused, though it may be granted
 * nothing. A run that is suspended or killed keeps what it has. */
int sched_run_grow(struct sched *sched, struct sched_run *run, int64_t needed_bytes,
                   struct sched_growth *ret);
/* What a task with that need should start again with, or 0 if it could never have enough. */
int64_t sched_run_restart_memory(struct sched *sched, const struct sched_run *run,
                                 int64_t needed_bytes);
/* It was killed and will not go: its resources stay booked, and no claim counts on them. */
void sched_run_stuck(struct sched *sched, struct sched_run *run);
/* Its processes are gone. Frees the run. To requeue the task, enqueue it again. */
void sched_run_end(struct sched *sched, struct sched_run *run);

/* ---- Actions ---- */

enum sched_action_kind {
    SCHED_START,    /* run; claimant.ground and moment, the deadline, if it had a claim */
    SCHED_WARN,     /* run, claimant, moment: send the warning; the kill is planned for then */
    SCHED_KILL,     /* run, reason; no claimant under pressure, or to restart a suspended run */
    SCHED_PARDON,   /* run: warned, but its kill is due and no claim needs its resources any more */
    SCHED_SUSPEND,  /* run, claimant: freeze it; its CPUs count as free at once */
    SCHED_PAGE_OUT, /* run, claimant, moment: freeze it if need be, and page it out by then */
    SCHED_RESUME,   /* run: thaw it; one that was guaranteed may be borrowed now */
    SCHED_OBSERVE,  /* run, claimant: it would be reclaimed now, but for observe-only */
    SCHED_PROMOTE,  /* run */
    SCHED_DEMOTE,   /* run */
    SCHED_CLAIM,    /* claimant.ground, moment: the deadline */
    SCHED_UNCLAIM,  /* the claim is closed, whether met or withdrawn; claimant.ground */
    SCHED_MISS,     /* moment, explanation: the deadline has passed; the claim stays open */
    SCHED_RESERVE,  /* node, resources */
    SCHED_INITIALIZE, /* load this job's command: it is about to run. A start may come without. */
    SCHED_UNLOAD,     /* it has left the window */
    SCHED_RECLAIM_OUTSIDE, /* node: sched_node_outside_orders() has changed */
};

/* What gives a claim its right. All but the first are sharing claims: no guarantee backs them, so
 * they are withdrawn once they have no plan, are never missed, and are not restored. */
enum claim_ground {
    GROUND_GUARANTEE,
    GROUND_PART,       /* its user's part of the queue, which teammates give */
    GROUND_USER_TURN,  /* more than that part, for a user who is far behind a teammate */
    GROUND_UNIT,       /* one unit of a resource of which its queue has none */
    GROUND_QUEUE_TURN, /* more than the guarantee, for a queue that is far behind another */
    GROUND_COUNT,
};

/* Stable names, such as "user-turn". */
extern const char *const claim_ground_names[GROUND_COUNT];

struct sched_claimant {
    enum claim_ground ground;
    job_id_t job;
    uint32_t task;
    const char *queue;
    const char *user;
    struct resources lacking;
    usec_t due;
};

/* Valid until the next call that changes the core. No action names a job that was removed or a
 * run that has ended. */
struct sched_action {
    enum sched_action_kind kind;
    struct sched_job *job;
    void *job_userdata;
    uint32_t task;
    struct sched_run *run;
    struct sched_node *node;
    struct resources resources;
    usec_t moment;
    usec_t claim_opened;    /* SCHED_START: when its claim opened, or USEC_NEVER if it had none */
    enum end_reason reason; /* END_RECLAIMED or END_NODE_PRESSURE */
    struct sched_claimant claimant;
    bool is_for_outside;     /* SCHED_MISS: outside use is the cause */
    const char *explanation; /* a phrase: why this victim, or why the miss */
};

/* Returns 1 with an action, which the core has already applied to its own state, or 0. */
int sched_next_action(struct sched *sched, usec_t now, struct sched_action *ret_action);
usec_t sched_wakeup(const struct sched *sched);
/* Whether the core wakes only to see if it has become someone's turn, which can go on for ever. */
bool sched_only_takes_turns(const struct sched *sched);

/* ---- Reports ---- */

struct sched_queue_report {
    const char *path;
    const struct queue_policy *policy; /* NULL for a removed queue that drains */
    bool is_leaf;
    struct queue_bounds bounds;
    struct resources known_guarantee; /* what it would be if every known node were active */
    struct resources used;            /* these and the counts include the queues below */
    struct resources borrowed;
    struct resources waiting;
    struct resources outside; /* as measured; no part of `used` */
    struct resources recent;  /* average use, outside use included, of the present capacity */
    int64_t leftover_bytes;
    uint64_t n_jobs;
    uint64_t n_initialized_jobs;
    uint64_t n_running_tasks;
    uint64_t n_waiting_tasks;
    uint64_t n_claims;
};

struct sched_node_report {
    const char *name;
    enum node_state state;
    bool short_of_memory;
    struct resources capacity;
    struct resources used;
    struct resources outside;        /* as measured; no part of `used` */
    struct resources outside_booked; /* the part of it that comes out of the capacity */
};

/* Parents come before their children. Returns false past the last. */
bool sched_report_queue(const struct sched *sched, size_t position, struct sched_queue_report *ret);
/* Guarantees and use are of the active nodes. For people, this adds the tasks that still run on
 * drained nodes, and while all nodes are out of service gives the bounds as they will be again. */
void sched_report_queue_with_drained(const struct sched *sched, size_t position,
                                     struct sched_queue_report *report);
void sched_report_node(const struct sched_node *node, struct sched_node_report *ret);
