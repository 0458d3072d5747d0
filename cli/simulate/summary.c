#include "cli/simulate/summary.h"

#include "base/array.h"
#include "cli/format/output.h"
#include "cli/format/table.h"
#include "cli/simulate/workload.h"

#include <inttypes.h>

struct waits {
    usec_t mean;
    usec_t median;
    usec_t p95;
    usec_t longest;
};

void summary_clear(struct summary *summary) {
    for (size_t i = 0; i < summary->n_queues; i++)
        free(summary->queues[i].waits);
    free(summary->queues);
}

static int compare_usec(const void *a, const void *b) {
    return COMPARE(*(const usec_t *)a, *(const usec_t *)b);
}

/* By nearest rank. */
static usec_t percentile(const struct queue_summary *queue, size_t percent) {
    return queue->waits[(queue->n_waits * percent + 99) / 100 - 1];
}

static struct waits summarize_waits(struct queue_summary *queue) {
    if (queue->n_waits == 0)
        return (struct waits){0};
    qsort(queue->waits, queue->n_waits, sizeof(*queue->waits), compare_usec);
    __int128 sum = 0;
    for (size_t i = 0; i < queue->n_waits; i++)
        sum += queue->waits[i];
    return (struct waits){(usec_t)(sum / queue->n_waits), percentile(queue, 50),
                          percentile(queue, 95), percentile(queue, 100)};
}

/* The caller frees the waits. */
static struct queue_summary add_up(const struct summary *summary) {
    struct queue_summary total = {.n_jobs = summary->n_without_queue,
                                  .n_rejected = summary->n_without_queue,
                                  .outside = summary->outside_without_queue};
    for (size_t i = 0; i < summary->n_queues; i++) {
        const struct queue_summary *queue = &summary->queues[i];
        total.n_jobs += queue->n_jobs;
        total.n_rejected += queue->n_rejected;
        total.n_finished += queue->n_finished;
        total.n_cancelled += queue->n_cancelled;
        total.n_evictions += queue->n_evictions;
        total.n_suspensions += queue->n_suspensions;
        total.n_observed += queue->n_observed;
        total.n_deadlines_missed += queue->n_deadlines_missed;
        total.cpu_seconds += queue->cpu_seconds;
        total.lost_cpu_seconds += queue->lost_cpu_seconds;
        total.kept_cpu_seconds += queue->kept_cpu_seconds;
        total.outside.cpu_seconds += queue->outside.cpu_seconds;
        total.outside.memory_byte_seconds += queue->outside.memory_byte_seconds;
        total.outside.gpu_seconds += queue->outside.gpu_seconds;
        total.outside.n_reclaimed += queue->outside.n_reclaimed;
        total.outside.n_deadlines_missed += queue->outside.n_deadlines_missed;
        must_succeed(
            ARRAY_RESERVE(total.waits, total.waits_capacity, total.n_waits + queue->n_waits));
        for (size_t j = 0; j < queue->n_waits; j++)
            total.waits[total.n_waits++] = queue->waits[j];
    }
    return total;
}

static uint64_t count_unfinished(const struct queue_summary *queue) {
    return queue->n_jobs - queue->n_rejected - queue->n_finished - queue->n_cancelled;
}

static double use_percent(const struct summary *summary, const struct queue_summary *queue) {
    return summary->offered_cpu_seconds > 0
               ? 100 * queue->cpu_seconds / summary->offered_cpu_seconds
               : 0;
}

static json_t *json_from_count(uint64_t count) {
    return json_integer((json_int_t)count);
}

static json_t *describe_outside(const struct outside_summary *outside) {
    return json_pack("{s{sf sf sf} so so}", "seconds", "cpus", outside->cpu_seconds, "memory",
                     outside->memory_byte_seconds, "gpu", outside->gpu_seconds, "reclaimed",
                     json_from_count(outside->n_reclaimed), "deadlines_missed",
                     json_from_count(outside->n_deadlines_missed));
}

static json_t *describe(const struct summary *summary, struct queue_summary *queue) {
    const struct waits waits = summarize_waits(queue);
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        {"path", queue->path ? json_string(queue->path) : NULL},
        {"jobs", json_from_count(queue->n_jobs)},
        {"finished", json_from_count(queue->n_finished)},
        {"cancelled", json_from_count(queue->n_cancelled)},
        {"rejected", json_from_count(queue->n_rejected)},
        {"unfinished", json_from_count(count_unfinished(queue))},
        {"started_tasks", json_from_count(queue->n_waits)},
        {"mean_wait", json_from_usec(waits.mean)},
        {"median_wait", json_from_usec(waits.median)},
        {"p95_wait", json_from_usec(waits.p95)},
        {"max_wait", json_from_usec(waits.longest)},
        {"cpu_seconds", json_real(queue->cpu_seconds)},
        {"use_percent", json_real(use_percent(summary, queue))},
        {"evictions", json_from_count(queue->n_evictions)},
        {"suspensions", json_from_count(queue->n_suspensions)},
        {"observed_reclaims", json_from_count(queue->n_observed)},
        {"lost_cpu_seconds", json_real(queue->lost_cpu_seconds)},
        {"kept_cpu_seconds", json_real(queue->kept_cpu_seconds)},
        {"deadlines_missed", json_from_count(queue->n_deadlines_missed)},
        {"outside", summary->has_outside_use ? describe_outside(&queue->outside) : NULL},
    };
    json_t *object = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(members); i++)
        if (members[i].value)
            (void)json_object_set_new(object, members[i].key, members[i].value);
    return object;
}

json_t *summary_json(struct summary *summary) {
    json_t *queues = json_array();
    for (size_t i = 0; i < summary->n_queues; i++)
        if (summary->queues[i].path)
            (void)json_array_append_new(queues, describe(summary, &summary->queues[i]));
    struct queue_summary total = add_up(summary);
    json_t *result = json_pack("{so so so}", "ended", json_from_usec(summary->ended), "queues",
                               queues, "total", describe(summary, &total));
    free(total.waits);
    return must(result);
}

static const char *count_text(uint64_t count) {
    return scratch_format("%" PRIu64, count);
}

static const char *count_if_any(uint64_t count) {
    return count > 0 ? count_text(count) : NULL;
}

static const char *wait_text(const struct queue_summary *queue, usec_t wait) {
    return queue->n_waits > 0 ? scratch_format("%s", format_duration(wait).text) : NULL;
}

static const char *cpu_time_text(double seconds) {
    return seconds < 3600 ? scratch_format("%.0fs", seconds)
                          : scratch_format("%.1fh", seconds / 3600);
}

static const char *hours_if_any(double seconds) {
    return seconds > 0 ? scratch_format("%.2f", seconds / 3600) : NULL;
}

static void add_outside_row(struct table *table, const char *name,
                            const struct outside_summary *outside) {
    TABLE_ADD(table, NULL, name, hours_if_any(outside->cpu_seconds),
              hours_if_any(outside->memory_byte_seconds / GIB), hours_if_any(outside->gpu_seconds),
              count_text(outside->n_reclaimed), count_text(outside->n_deadlines_missed));
}

static void print_outside_use(const struct summary *summary) {
    static const struct column columns[] = {
        {"OUTSIDE USE", 0},          {"CPU-H", COLUMN_RIGHT},
        {"GIB-H", COLUMN_RIGHT},     {"GPU-H", COLUMN_RIGHT | COLUMN_IF_USED},
        {"RECLAIMED", COLUMN_RIGHT}, {"MISSED FOR IT", COLUMN_RIGHT},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    for (size_t i = 0; i < summary->n_queues; i++)
        if (summary->queues[i].path)
            add_outside_row(table, summary->queues[i].path, &summary->queues[i].outside);
    add_outside_row(table, "(none)", &summary->outside_without_queue);
    putchar('\n');
    table_print(table);
}

static void add_row(struct table *table, const struct summary *summary,
                    struct queue_summary *queue) {
    const struct waits waits = summarize_waits(queue);
    TABLE_ADD(table, NULL, queue->path ? queue->path : "(all)", count_text(queue->n_jobs),
              count_text(queue->n_finished), count_if_any(queue->n_cancelled),
              count_if_any(queue->n_rejected), count_if_any(count_unfinished(queue)),
              wait_text(queue, waits.mean), wait_text(queue, waits.p95),
              wait_text(queue, waits.longest),
              scratch_format("%.1f%%", use_percent(summary, queue)), count_text(queue->n_evictions),
              count_if_any(queue->n_suspensions), count_if_any(queue->n_observed),
              cpu_time_text(queue->lost_cpu_seconds),
              queue->kept_cpu_seconds > 0 ? cpu_time_text(queue->kept_cpu_seconds) : NULL,
              count_text(queue->n_deadlines_missed));
}

void summary_print(struct summary *summary) {
    static const unsigned if_used = COLUMN_RIGHT | COLUMN_IF_USED;
    static const struct column columns[] = {
        {"QUEUE", 0},
        {"JOBS", COLUMN_RIGHT},
        {"FINISHED", COLUMN_RIGHT},
        {"CANCELLED", if_used},
        {"REJECTED", if_used},
        {"UNFINISHED", if_used},
        {"MEAN-WAIT", COLUMN_RIGHT},
        {"P95-WAIT", COLUMN_RIGHT | COLUMN_EXTRA},
        {"MAX-WAIT", COLUMN_RIGHT | COLUMN_EXTRA},
        {"USE", COLUMN_RIGHT},
        {"EVICTED", COLUMN_RIGHT},
        {"SUSPENDED", if_used},
        {"OBSERVED", if_used},
        {"CPU-LOST", COLUMN_RIGHT},
        {"CPU-KEPT", if_used},
        {"MISSED", COLUMN_RIGHT},
    };
    AUTO(table_free) struct table *table = table_new(columns, ARRAY_SIZE(columns));
    for (size_t i = 0; i < summary->n_queues; i++)
        if (summary->queues[i].path)
            add_row(table, summary, &summary->queues[i]);
    struct queue_summary total = add_up(summary);
    add_row(table, summary, &total);
    table_print(table);
    if (summary->has_outside_use)
        print_outside_use(summary);
    print_line("Simulated %s. Jobs finished: %" PRIu64 " of %" PRIu64 ". Deadlines missed: %" PRIu64
               ".",
               format_duration(summary->ended).text, total.n_finished, total.n_jobs,
               total.n_deadlines_missed);
    free(total.waits);
}
