/* Private: the node's state, and what its files offer each other. */
#pragma once

#include "agent/monitor/pressure.h"
#include "agent/node/execution.h"
#include "agent/node/node.h"
#include "agent/outside/outside.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "cgroup/cgroup.h"

struct slots {
    struct execution **executions; /* by slot */
    size_t executions_capacity;
    uint32_t *free; /* a stack, so that the same few records serve again and again */
    size_t free_capacity;
    size_t n_free;
    uint32_t count;
};

struct fault {
    char text[128]; /* empty if there is none */
    int error;
    char *queue; /* in which a cgroup could not be made */
    sd_event_source *retest_timer;
};

struct swap {
    int list_fd; /* /proc/swaps, which has an event for each swapon and swapoff */
    sd_event_source *list_source;
    sd_event_source *timer;
    bool has_any;
    char advice[512];
};

struct node {
    sd_event *event;
    const struct config *config;
    struct node_events events;
    void *userdata;
    char *state_directory;
    int state_fd;
    int proc_fd;
    bool is_private;
    bool recovered;
    bool is_shutting_down; /* the keeper was, when we last looked */
    struct fault fault;
    struct prolog_fault prolog_fault;
    struct node_status status;
    struct health_command *health_command;

    struct records *records;
    struct records *last_boot; /* NULL until it is asked for */
    struct slots slots;
    struct hash_table executions;
    struct list awake;
    sd_event_source *wake_source;
    sd_event_source *idle_source;

    struct keeper_link *link;
    struct cgroup_tree *tree;
    bool tree_is_stale; /* it has gone, or was a lost keeper's */
    sd_event_source *tree_timer;
    struct list unsent; /* of struct start_request */
    struct list sent;
    size_t n_sent;

    struct shares *shares;
    struct poller *poller;
    struct swap swap;
    struct worker *page_out_worker;
    struct list page_out_line; /* of executions; only the first is worked on */
    struct outside *outside;
    struct leftover_cgroups *leftover_cgroups;
    struct pressure_watch *pressure;
    struct taskstats_listener *taskstats;
};

bool node_kernel_limits_memory(const struct node *node);
/* Has leftover_cgroups_step() called once the loop is idle and no start is under way. */
void node_use_idle_time(const struct node *node);
/* Makes the cgroup tree again, soon. No task starts until then. */
void node_remake_tree(struct node *node);

/* fault.c: why no task can start */

int fault_init(struct node *node);
void fault_clear(struct fault *fault);
/* An empty phrase means none. `error` is a negative errno to add to it, or 0. */
void fault_set(struct node *node, const char *phrase, int error);
/* The machine is out of processes, descriptors or memory for the moment. */
void fault_note_shortage(struct node *node, int error);
/* True if no task at all could get a cgroup in this queue, which is then the node's fault. */
bool fault_test_tree(struct node *node, const char *queue);

/* status.c: what the node says of itself */

int status_init(struct node *node);
/* Needs the cgroup tree. It waits for the first reading. */
int status_watch_outside(struct node *node);
void status_take_outside(struct node *node);
/* The cgroup tree has been made again. */
void status_follow_tree(struct node *node);
void status_clear(struct node *node);
void status_set_capacity(struct node *node);
/* These two call back if the status has changed. */
void status_review_health(struct node *node);
void status_set_leftover(struct node *node, const char *queue, int64_t memory_bytes);

/* slots.c: which records are in use */

/* Takes account of all the records that there are. */
int slots_load(struct node *node);
void slots_clear(struct slots *slots);
int slots_take(struct node *node, uint32_t *ret_slot);
void slots_give_back(struct node *node, uint32_t slot);

/* start.c: from an order to the keeper */

/* Does nothing if the attempt is on record already. */
int start_attempt(struct node *node, const struct order *order);
void start_queue_request(const struct execution *execution);
/* Sends as many of the waiting requests as the keeper can take. */
void start_send_waiting(struct node *node);
/* Has all that were sent and not answered sent again. */
void start_resend(struct node *node);
int start_make_cgroup(struct node *node, const struct order *order,
                      struct cgroup_task **ret_cgroup);
void start_request_free(struct start_request *request);

/* errands.c */

/* As node_start_errand(). `execution` is NULL unless it is a prolog or an epilog. */
int errands_send(const struct node *node, const struct errand *errand,
                 const struct execution *execution);

/* environment.c */

/* The variables that the node gives a task, for strings_free(). */
int environment_of_node(const struct node *node, const struct order *order, char ***ret_variables);
/* The submitter's, less those that `ours` replace, and then `ours`. It borrows the strings. */
char **environment_merge(char *const *submitted, char *const *ours);
/* Takes over `variable`, which is NULL if there was no memory for it. False without memory. */
bool environment_add(char ***variables, char *variable);

/* devices.c */

bool devices_add_variables(const struct node *node, const struct device_grant *grant,
                           char ***variables);

/* lingering.c: the processes that outlast the first */

#define LINGERING_MAX_USEC (5 * 60 * USEC_PER_SEC)

/* Its first process has exited, and whatever is left has not been found idle. */
bool lingering_is_allowed(const struct execution *execution);
/* Decides from one look, for a stop that cannot wait while they are watched. */
bool lingering_is_at_work(const struct execution *execution);
/* Finds them idle, or stops the attempt when their time is up. Returns when to call it again. */
usec_t lingering_follow(struct execution *execution, usec_t now);
/* Once they have gone: ends the attempt as node-lost if they were killed with the keeper. */
void lingering_check_keeper(struct execution *execution);
/* Call it while they are frozen. Their time to finish starts afresh when they thaw. */
void lingering_pause(struct execution *execution);
/* Records their names as the cause of the stop. */
void lingering_name_processes(const struct execution *execution);

/* note.c: the outcome's message, at the end of the task's error file */

struct copy_name {
    char text[64];
};

/* What the keeper calls a copy of the job's script; empty if it has no script. */
struct copy_name note_copy_name(const struct order *order);
void note_remember_target(struct execution *execution, const struct order *order);
/* Of a settled attempt. It stays true until the keeper's process has tried. */
bool note_is_owed(const struct execution *execution);
int note_send(const struct execution *execution);

/* outcome.c: how an attempt ended, and what it used */

#define KEEPER_LOST_MESSAGE "The keeper of the node's tasks was stopped while this one ran."

struct attempt_usage outcome_usage(struct execution *execution);
/* Completes the ledger of an attempt whose processes are gone. */
void outcome_settle(struct execution *execution);

struct outcome_message {
    char text[512];
};

/* The result points into `ret_message`. */
struct attempt_outcome outcome_describe(const struct execution *execution,
                                        struct outcome_message *ret_message);

/* shares.c: the queues' settings, which never fall below what is booked */

int shares_new(struct node *node, struct shares **ret_shares);
void shares_free(struct shares *shares);
/* Has the settings written soon. */
void shares_refresh(struct shares *shares);
/* Does so before it returns, as far as that does not block. */
void shares_write_now(struct shares *shares);
/* A booking has ended. Has the settings written soon, if bookings kept a setting above its wanted
 * value. */
void shares_on_release(struct shares *shares);
/* Waits until no thread uses the tree, and forgets what was written to it. */
void shares_leave_tree(struct shares *shares);
/* For struct weighing_node, with the node as `userdata`. */
int shares_list_queues(void *userdata, struct queue_tasks **ret_queues, size_t *ret_n_queues);
void shares_on_weights_changed(void *userdata);

/* precedence.c: which tasks the kernel takes memory from first */

/* The OOM score for such a task now. */
int precedence_score(const struct node *node, bool borrowed);
/* Gives its processes that score. Returns when to call it again. */
usec_t precedence_follow(struct execution *execution, usec_t now);
booked_memory_t precedence_booked_memory;

/* growth.c: elastic memory */

/* Returns when to call it again. */
usec_t growth_follow(struct execution *execution, usec_t now);
/* Takes a measurement. It may call back. */
void growth_note_need(struct execution *execution, int64_t needed_bytes);
/* Does nothing unless the booking has grown. */
void growth_take_booking(struct execution *execution, const struct resources *booking);
void growth_clear(struct growth *growth);

/* swap.c: the swap that tasks can be paged out to */

/* Needs the cgroup tree. */
int swap_watch(struct node *node);
void swap_clear(struct swap *swap);
/* Calls back if the status has changed. */
void swap_review(struct node *node);
void swap_review_soon(const struct node *node);
/* For when a task starts. An idle node is not woken for this. */
void swap_review_later(const struct node *node);
/* NULL if tasks can be paged out. The text lasts until the next call. */
const char *swap_advice(struct node *node);

/* page-out.c */

/* The most that is on its way to swap at once, and so the most that outlasts a kill. The kernel
 * would hand a slow disk the whole task. */
#define PAGE_OUT_TRANSIT_BYTES (64 * MIB)

bool page_out_is_wanted(const struct execution *execution);
/* For such an attempt, once it is frozen. Call it again when the attempt is woken, and at
 * `next_page_out`. */
int page_out_follow(struct execution *execution, usec_t now);
void page_out_leave_line(struct execution *execution);
/* For an attempt that has ended. True if a pass is under way, which then disposes of the cgroup. */
bool page_out_take_cgroup(struct execution *execution);
/* What the tasks that are paged out still have in memory. */
int64_t page_out_residue_bytes(const struct node *node);
/* Waits until no thread uses the tree. */
void page_out_leave_tree(struct node *node);

/* poller.c: the limits that no kernel enforces */

int poller_new(struct node *node, struct poller **ret_poller);
void poller_free(struct poller *poller);
/* Does nothing unless it has such a limit. Removing its `polled_link` ends the polling. */
void poller_add(struct poller *poller, struct execution *execution);

/* leftover-cgroups.c: cgroups that have outlived their attempts */

int leftover_cgroups_new(struct node *node, struct leftover_cgroups **ret_leftovers);
void leftover_cgroups_free(struct leftover_cgroups *leftovers);
/* Takes over the cgroup, and removes it as soon as it can. It may call back. */
void leftover_cgroups_dispose(struct leftover_cgroups *leftovers, const char *queue,
                              const char *name, struct cgroup_task *cgroup);
/* Does the same for each cgroup in the tree that no attempt has open. */
void leftover_cgroups_sweep(struct leftover_cgroups *leftovers);
/* Removes one whose removal was put off. False if there was none. */
bool leftover_cgroups_step(struct leftover_cgroups *leftovers);
/* Lets go of a cgroup whose name is wanted again. */
void leftover_cgroups_drop(struct leftover_cgroups *leftovers, const char *name);
/* Lets go of all. It may call back. */
void leftover_cgroups_leave_tree(struct leftover_cgroups *leftovers);
/* The memory that tmpfs files still hold in them. */
int64_t leftover_cgroups_memory_bytes(const struct leftover_cgroups *leftovers);

/* ---- signals.c ---- */

/* Records it in the ledger, and wakes the attempt. */
void signals_queue(struct execution *execution, int signal, enum signal_target target);
bool signals_are_pending(struct execution *execution);
void signals_send(struct execution *execution);
/* A limit signal that was sent is due again, if its moment now lies ahead. */
void signals_follow_raised_limit(struct execution *execution, usec_t now);
/* For an attempt that is not frozen. Queues its limit signal, or returns when that is due. */
usec_t signals_follow_limit(struct execution *execution, usec_t now);
