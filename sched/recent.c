/* Keeps the record of recent use.
 *
 * Events come without a time, so they only list the records that they change. The next call for
 * actions has the time: it adds the use that held until then, and takes the new one. */
#include "base/text.h"
#include "sched/internal.h"

#include <math.h>

/* A record that nobody uses is dropped below this part of what the nodes have offered. */
#define FADED 1e-7
/* The weight of the latest run in a user's typical one. */
#define LATEST_RUN_WEIGHT 0.125

enum {
    ALL_FORGOTTEN = 64 /* half-lives */
};

static uint64_t hash_names(const char *queue, const char *user) {
    return hash_u64(hash_string(queue) + 3 * hash_string(user));
}

int record_acquire(struct sched *sched, const char *queue, const char *user, struct record **ret) {
    const uint64_t hash = hash_names(queue, user);
    HASH_FOREACH_MATCH (struct record, known, &sched->records, link, hash)
        if (text_equal(known->queue, queue) && text_equal(known->user, user)) {
            *ret = known;
            return 0;
        }
    const size_t queue_size = strlen(queue) + 1;
    const size_t user_size = strlen(user) + 1;
    struct record *record = calloc(1, sizeof(*record) + queue_size + user_size);
    if (!record)
        return -ENOMEM;
    memcpy(record->queue, queue, queue_size);
    record->user = memcpy(record->queue + queue_size, user, user_size);
    record->moment = USEC_NEVER;
    list_init(&record->changed_link);
    list_append(&sched->all_records, &record->all_link);
    hash_insert(&sched->records, &record->link, hash);
    *ret = record;
    return 0;
}

void record_free(struct sched *sched, struct record *record) {
    hash_remove(&sched->records, &record->link);
    list_remove(&record->changed_link);
    list_remove(&record->all_link);
    free(record);
}

/* What is left at `now` of the weight that the record had when it was last brought up to date. This
 * is exp2() to within a thousandth, without making every command load the math library. */
static double weight_left(const struct sched *sched, const struct record *record, usec_t now) {
    if (now <= record->moment)
        return 1;
    const double halvings = (double)(now - record->moment) / (double)sched->policy->half_life;
    if (halvings >= ALL_FORGOTTEN)
        return 0;
    const unsigned whole = (unsigned)halvings;
    const double x = (halvings - whole) * M_LN2;
    const double growth =
        1 + x * (1 + x * (1.0 / 2 + x * (1.0 / 6 + x * (1.0 / 24 + x * (1.0 / 120)))));
    return 1 / (growth * (double)(UINT64_C(1) << whole));
}

static double blend(const struct recent *recent, double left) {
    return recent->average * left + recent->present * (1 - left);
}

double record_average(const struct sched *sched, const struct record *record, size_t resource) {
    return blend(&record->of[resource], weight_left(sched, record, sched->now));
}

static int64_t present_use(const struct sched *sched, const struct record *record, size_t r) {
    const struct queue_user *queue_user = record->queue_user;
    if (queue_user)
        return queue_user_holding(queue_user, r) -
               (queue_user->count[COUNT_CLAIMS] > 0 ? queue_user->claimed.amount[r] : 0);
    if (record->leaf)
        return record->leaf->account[r].tally[TALLY_USED];
    return record == sched->root.record ? sched->capacity.amount[r] : 0;
}

static void take_ended_runs(struct record *record, usec_t now) {
    const double mean = MAX((double)now - record->ended_starts / record->n_ended, 1);
    const double weight = record->typical_run > 0 ? LATEST_RUN_WEIGHT : 1;
    record->typical_run += (usec_t)((mean - (double)record->typical_run) * weight);
    record->ended_starts = 0;
    record->n_ended = 0;
}

void records_update(struct sched *sched) {
    struct record *record;
    while ((record = LIST_FIRST(&sched->changed_records, struct record, changed_link))) {
        const double left = weight_left(sched, record, sched->now);
        record->resources |= sched->resources_in_use;
        MASK_FOREACH (r, record->resources)
            record->of[r] =
                (struct recent){blend(&record->of[r], left), (double)present_use(sched, record, r)};
        record->moment = sched->now;
        if (record->n_ended > 0)
            take_ended_runs(record, sched->now);
        list_remove(&record->changed_link);
    }
}

void record_note_end(const struct sched_run *run) {
    struct record *record = run->queue_user->record;
    if (run->is_killed || run->is_warned || run_is_suspended(run))
        return;
    record->ended_starts += (double)(run->started + run->suspended_for);
    record->n_ended++;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the queue tree */
double queue_recent(const struct sched *sched, const struct queue *queue, size_t resource) {
    if (queue->is_leaf)
        return record_average(sched, queue->record, resource);
    double sum = 0;
    SORTED_ARRAY_FOREACH_ALL (const struct queue, child, &queue->children)
        sum += queue_recent(sched, child, resource);
    return sum;
}

double recent_amount(const struct sched *sched, double average, size_t resource) {
    const double offered = record_average(sched, sched->root.record, resource);
    return offered > 0 ? average / offered * (double)sched->capacity.amount[resource] : 0;
}

int64_t recent_rounded(const struct sched *sched, double average, size_t resource) {
    return (int64_t)(2 * recent_amount(sched, average, resource) + 1) / 2;
}

static bool has_faded(const struct sched *sched, const struct record *record,
                      const struct sched_recent_use *use) {
    if (record->queue_user || record->leaf || record == sched->root.record ||
        !list_is_empty(&record->changed_link))
        return false;
    MASK_FOREACH (r, record->resources)
        if (use->average[r] > FADED * record_average(sched, sched->root.record, r))
            return false;
    return true;
}

int sched_recent_use_visit(struct sched *sched, usec_t now,
                           int (*visit)(const struct sched_recent_use *use, void *userdata),
                           void *userdata) {
    LIST_FOREACH (struct record, record, &sched->all_records, all_link) {
        struct sched_recent_use use = {.queue = record->queue[0] ? record->queue : NULL,
                                       .user = record->user[0] ? record->user : NULL,
                                       .typical_run = record->typical_run};
        const double left = weight_left(sched, record, now);
        MASK_FOREACH (r, record->resources)
            use.average[r] = blend(&record->of[r], left);
        if (has_faded(sched, record, &use)) {
            record_free(sched, record);
            continue;
        }
        const int r = visit(&use, userdata);
        if (r < 0)
            return r;
    }
    return 0;
}

int sched_recent_use_restore(struct sched *sched, const struct sched_recent_use *use) {
    struct record *record;
    if (record_acquire(sched, use->queue ?: "", use->user ?: "", &record) < 0)
        return -ENOMEM;
    for (int r = 0; r < RESOURCE_MAX; r++) {
        record->of[r].average = use->average[r];
        record->resources |= use->average[r] > 0 ? RESOURCE_BIT(r) : 0;
    }
    record->typical_run = use->typical_run;
    record->moment = USEC_NEVER;
    record_touch(sched, record);
    return 0;
}
