/* A step: copies of a command, its ranks, that run inside the present task and share its cgroup and
 * booking. This process becomes their launcher, and stays until all that they started has ended. */
#pragma once

#include "base/units.h"

enum {
    STEP_RANKS_MAX = 4096,
    STEP_STREAMS = 3,
};

/* What the present task has, from its environment. */
struct task_booking {
    int cpus; /* rounded up */
    int gpus;
};

/* What a step takes of that. Other steps that need it wait. */
struct step_demand {
    int cpus;
    int gpus;
    bool overlaps; /* it neither waits nor makes others wait */
};

/* What it got. */
struct step_place {
    int64_t id; /* counts the task's steps from 0 */
    int *gpus;  /* positions among the task's */
    int n_gpus;
    int ledger_fd;
};

enum step_cutoff {
    CUTOFF_FAILURE, /* of a rank, with `ends_on_failure` */
    CUTOFF_TIME_LIMIT,
    CUTOFF_STRAGGLERS,
    CUTOFF_MPI, /* a rank has aborted, or is gone while the others need it */
};

struct step {
    char *const *command;
    int n_ranks;
    int threads_per_rank;
    int gpus_per_rank; /* 0 gives each all of the step's */
    const struct step_place *place;
    /* Each rank's descriptors, or NULL for ours. Ranks that share an output write whole lines to
     * it, and those that share an input each get all of it, but a terminal is the first's alone. */
    int (*streams)[STEP_STREAMS];
    bool labels_lines;
    bool is_unbuffered;  /* standard output is a terminal to the ranks, and is passed on at once */
    bool is_interactive; /* rank 0 is a user's shell, in which they may start MPI programs */
    bool ends_on_failure;
    usec_t time_limit;     /* or 0 */
    usec_t straggler_wait; /* for the others once a rank has ended; or 0 for no limit */

    /* Replaces a rank's process, which is otherwise ready, or returns its exit status. */
    int (*execute)(const struct step *step, int rank);
    void (*report_failure)(const struct step *step, int rank, int wait_status);
    void (*report_cutoff)(const struct step *step, enum step_cutoff cutoff);
    const void *context;
};

/* False outside a task. */
bool task_booking_read(struct task_booking *ret);

/* Waits until the task has room for the demand, which must be within its booking. Returns false if
 * it has none by `deadline`, on the monotonic clock. */
bool step_place_take(struct step_place *place, const struct task_booking *booking,
                     const struct step_demand *demand, usec_t deadline);
void step_place_release(struct step_place *place);
#define STEP_PLACE_NONE ((struct step_place){.ledger_fd = -1})
#define AUTO_STEP_PLACE __attribute__((cleanup(step_place_release)))

/* Returns the highest of the ranks' exit statuses, in which a signal counts as 128 + its number. */
int step_run(const struct step *step);
