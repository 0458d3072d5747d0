/* What the leader and a node tell each other, as JSON. Resources go by name, and moments as time
 * left or on the wall clock, since neither positions nor monotonic clocks are shared. A reader
 * passes over members that it does not know. */
#pragma once

#include "agent/node/node.h"
#include "base/json.h"

/* ---- A node about itself ---- */

struct profile {
    int64_t format; /* the latest that its release knows */
    uint64_t incarnation;
    usec_t last_boot_realtime; /* until when its previous boot ran tasks; 0 if it does not say */
    uint64_t policy_digest;
    usec_t lost_after;
    job_id_t last_own_job; /* from before it joined */
    struct resource_names names;
    struct resources capacity;
    bool is_devices[RESOURCE_MAX];
    char fault[512];     /* empty, or why it can start no task */
    bool is_checking;    /* its health-command has given no verdict yet */
    bool config_refused; /* it serves with its last good one */
    bool short_of_memory;
    json_t *leftovers; /* bytes by queue */
};

json_t *profile_to_json(const struct profile *profile);
/* The resources keep their positions in `names`, and new ones follow. -ENOSPC if there are too
 * many. The caller frees `leftovers`. */
int profile_parse(const char *text, const struct resource_names *names, struct profile *ret);

/* ---- The leader to a node ---- */

enum {
    WISHED_SIGNALS_KEPT = 8,
    ORDER_NAME_SIZE = 48,
};

/* What should be true of an attempt. A node may miss any version but the last. */
struct wishes {
    bool borrowed;
    bool frozen;
    enum end_reason stop;
    char stop_cause[256]; /* a sentence for the user, or empty */
    int stop_signal;
    usec_t kill_at; /* monotonic */
    int64_t n_signals;
    int signals[WISHED_SIGNALS_KEPT]; /* the latest, by their number modulo the size */
};

struct order {
    struct attempt_id id;
    uint64_t incarnation; /* of the node that it is for */
    bool is_fenced;
    json_t *terms; /* these and all else that never changes */
    struct wishes wishes;
};

/* `caller` is an attached job's, or NULL. */
int order_make(const struct attempt_launch *launch, const struct resource_names *names,
               uint64_t incarnation, const char *caller, struct order *ret);
int order_parse(const char *text, struct order *ret);
void order_clear(struct order *order);
json_t *order_to_json(const struct order *order);
/* Leaves out the resources that `names` lacks. The queue is borrowed from the order. */
struct attempt_booking order_booking(const struct order *order, const struct resource_names *names);
/* Fills in all but the user, the output and what the job's orders share. */
struct attempt_launch order_launch(const struct order *order, const struct resource_names *names);
usec_t order_placed_realtime(const struct order *order);
const char *order_caller(const struct order *order);
/* Both NULL for an attached task. */
int order_paths(const struct order *order, char **ret_output, char **ret_error);

/* ---- A node to the leader ---- */

struct report {
    pid_t pid; /* 0 until it has started */
    char *cgroup;
    usec_t started_realtime;
    enum end_reason stopping; /* by the node's own decision */
    usec_t kill_at;           /* monotonic */
    bool is_stuck;
    bool has_ended;
    struct attempt_outcome outcome; /* it owns the message, and has no id */
};

json_t *report_to_json(const struct report *report);
int report_parse(const char *text, struct report *ret);
void report_clear(struct report *report);

json_t *usage_to_json(const struct attempt_usage *usage);
struct attempt_usage usage_from_json(const json_t *figures);
