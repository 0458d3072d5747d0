/* Adds up the outside use of users and of the units that queues name, for `capsched usage`.
 *
 * A host's use counts as constant until its next status, so no timer is needed. The sums are kept
 * by period: an hour of the clock, or the part of one that this controller has seen, or several
 * hours in which nothing changed. A row is thus only ever written by the controller that began it.
 */
#pragma once

#include "agent/controller/host.h"

/* One holder's use in one period. */
struct outside_sum {
    struct hash_link by_key;
    usec_t started_realtime;
    usec_t ended_realtime;
    bool is_unit;
    bool is_unsaved;
    const char *queue; /* empty for none */
    double cpu_seconds;
    double memory_byte_seconds;
    double gpu_seconds;
    char name[];
};

struct outside_sum *outside_sum_find(const struct hash_table *sums, usec_t started_realtime,
                                     bool is_unit, const char *name, const char *queue);
/* The same, but it adds one of zero if there is none. NULL without memory. */
struct outside_sum *outside_sum_get(struct hash_table *sums, usec_t started_realtime, bool is_unit,
                                    const char *name, const char *queue);
void outside_sums_clear(struct hash_table *sums);

struct outside_history {
    struct hash_table sums; /* of the present period, and of those that are not saved yet */
    usec_t period_started;  /* this and the next two are monotonic */
    usec_t period_ends;
    usec_t save_due;
    usec_t period_started_realtime;
};

/* Counts the host's outside use up to `now`. To be called before that, or its condition, changes.
 */
void outside_history_count_host(struct host *host, usec_t now);
/* Counts all hosts', and gives the sums that are in memory. They replace the stored rows of their
 * keys. */
const struct hash_table *outside_history_count_all(struct controller *controller, usec_t now);
/* Has it saved if that is due. The loop wakes anyway while there is outside use, to read it. */
void outside_history_tick(struct controller *controller, usec_t now);

int outside_history_put(const struct controller *controller, struct store_batch *batch);
void outside_history_saved(struct controller *controller);
