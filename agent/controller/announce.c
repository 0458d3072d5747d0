#include "agent/controller/announce.h"

#include "agent/controller/save.h"
#include "agent/runtime/timer.h"
#include "base/array.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define LIFETIME_USEC (200 * USEC_PER_MSEC)

enum {
    AHEAD_MAX = 1024,
    /* With more announcements than this, a submission or a claim adds none. */
    FEW_FOR_SUBMISSIONS = 16,
    FEW_FOR_CLAIMS = 128,
};

/* Its value is the node's incarnation, then the four numbers of each span. */
static const char setting_name[] = "announced starts";

/* These tasks, by number, of each of these jobs. */
struct span {
    job_id_t first_job;
    job_id_t last_job;
    int64_t first_task;
    int64_t last_task;
};

enum progress {
    UNSAVED,
    BEING_SAVED,
    SAVED,
};

struct announcement {
    struct span span;
    usec_t until; /* monotonic */
    enum progress progress;
};

struct announcer {
    struct announcement *items;
    size_t count;
    size_t capacity;
    sd_event_source *timer;
    uint64_t incarnation;
    uint32_t n_recent_starts; /* halved in each lifetime */
    usec_t halved;            /* monotonic */
};

static struct span span_of(job_id_t job, uint32_t number) {
    return (struct span){job, job, number, number};
}

/* What follows a task is the next of its array, or else the next job. */
static struct span span_ahead(const struct job *job, uint32_t number, uint32_t ahead) {
    struct span span = span_of(job->id, number);
    if (job->indices.count > 1)
        span.last_task += ahead;
    else
        span.last_job += ahead;
    return span;
}

/* The oldest that covers all of `span`, and so a saved one if there is any. */
static struct announcement *find(const struct announcer *announcer, struct span span) {
    for (size_t i = 0; i < announcer->count; i++) {
        const struct span *own = &announcer->items[i].span;
        if (own->first_job <= span.first_job && span.last_job <= own->last_job &&
            own->first_task <= span.first_task && span.last_task <= own->last_task)
            return &announcer->items[i];
    }
    return NULL;
}

/* NULL if there is none. */
static const struct announcement *prolong(struct announcer *announcer, struct span span) {
    struct announcement *item = find(announcer, span);
    if (item)
        item->until = MAX(item->until, now_monotonic() + LIFETIME_USEC);
    return item;
}

static void arm(const struct announcer *announcer) {
    usec_t earliest = USEC_NEVER;
    for (size_t i = 0; i < announcer->count; i++)
        earliest = MIN(earliest, announcer->items[i].until);
    timer_arm(announcer->timer, earliest);
}

static int add(struct controller *controller, struct span span, usec_t expected) {
    struct announcer *announcer = controller->announcer;
    if (ARRAY_RESERVE(announcer->items, announcer->capacity, announcer->count + 1) < 0)
        return -ENOMEM;
    announcer->items[announcer->count++] =
        (struct announcement){span, usec_add(expected, LIFETIME_USEC), UNSAVED};
    save_announcements(controller);
    arm(announcer);
    return 0;
}

/* An attempt is marked for the disk only once it runs. */
static bool needs_announcement(const struct attempt *attempt) {
    return !attempt->job->attachment &&
           (attempt->phase == ATTEMPT_LOADING || attempt->phase == ATTEMPT_LAUNCHING);
}

static void lapse(struct controller *controller) {
    struct announcer *announcer = controller->announcer;
    const usec_t now = now_monotonic();
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        if (needs_announcement(attempt))
            (void)prolong(announcer, span_of(attempt->order.id.job, attempt->task->number));
    size_t n_kept = 0;
    for (size_t i = 0; i < announcer->count; i++)
        if (announcer->items[i].until > now)
            announcer->items[n_kept++] = announcer->items[i];
    if (n_kept < announcer->count)
        save_announcements(controller);
    announcer->count = n_kept;
    arm(announcer);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    lapse(userdata);
    return 0;
}

int announcer_new(struct controller *controller) {
    controller->announcer = calloc(1, sizeof(*controller->announcer));
    if (!controller->announcer)
        return -ENOMEM;
    return MIN(timer_new(controller->event, on_timer, controller, &controller->announcer->timer),
               0);
}

void announcer_free(struct announcer *announcer) {
    if (!announcer)
        return;
    sd_event_source_disable_unref(announcer->timer);
    free(announcer->items);
    free(announcer);
}

/* An attached job does not outlive a power cut. */
static bool is_exempt(const struct controller *controller, const struct job *job) {
    return !controller->options->announces_starts || job->attachment;
}

/* About as many will start in the next moment as have in the last. */
static uint32_t count_start(struct announcer *announcer) {
    const usec_t now = now_monotonic();
    while (announcer->n_recent_starts > 0 && now - announcer->halved >= LIFETIME_USEC) {
        announcer->n_recent_starts /= 2;
        announcer->halved += LIFETIME_USEC;
    }
    if (announcer->n_recent_starts == 0)
        announcer->halved = now;
    const uint32_t n_before = announcer->n_recent_starts++;
    return MIN(n_before, (uint32_t)AHEAD_MAX);
}

int announce_start(struct controller *controller, const struct job *job, uint32_t number) {
    struct announcer *announcer = controller->announcer;
    if (is_exempt(controller, job))
        return 1;
    const uint32_t ahead = count_start(announcer);
    const struct announcement *own = prolong(announcer, span_of(job->id, number));
    const bool may_start = own && own->progress == SAVED;
    /* Renewed halfway, so that the next is on disk before this one is used up. */
    const int r = prolong(announcer, span_ahead(job, number, ahead / 2))
                      ? 0
                      : add(controller, span_ahead(job, number, ahead), now_monotonic());
    return r < 0 ? r : may_start;
}

void announce_submission(struct controller *controller, const struct job *job) {
    const struct span first = span_of(job->id, 0);
    if (!is_exempt(controller, job) && job->n_unmet_dependencies == 0 &&
        controller->announcer->count < FEW_FOR_SUBMISSIONS &&
        !prolong(controller->announcer, first))
        (void)add(controller, first, now_monotonic());
}

void announce_claim(struct controller *controller, job_id_t id, uint32_t index, usec_t due) {
    struct announcer *announcer = controller->announcer;
    const struct job *job = job_find(controller, id);
    uint32_t number;
    if (!job || is_exempt(controller, job) || !task_number(job->indices, index, &number))
        return;
    const struct span span = span_of(id, number);
    if (due != USEC_NEVER) {
        if (announcer->count < FEW_FOR_CLAIMS)
            (void)add(controller, span, due);
        return;
    }
    for (size_t i = 0; i < announcer->count; i++)
        if (memcmp(&announcer->items[i].span, &span, sizeof(span)) == 0)
            announcer->items[i].until = now_monotonic() + LIFETIME_USEC;
    arm(announcer);
}

int announcements_put(const struct controller *controller, struct store_batch *batch) {
    const struct announcer *announcer = controller->announcer;
    AUTO_FREE char *value = NULL;
    size_t size;
    FILE *out = open_memstream(&value, &size);
    if (!out)
        return -ENOMEM;
    (void)fprintf(out, "%" PRIu64, announcer->incarnation);
    for (size_t i = 0; i < announcer->count; i++) {
        struct announcement *item = &announcer->items[i];
        (void)fprintf(out, " %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64, item->span.first_job,
                      item->span.last_job, item->span.first_task, item->span.last_task);
        item->progress = MAX(item->progress, (enum progress)BEING_SAVED);
    }
    const bool is_whole = !ferror(out);
    if (fclose(out) != 0 || !is_whole || !value)
        return -ENOMEM;
    return store_batch_put(batch, TABLE_SETTINGS, &(struct setting_row){setting_name, value});
}

void announcements_saved(struct controller *controller) {
    const struct announcer *announcer = controller->announcer;
    for (size_t i = 0; i < announcer->count; i++)
        if (announcer->items[i].progress == BEING_SAVED)
            announcer->items[i].progress = SAVED;
}

void announcements_close(struct controller *controller) {
    for (size_t i = 0; i < controller->announcer->count; i++)
        controller->announcer->items[i].until = 0;
    lapse(controller);
}

static bool read_span(char **text, struct span *ret_span) {
    int64_t values[4];
    for (size_t i = 0; i < ARRAY_SIZE(values); i++) {
        const char *start = *text;
        values[i] = strtoll(start, text, 10);
        if (*text == start || values[i] < 0)
            return false;
    }
    *ret_span = (struct span){values[0], values[1], values[2], values[3]};
    return true;
}

/* `awaits_save` also keeps a task that is in two spans from passing over two numbers. */
static int pass_over_number(struct controller *controller, struct job *job, uint32_t number) {
    struct task *task;
    const int r = task_get(controller, job, number, &task);
    if (r < 0 || task->attempt || task->awaits_save || job_state_is_final(task->state))
        return r == -ENOENT ? 0 : r;
    task->n_attempts++;
    task->awaits_save = true;
    save_task(controller, task);
    return 0;
}

static int pass_over_numbers(struct controller *controller, struct span span) {
    int r = 0;
    for (job_id_t id = span.first_job; id <= MIN(span.last_job, controller->last_job_id); id++) {
        struct job *job = job_find(controller, id);
        if (!job || job->attachment)
            continue;
        const int64_t last = MIN(span.last_task, (int64_t)job->indices.count - 1);
        for (int64_t number = span.first_task; r == 0 && number <= last; number++)
            r = pass_over_number(controller, job, (uint32_t)number);
    }
    return r;
}

int announcements_recover(struct controller *controller, uint64_t incarnation) {
    if (!controller->options->announces_starts)
        return 0;
    controller->announcer->incarnation = incarnation;
    const char *stored = json_member_text(controller->settings, setting_name);
    char *rest;
    struct span span;
    int r = 0;
    if (stored && strtoull(stored, &rest, 10) != controller->announcer->incarnation)
        while (r == 0 && read_span(&rest, &span))
            r = pass_over_numbers(controller, span);
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        if (r == 0 && needs_announcement(attempt))
            r = add(controller, span_of(attempt->order.id.job, attempt->task->number),
                    now_monotonic());
    save_announcements(controller);
    return r;
}
