/* The node: the half of the agent that starts, limits, freezes and kills attempts on this machine.
 * It knows nothing of jobs or policy, and this header is all that the rest of the agent sees.
 *
 * No call blocks, and none calls back before it returns. What a call was told is recorded before
 * it takes effect, where it outlives a crash of the agent, so the next agent finishes whatever was
 * half done. Every call is safe to repeat, and does nothing for an attempt that has ended. An
 * attempt stays on record until node_forget(). Moments are monotonic unless they say otherwise. */
#pragma once

#include "config/config.h"
#include "model/errand.h"
#include "model/order.h"
#include "model/outside.h"
#include "model/report.h"

#include <systemd/sd-event.h>

struct node;

struct node_events {
    /* Only from node_recover(): an attempt on record, and its order as the record has it. If it has
     * ended, a later report says so. */
    void (*found)(void *userdata, const struct order *order, const struct report *report);
    /* An attempt has started, is being stopped by the node itself, is paged out, needs more
     * memory, is stuck, or has ended. */
    void (*report)(void *userdata, const struct report *report);
    /* node_get_status() has changed. A fault comes before the report that it explains. */
    void (*status_changed)(void *userdata);
};

/* Probes the cgroups and finds or starts the keeper. This alone may block, and it logs its own
 * failures. `state_directory` is absolute, exists and is locked. `config` is borrowed until it is
 * replaced. */
int node_new(sd_event *event, const char *state_directory, const struct config *config,
             const struct node_events *events, void *userdata, struct node **ret_node);
/* Leaves attempts running. A private agent that has none removes its cgroups. */
void node_free(struct node *node);
DEFINE_AUTO(struct node *, node_free);
/* Calls `found` for each attempt on record from this boot, then takes up its work again. */
int node_recover(struct node *node);
/* Whether any attempt is on record, also one that no controller knows. */
bool node_has_attempts(const struct node *node);
void node_set_config(struct node *node, const struct config *config);
/* A file in a list of devices has appeared. Running attempts that do not hold it lose access. */
void node_deny_new_device(const struct node *node, int resource, size_t position);

const struct node_status *node_get_status(const struct node *node);
/* Runs the configured health-command now, and from then on at its interval. */
void node_check_health(struct node *node);

/* Returns the socket on which its verdict comes. Errors include -EAGAIN while the keeper is away or
 * busy, and -EOPNOTSUPP if it is of an earlier release. */
int node_start_errand(const struct node *node, const struct errand *errand);

struct queue_share {
    const char *path; /* parents come before their children */
    int64_t guaranteed_cpus_milli;
    int64_t guaranteed_memory_bytes;
    int64_t ceiling_cpus_milli; /* UNLIMITED if it is the whole node */
};

/* The complete list. A queue that is left out goes once it has no attempt. */
int node_set_shares(struct node *node, const struct queue_share *shares, size_t n_shares);

/* Brings an attempt into line with its order. Only an order with `start` starts one, and only that
 * can fail: -ENOMEM means that the task should go back to wait. Once it has succeeded, the end is
 * sure to be reported, and a later failure comes there, as END_LAUNCH_FAILED. */
int node_apply(struct node *node, const struct order *order);
/* Frees its record, once its outcome is safe on disk. */
void node_forget(struct node *node, struct attempt_id id);

/* The complete list of what is wanted back from outside use. It is not recorded. */
void node_set_outside_orders(struct node *node, const struct outside_order *orders,
                             size_t n_orders);

/* When `due` comes, on CLOCK_BOOTTIME, the attempts with `is_fenced` are frozen, even if the agent
 * is dead by then, and their time limits pause. A later `due` thaws them. 0 is no fence. */
void node_set_fence(struct node *node, usec_t due);
usec_t node_fence(const struct node *node);
/* A random number that changes when the node loses its records, as at a reboot. */
uint64_t node_incarnation(struct node *node);

/* For an attempt that node_recover() did not find: the last moment, on the wall clock, at which the
 * records of the last boot have it running. It is never 0, and may lie before the attempt's start.
 */
usec_t node_last_seen(struct node *node, struct attempt_id id);

/* A live attempt's figures so far; all unknown if there is no such attempt. */
void node_get_usage(struct node *node, struct attempt_id id, struct attempt_usage *ret_usage);

enum enforcement {
    ENFORCED_NOT,
    ENFORCED_BY_AGENT,
    ENFORCED_BY_KERNEL
};

struct node_ability {
    /* "containment", "cpu-shares", "cpu-ceiling", "memory-guarantee", "memory-limit",
     * "process-limit", "devices", "memory-pressure", "process-accounting", "outside-use",
     * "page-out", "outside-gpus", "other-gpus" */
    const char *name;
    enum enforcement enforcement;
    const char *mechanism; /* "cpu.weight", "polling /proc"; NULL if there is none */
    const char *advice;    /* why there is nothing better and how to get it; NULL if best */
};

/* Returns false if there is none at that position. */
bool node_get_ability(struct node *node, size_t position, struct node_ability *ret_ability);
/* "v2", "v1", "hybrid" or "none". */
const char *node_cgroup_layout(const struct node *node);
