#include "agent/controller/statistics.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdlib.h>

const usec_t histogram_bounds[HISTOGRAM_BOUNDS] = {
    USEC_PER_MSEC,       5 * USEC_PER_MSEC,    25 * USEC_PER_MSEC, 100 * USEC_PER_MSEC,
    500 * USEC_PER_MSEC, USEC_PER_SEC,         5 * USEC_PER_SEC,   15 * USEC_PER_SEC,
    30 * USEC_PER_SEC,   60 * USEC_PER_SEC,    300 * USEC_PER_SEC, 900 * USEC_PER_SEC,
    3600 * USEC_PER_SEC, 86400 * USEC_PER_SEC,
};

void statistics_release(struct statistics *statistics) {
    HASH_FOREACH (struct queue_statistics, queue, &statistics->queues, by_path)
        free(queue);
    hash_clear(&statistics->queues);
}

void histogram_add(struct histogram *histogram, usec_t duration) {
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && duration > histogram_bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_seconds += (double)MAX(duration, 0) / USEC_PER_SEC;
}

static struct queue_statistics *find_queue(const struct statistics *statistics, const char *path) {
    HASH_FOREACH_MATCH (struct queue_statistics, queue, &statistics->queues, by_path,
                        hash_string(path))
        if (text_equal(queue->path, path))
            return queue;
    return NULL;
}

const struct queue_statistics *statistics_find_queue(const struct statistics *statistics,
                                                     const char *path) {
    return find_queue(statistics, path);
}

/* NULL without memory: the event then goes uncounted. */
static struct queue_statistics *get_queue(struct statistics *statistics, const char *path) {
    struct queue_statistics *queue = find_queue(statistics, path);
    const size_t path_size = strlen(path) + 1;
    if (!queue && (queue = calloc(1, sizeof(*queue) + path_size))) {
        memcpy(queue->path, path, path_size);
        hash_insert(&statistics->queues, &queue->by_path, hash_string(path));
    }
    return queue;
}

void statistics_count_met_claim(struct statistics *statistics, const char *path, usec_t latency) {
    struct queue_statistics *queue = get_queue(statistics, path);
    if (queue)
        histogram_add(&queue->reclaim_latency, latency);
}

void statistics_count_work(struct statistics *statistics, const char *path, bool is_lost,
                           usec_t cpu_time) {
    struct queue_statistics *queue = get_queue(statistics, path);
    if (queue)
        *(is_lost ? &queue->lost_cpu_time : &queue->kept_cpu_time) += cpu_time;
}

void statistics_count_failure(struct statistics *statistics, const char *path,
                              enum end_reason reason) {
    struct queue_statistics *queue = get_queue(statistics, path);
    if (queue)
        queue->n_failures[reason]++;
}

void statistics_count_miss(struct statistics *statistics, const char *path, bool is_for_outside) {
    struct queue_statistics *queue = get_queue(statistics, path);
    if (!queue)
        return;
    queue->n_missed_deadlines++;
    queue->n_missed_for_outside += is_for_outside;
    queue->is_last_miss_for_outside = is_for_outside;
    queue->last_miss = now_monotonic();
}

/* What was spent since the last tick goes to the second of that tick, since the loop slept through
 * any others. */
void statistics_tick(struct statistics *statistics) {
    const int64_t second = now_monotonic() / USEC_PER_SEC;
    if (second == statistics->loop_second)
        return;
    const usec_t total = clock_read(CLOCK_THREAD_CPUTIME_ID);
    statistics->loop_cpu[statistics->loop_second % LOOP_WINDOW_SECONDS] =
        total - statistics->loop_cpu_total;
    for (int64_t idle = MAX(statistics->loop_second + 1, second - LOOP_WINDOW_SECONDS);
         idle < second; idle++)
        statistics->loop_cpu[idle % LOOP_WINDOW_SECONDS] = 0;
    statistics->loop_second = second;
    statistics->loop_cpu_total = total;
}

void statistics_loop_load(const struct statistics *statistics, double *ret_average,
                          double *ret_maximum) {
    usec_t sum = 0;
    usec_t maximum = 0;
    for (size_t i = 0; i < LOOP_WINDOW_SECONDS; i++) {
        sum += statistics->loop_cpu[i];
        maximum = MAX(maximum, statistics->loop_cpu[i]);
    }
    *ret_average = (double)sum / LOOP_WINDOW_SECONDS / USEC_PER_SEC;
    *ret_maximum = (double)maximum / USEC_PER_SEC;
}
