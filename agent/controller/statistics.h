/* What the agent has counted and timed since it started, for the metrics. */
#pragma once

#include "base/hash.h"
#include "base/units.h"
#include "base/vocabulary.h"

enum {
    HISTOGRAM_BOUNDS = 14,
    LOOP_WINDOW_SECONDS = 60
};

extern const usec_t histogram_bounds[HISTOGRAM_BOUNDS];

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* each by itself; the last is above every bound */
    double sum_seconds;
};

struct queue_statistics {
    struct hash_link by_path;
    struct histogram reclaim_latency;      /* from a claim's opening to its task's placement */
    usec_t lost_cpu_time;                  /* as booked by attempts that were reclaimed */
    usec_t kept_cpu_time;                  /* by the others, before their last suspension */
    uint64_t n_failures[END_REASON_COUNT]; /* of attempts */
    uint64_t n_missed_deadlines;
    uint64_t n_missed_for_outside; /* a part of those */
    usec_t last_miss;              /* monotonic */
    bool is_last_miss_for_outside;
    char path[];
};

struct statistics {
    usec_t started_realtime;
    struct histogram allocation_delay; /* from submission or requeueing to placement */
    struct histogram launch_delay;     /* from there until the node has the order */
    struct histogram startup_delay;    /* from there until the process exists */
    struct hash_table queues;

    /* The loop thread's CPU time in each of the last seconds, by the second modulo the window. */
    usec_t loop_cpu[LOOP_WINDOW_SECONDS];
    int64_t loop_second;
    usec_t loop_cpu_total;
};

void statistics_release(struct statistics *statistics);
void histogram_add(struct histogram *histogram, usec_t duration);

/* NULL if nothing was counted for it. */
const struct queue_statistics *statistics_find_queue(const struct statistics *statistics,
                                                     const char *path);
void statistics_count_met_claim(struct statistics *statistics, const char *path, usec_t latency);
void statistics_count_work(struct statistics *statistics, const char *path, bool is_lost,
                           usec_t cpu_time);
void statistics_count_failure(struct statistics *statistics, const char *path,
                              enum end_reason reason);
void statistics_count_miss(struct statistics *statistics, const char *path, bool is_for_outside);

/* To be called on the loop's thread after each iteration. It needs no timer of its own. */
void statistics_tick(struct statistics *statistics);
/* In CPUs, over the last whole seconds. */
void statistics_loop_load(const struct statistics *statistics, double *ret_average,
                          double *ret_maximum);
