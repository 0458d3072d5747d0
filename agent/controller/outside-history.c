#include "agent/controller/outside-history.h"

#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "base/text.h"
#include "sched/outside.h"

#define HOUR_USEC (3600 * USEC_PER_SEC)
#define SAVE_EVERY_USEC (300 * USEC_PER_SEC)

enum {
    FORMAT_OUTSIDE_USE = 2
};

static uint64_t hash_key(usec_t started_realtime, const char *name) {
    return hash_string(name) ^ hash_u64((uint64_t)started_realtime);
}

struct outside_sum *outside_sum_find(const struct hash_table *sums, usec_t started_realtime,
                                     bool is_unit, const char *name, const char *queue) {
    HASH_FOREACH_MATCH (struct outside_sum, sum, sums, by_key, hash_key(started_realtime, name))
        if (sum->started_realtime == started_realtime && sum->is_unit == is_unit &&
            text_equal(sum->name, name) && text_equal(sum->queue, queue))
            return sum;
    return NULL;
}

struct outside_sum *outside_sum_get(struct hash_table *sums, usec_t started_realtime, bool is_unit,
                                    const char *name, const char *queue) {
    struct outside_sum *sum = outside_sum_find(sums, started_realtime, is_unit, name, queue);
    if (sum)
        return sum;
    const size_t name_size = strlen(name) + 1;
    const size_t queue_size = strlen(queue) + 1;
    sum = malloc(sizeof(*sum) + name_size + queue_size);
    if (!sum)
        return NULL;
    *sum = (struct outside_sum){.started_realtime = started_realtime, .is_unit = is_unit};
    sum->queue = memcpy(mempcpy(sum->name, name, name_size), queue, queue_size);
    hash_insert(sums, &sum->by_key, hash_key(started_realtime, name));
    return sum;
}

void outside_sums_clear(struct hash_table *sums) {
    HASH_FOREACH (struct outside_sum, sum, sums, by_key)
        free(sum);
    hash_clear(sums);
}

/* `until` is within the present period. */
static void count_until(struct host *host, usec_t until) {
    struct outside_history *history = &host->controller->outside_history;
    const double seconds = (double)(until - host->outside_counted_until) / USEC_PER_SEC;
    if (seconds <= 0)
        return;
    host->outside_counted_until = until;
    if (host->condition != NODE_ACTIVE && host->condition != NODE_UNHEALTHY)
        return;
    const struct outside_use *use = sched_node_outside(host->scheduled);
    for (size_t i = 0; i < use->n_holders; i++) {
        const struct outside_holder *holder = &use->holders[i];
        if (holder->kind != HOLDER_USER && !holder->queue)
            continue;
        struct outside_sum *sum = outside_sum_get(&history->sums, history->period_started_realtime,
                                                  holder->kind != HOLDER_USER, holder->name,
                                                  holder->queue ? holder->queue : "");
        if (!sum)
            continue; /* these seconds go uncounted */
        sum->ended_realtime =
            MAX(sum->ended_realtime, sum->started_realtime + (until - history->period_started));
        sum->is_unsaved = true;
        sum->cpu_seconds += (double)holder->cpus_milli / MILLI * seconds;
        sum->memory_byte_seconds += (double)holder->memory_bytes * seconds;
        sum->gpu_seconds += __builtin_popcountll(holder->gpus) * seconds;
    }
}

static void count_all_until(const struct controller *controller, usec_t until) {
    LIST_FOREACH (struct host, host, &controller->hosts, link)
        count_until(host, until);
}

/* Ends on the last full hour before `now`, or else on the next one. Lengths go by the monotonic
 * clock, so that setting the other counts no use. */
static void begin_period(struct outside_history *history, usec_t started, usec_t now) {
    const usec_t realtime = now_realtime() - (now_monotonic() - started);
    /* The clocks drift apart, so a period may begin a moment before its hour. */
    const usec_t first_hour =
        started + HOUR_USEC + USEC_PER_SEC - (realtime + USEC_PER_SEC) % HOUR_USEC;
    history->period_started = started;
    history->period_started_realtime = realtime;
    history->period_ends = first_hour + MAX(now - first_hour, 0) / HOUR_USEC * HOUR_USEC;
}

static void follow_clock(struct controller *controller, usec_t now) {
    struct outside_history *history = &controller->outside_history;
    if (history->period_ends == 0) {
        begin_period(history, now, now);
        history->save_due = now + SAVE_EVERY_USEC;
    }
    while (now > history->period_ends) {
        count_all_until(controller, history->period_ends);
        begin_period(history, history->period_ends, now);
    }
}

/* While a node of the first release is in the cluster, memory holds the whole history. */
static void save_or_prune(struct controller *controller) {
    struct hash_table *sums = &controller->outside_history.sums;
    const struct controller_options *options = controller->options;
    if (!options->require_format ||
        !options->require_format(controller->userdata, FORMAT_OUTSIDE_USE)) {
        save_outside_history(controller);
        return;
    }
    HASH_FOREACH (struct outside_sum, sum, sums, by_key)
        if (now_realtime() - sum->ended_realtime > controller->config->keep_history) {
            hash_remove(sums, &sum->by_key);
            free(sum);
        }
}

void outside_history_count_host(struct host *host, usec_t now) {
    follow_clock(host->controller, now);
    count_until(host, now);
}

void outside_history_tick(struct controller *controller, usec_t now) {
    struct outside_history *history = &controller->outside_history;
    if (now < history->save_due || !controller->has_recovered)
        return;
    history->save_due = now + SAVE_EVERY_USEC;
    if (outside_history_count_all(controller, now)->count > 0)
        save_or_prune(controller);
}

const struct hash_table *outside_history_count_all(struct controller *controller, usec_t now) {
    follow_clock(controller, now);
    count_all_until(controller, now);
    return &controller->outside_history.sums;
}

/* A node's figures may be anything. */
static int64_t to_column(double value) {
    return (int64_t)MIN(MAX(value, 0), 9e18);
}

int outside_history_put(const struct controller *controller, struct store_batch *batch) {
    int r = 0;
    HASH_FOREACH (struct outside_sum, sum, &controller->outside_history.sums, by_key) {
        const struct outside_row row = {
            .started = sum->started_realtime,
            .is_unit = sum->is_unit,
            .name = sum->name,
            .queue = sum->queue,
            .ended = sum->ended_realtime,
            .cpu_time = to_column(sum->cpu_seconds * USEC_PER_SEC),
            .memory_kib_seconds = to_column(sum->memory_byte_seconds / KIB),
            .gpu_time = to_column(sum->gpu_seconds * USEC_PER_SEC),
        };
        if (r == 0)
            r = store_batch_put(batch, TABLE_OUTSIDE_USE, &row);
        sum->is_unsaved = false;
    }
    return r;
}

void outside_history_saved(struct controller *controller) {
    struct outside_history *history = &controller->outside_history;
    HASH_FOREACH (struct outside_sum, sum, &history->sums, by_key)
        if (!sum->is_unsaved && sum->started_realtime != history->period_started_realtime) {
            hash_remove(&history->sums, &sum->by_key);
            free(sum);
        }
}
