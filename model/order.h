/* What the controller wants of an attempt. An order is a state, not a command: a node may be given
 * it twice, and may miss any version but the last. Moments are monotonic. */
#pragma once

#include "base/resources.h"
#include "base/vocabulary.h"
#include "model/launch.h"
#include "model/suspension.h"

/* What an attempt holds. Positions are those of the current configuration's resource names. */
struct attempt_booking {
    const char *queue;
    struct resources resources; /* its memory and vmem are also its limits; vmem 0 is none */
    struct device_grant devices;
    bool borrowed;
};

/* What is needed only to start an attempt. The node copies it and duplicates the descriptors. */
struct order_start {
    const struct job_launch *launch; /* shared by the job's tasks */
    const char *user;
    struct credentials credentials; /* on the node that runs it */
    const char *output_path;        /* absolute; both NULL for an attached task, and may be equal */
    const char *error_path;
    bool append;
    job_id_t task_id;
    const char *caller;    /* describes an attached task's `capsched run`; else NULL */
    const int *stream_fds; /* that caller's descriptors, or NULL */
};

/* The attempt is thawed, warned and later killed. However it exits, it ends with `reason`. */
struct stop {
    enum end_reason reason; /* END_NONE if it is to run on */
    int signal;             /* the warning; 0 for none */
    usec_t kill_at;         /* may be USEC_NEVER */
    char cause[512];        /* empty, or a sentence for the outcome and the task's error file */
};

#define STOP_NONE ((struct stop){.kill_at = USEC_NEVER})

enum {
    SIGNALS_KEPT = 8
};

/* The signals that users have sent it. They are counted, so that the node sends each once. */
struct signal_log {
    int64_t count;
    int64_t n_stale;          /* this many came before the node's agent started, and are not sent */
    int latest[SIGNALS_KEPT]; /* by their place in the count, modulo the size */
};

/* An entry of that log is a signal's number plus its enum signal_target times this. */
enum {
    SIGNAL_TARGET_UNIT = 256
};

struct order {
    struct attempt_id id;
    const struct order_start *start; /* borrowed for the call that starts it, and otherwise NULL */
    usec_t placed;
    usec_t time_limit; /* of running, not frozen, time; USEC_NEVER for none */
    usec_t grace;      /* between the time limit's warning and its kill */
    int warn_signal;
    bool is_fenced;  /* it may be run again elsewhere, so it must freeze at the fence */
    bool is_elastic; /* it named no memory, so its node asks for more when it needs more */
    struct attempt_booking booking;

    /* Only these change, with `booking.borrowed`, and the time limit, memory and vmem, which only
     * rise. */
    bool frozen; /* by a user or a reclaim */
    struct suspension suspension;
    struct stop stop;
    struct signal_log signals;
};

/* Keeps an earlier reason, unless this one overrides it. The kill can be brought forward but
 * not put off. `cause` may be NULL. */
void order_stop(struct order *order, enum end_reason reason, int signal, usec_t kill_at,
                const char *cause);
/* Takes back a stop for END_RECLAIMED, and no other. */
void order_pardon(struct order *order);
void order_add_signal(struct order *order, int signal, enum signal_target target);
