#include "sched/history.h"

#include "base/text.h"
#include "sched/internal.h"

struct amounts {
    int64_t of[CURVE_COUNT][SAMPLED_COUNT];
};

struct open_sample {
    struct sample sample;
    bool is_steady; /* the queue's present amounts have held throughout, and nothing has happened */
};

struct ended_sample {
    struct list link;
    uint64_t version;
    struct sample sample;
    char path[];
};

/* One path of the tree. A leaf that has become a parent drains beside it, so a path can be both. */
struct sampled_queue {
    struct hash_link by_path;
    struct sampled_queue *parent;
    uint64_t version;
    bool is_present;
    struct amounts of_leaf; /* without a guarantee, since a parent's is not its children's sum */
    struct amounts total;
    struct open_sample open[SAMPLE_STEP_COUNT];
    char path[];
};

struct history {
    struct hash_table queues;
    struct list ended[SAMPLE_STEP_COUNT];
    uint64_t version;
    uint64_t bounds_version; /* the core's, when all queues were last read; 0 to read them again */
};

struct history *history_new(void) {
    struct history *history = calloc(1, sizeof(*history));
    for (size_t step = 0; history && step < SAMPLE_STEP_COUNT; step++)
        list_init(&history->ended[step]);
    return history;
}

void history_free(struct history *history) {
    if (!history)
        return;
    history_forget(history, UINT64_MAX, 0);
    HASH_FOREACH (struct sampled_queue, queue, &history->queues, by_path)
        free(queue);
    hash_clear(&history->queues);
    free(history);
}

/* ---- One queue's samples ---- */

static void lengthen(struct sample *sample, const struct amounts *amounts, usec_t until) {
    if (until <= sample->ended)
        return;
    const double seconds = (double)(until - sample->ended) / USEC_PER_SEC;
    for (int curve = 0; curve < CURVE_COUNT; curve++)
        for (int r = 0; r < SAMPLED_COUNT; r++)
            sample->seconds[curve][r] += (double)amounts->of[curve][r] * seconds;
    sample->ended = until;
}

static struct open_sample begin_sample(usec_t moment) {
    return (struct open_sample){.sample = {.started = moment, .ended = moment}, .is_steady = true};
}

/* The next one begins where it ends. */
static void end_sample(struct history *history, struct sampled_queue *queue, size_t step) {
    const struct sample *sample = &queue->open[step].sample;
    LIST_FOREACH (struct ended_sample, old, &history->ended[step], link) {
        if (sample->ended - old->sample.ended <= sample_steps[step].kept)
            break;
        list_remove(&old->link);
        free(old);
    }
    const size_t path_size = strlen(queue->path) + 1;
    struct ended_sample *ended = malloc(sizeof(*ended) + path_size);
    if (ended) {
        *ended = (struct ended_sample){.version = ++history->version, .sample = *sample};
        memcpy(ended->path, queue->path, path_size);
        list_append(&history->ended[step], &ended->link);
    }
    queue->open[step] = begin_sample(sample->ended);
}

static usec_t start_of_step(usec_t moment, size_t step) {
    return moment - moment % sample_steps[step].length;
}

static void advance(struct history *history, struct sampled_queue *queue, usec_t now) {
    for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++) {
        struct open_sample *open = &queue->open[step];
        const usec_t ends = start_of_step(open->sample.started, step) + sample_steps[step].length;
        if (!open->is_steady && now >= ends) {
            lengthen(&open->sample, &queue->total, ends);
            end_sample(history, queue, step);
        }
        lengthen(&open->sample, &queue->total, now);
    }
}

/* Leaves each open sample within the present step, so that it can take a change. */
static void prepare_change(struct history *history, struct sampled_queue *queue, usec_t now) {
    advance(history, queue, now);
    for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++) {
        struct open_sample *open = &queue->open[step];
        if (open->is_steady && open->sample.started < start_of_step(now, step)) {
            *open = begin_sample(open->sample.started);
            lengthen(&open->sample, &queue->total, start_of_step(now, step));
            end_sample(history, queue, step);
            lengthen(&open->sample, &queue->total, now);
        }
        open->is_steady = false;
    }
    queue->version = ++history->version;
}

/* ---- The tree ---- */

static struct sampled_queue *find_queue(const struct history *history, const char *path,
                                        size_t length) {
    HASH_FOREACH_MATCH (struct sampled_queue, queue, &history->queues, by_path,
                        hash_bytes(path, length))
        if (strncmp(queue->path, path, length) == 0 && queue->path[length] == '\0')
            return queue;
    return NULL;
}

/* For the first `length` bytes of the path. NULL without memory. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the queue tree */
static struct sampled_queue *get_queue(struct history *history, const char *path, size_t length,
                                       usec_t now) {
    struct sampled_queue *queue = find_queue(history, path, length);
    if (queue)
        return queue;
    const char *dot = memrchr(path, '.', length);
    struct sampled_queue *parent =
        length > 0 ? get_queue(history, path, dot ? (size_t)(dot - path) : 0, now) : NULL;
    queue = parent || length == 0 ? calloc(1, sizeof(*queue) + length + 1) : NULL;
    if (!queue)
        return NULL;
    queue->parent = parent;
    queue->version = ++history->version;
    memcpy(queue->path, path, length);
    for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++)
        queue->open[step] = begin_sample(now);
    hash_insert(&history->queues, &queue->by_path, hash_bytes(path, length));
    return queue;
}

static void remove_queue(struct history *history, struct sampled_queue *queue, usec_t now) {
    advance(history, queue, now);
    for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++)
        if (queue->open[step].sample.started < now)
            end_sample(history, queue, step);
    hash_remove(&history->queues, &queue->by_path);
    free(queue);
}

static void set_leaf(struct history *history, struct sampled_queue *leaf,
                     const struct amounts *amounts, usec_t now) {
    if (memcmp(&leaf->of_leaf, amounts, sizeof(*amounts)) == 0)
        return;
    for (struct sampled_queue *queue = leaf; queue; queue = queue->parent) {
        prepare_change(history, queue, now);
        /* Wraps around, as the core's sums do. */
        for (int curve = 0; curve < CURVE_COUNT; curve++)
            for (int r = 0; r < SAMPLED_COUNT; r++)
                queue->total.of[curve][r] = (int64_t)((uint64_t)queue->total.of[curve][r] +
                                                      (uint64_t)amounts->of[curve][r] -
                                                      (uint64_t)leaf->of_leaf.of[curve][r]);
    }
    leaf->of_leaf = *amounts;
}

static void pick_resources(const struct sched *sched, const struct resources *resources,
                           int64_t ret_amounts[SAMPLED_COUNT]) {
    const int gpu = resource_find(&sched->policy->resource_names, "gpu");
    ret_amounts[SAMPLED_CPUS] = resources->amount[RESOURCE_CPUS];
    ret_amounts[SAMPLED_MEMORY] = resources->amount[RESOURCE_MEMORY];
    ret_amounts[SAMPLED_GPUS] = gpu < 0 ? 0 : resources->amount[gpu];
}

static void set_guarantee(struct history *history, const struct sched *sched,
                          struct sampled_queue *queue, const struct resources *guarantee,
                          usec_t now) {
    int64_t amounts[SAMPLED_COUNT];
    pick_resources(sched, guarantee, amounts);
    if (memcmp(queue->total.of[CURVE_GUARANTEED], amounts, sizeof(amounts)) == 0)
        return;
    prepare_change(history, queue, now);
    memcpy(queue->total.of[CURVE_GUARANTEED], amounts, sizeof(amounts));
}

static struct amounts read_leaf(const struct sched *sched, const struct queue *leaf) {
    struct amounts amounts = {0};
    if (!leaf)
        return amounts;
    struct sched_queue_report report;
    queue_describe(leaf, &report);
    queue_describe_drained(sched, leaf, &report);
    pick_resources(sched, &report.used, amounts.of[CURVE_USED]);
    pick_resources(sched, &report.borrowed, amounts.of[CURVE_BORROWED]);
    pick_resources(sched, &report.outside, amounts.of[CURVE_OUTSIDE]);
    pick_resources(sched, &report.waiting, amounts.of[CURVE_WAITING]);
    return amounts;
}

static struct resources read_guarantee(const struct sched *sched, const char *path) {
    const bool is_drained = sched_is_drained(sched);
    if (!path[0])
        return is_drained ? sched->known_capacity : sched->capacity;
    const struct queue *queue = queue_find(sched, path, true);
    if (!queue || !queue->policy)
        queue = queue_find(sched, path, false);
    if (!queue || !queue->policy)
        return (struct resources){0};
    return (is_drained ? sched->known_bounds : sched->bounds)[queue->position].guarantee;
}

/* These return false for a lack of memory. */
static bool follow_all(struct history *history, const struct sched *sched, usec_t now) {
    HASH_FOREACH (struct sampled_queue, queue, &history->queues, by_path)
        queue->is_present = false;
    for (size_t i = 0; i < sched->n_queues; i++) {
        const char *path = sched->queues[i]->path;
        if (queue_has_drained(sched->queues[i]))
            continue;
        struct sampled_queue *queue = get_queue(history, path, strlen(path), now);
        if (!queue)
            return false;
        for (; queue; queue = queue->parent)
            queue->is_present = true;
    }
    HASH_FOREACH (struct sampled_queue, queue, &history->queues, by_path) {
        const struct amounts amounts = read_leaf(sched, queue_find(sched, queue->path, true));
        const struct resources guarantee = read_guarantee(sched, queue->path);
        set_leaf(history, queue, &amounts, now);
        set_guarantee(history, sched, queue, &guarantee, now);
    }
    HASH_FOREACH (struct sampled_queue, queue, &history->queues, by_path)
        if (!queue->is_present)
            remove_queue(history, queue, now);
    return true;
}

static bool follow_leaf(struct history *history, const struct sched *sched,
                        const struct queue *leaf, usec_t now) {
    struct sampled_queue *queue = get_queue(history, leaf->path, strlen(leaf->path), now);
    const struct amounts amounts = read_leaf(sched, leaf);
    if (queue)
        set_leaf(history, queue, &amounts, now);
    return queue;
}

void history_follow(struct history *history, struct sched *sched, usec_t now) {
    if (sched->bounds_are_stale)
        return; /* the core's next actions renew them, and are due */
    const bool is_all = history->bounds_version != sched->bounds_version;
    bool is_whole = !is_all || follow_all(history, sched, now);
    history->bounds_version = sched->bounds_version;
    LIST_FOREACH (struct queue, leaf, &sched->root.unsampled_link, unsampled_link) {
        list_remove(&leaf->unsampled_link);
        is_whole = is_whole && (is_all || follow_leaf(history, sched, leaf, now));
    }
    if (!is_whole)
        history_interrupt(history, now);
}

void history_count(struct history *history, const char *path, enum sampled_event event,
                   usec_t now) {
    for (struct sampled_queue *queue = find_queue(history, path, strlen(path)); queue;
         queue = queue->parent) {
        prepare_change(history, queue, now);
        for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++)
            queue->open[step].sample.n_events[event]++;
    }
}

void history_interrupt(struct history *history, usec_t now) {
    HASH_FOREACH (struct sampled_queue, queue, &history->queues, by_path)
        remove_queue(history, queue, now);
    history->bounds_version = 0;
}

/* ---- Reading ---- */

uint64_t history_version(const struct history *history) {
    return history->version;
}

int history_visit(struct history *history, usec_t now, uint64_t changed_after,
                  history_visitor *visit, void *userdata) {
    int r = 0;
    HASH_FOREACH (struct sampled_queue, queue, &history->queues, by_path) {
        if (queue->version <= changed_after)
            continue;
        advance(history, queue, now);
        for (size_t step = 0; r >= 0 && step < SAMPLE_STEP_COUNT; step++)
            r = visit(queue->path, step, &queue->open[step].sample, userdata);
    }
    for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++)
        LIST_FOREACH (const struct ended_sample, ended, &history->ended[step], link)
            if (r >= 0)
                r = visit(ended->path, step, &ended->sample, userdata);
    return r;
}

void history_forget(struct history *history, uint64_t version, usec_t ended_before) {
    for (size_t step = 0; step < SAMPLE_STEP_COUNT; step++)
        LIST_FOREACH (struct ended_sample, ended, &history->ended[step], link)
            if (ended->version <= version || ended->sample.ended < ended_before) {
                list_remove(&ended->link);
                free(ended);
            }
}

struct drawing {
    struct chart *chart;
    size_t step;
};

static int offer_sample(const char *path, size_t step, UNUSED const struct sample *sample,
                        void *userdata) {
    const struct drawing *drawing = userdata;
    return step == drawing->step ? chart_offer(drawing->chart, path) : 0;
}

static int add_sample(const char *path, size_t step, const struct sample *sample, void *userdata) {
    const struct drawing *drawing = userdata;
    if (step == drawing->step)
        chart_add(drawing->chart, path, sample, sample->ended - sample->started);
    return 0;
}

json_t *history_json(struct history *history, usec_t since, usec_t now, size_t max_points) {
    const struct chart_axis axis = chart_axis_for(since, MAX(now, since + 1), now, max_points);
    AUTO(chart_free) struct chart *chart = chart_new(&axis, "");
    struct drawing drawing = {chart, axis.sample_step};
    if (!chart || history_visit(history, now, 0, offer_sample, &drawing) < 0 ||
        chart_choose(chart) < 0 || history_visit(history, now, 0, add_sample, &drawing) < 0)
        return NULL;
    return chart_json(chart, now);
}
