#include "agent/controller/save.h"

#include "agent/controller/announce.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/launch-loader.h"
#include "agent/controller/notices.h"
#include "agent/controller/private.h"
#include "agent/controller/queue-history.h"
#include "agent/controller/recent-use.h"
#include "agent/controller/records.h"
#include "agent/controller/restored.h"
#include "agent/controller/stamp.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/crash.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

/* Long enough for a short task's start and end to be one row, and many tasks one sync. */
#define GATHER_USEC (40 * USEC_PER_MSEC)
#define RETRY_USEC USEC_PER_SEC
#define PRUNE_EVERY_USEC (3600 * USEC_PER_SEC)

struct claim_change {
    struct list link;
    struct claim_row row; /* with `due` USEC_NEVER to delete it */
};

struct change_set {
    struct list jobs;
    struct list tasks;
    struct list attempts;
    struct list claims;
    struct list waiters;
    bool has_hosts;
    bool has_announcements;
    bool has_outside_history;
    bool has_recent_use;
};

struct saver {
    struct change_set marked;
    struct change_set under_way;
    struct stamp *stamp;
    sd_event_source *soon;
    sd_event_source *timer;
    usec_t prune_at; /* monotonic */
    bool has_begun;
    bool is_committing;
    bool is_urgent;
    char failure[320];
};

static void change_set_init(struct change_set *set) {
    list_init(&set->jobs);
    list_init(&set->tasks);
    list_init(&set->attempts);
    list_init(&set->claims);
    list_init(&set->waiters);
    set->has_hosts = false;
    set->has_announcements = false;
    set->has_outside_history = false;
    set->has_recent_use = false;
}

static void change_set_append(struct change_set *set, struct change_set *source) {
    list_splice(&set->jobs, &source->jobs);
    list_splice(&set->tasks, &source->tasks);
    list_splice(&set->attempts, &source->attempts);
    list_splice(&set->claims, &source->claims);
    list_splice(&set->waiters, &source->waiters);
    set->has_hosts |= source->has_hosts;
    source->has_hosts = false;
    set->has_announcements |= source->has_announcements;
    source->has_announcements = false;
    set->has_outside_history |= source->has_outside_history;
    source->has_outside_history = false;
    set->has_recent_use |= source->has_recent_use;
    source->has_recent_use = false;
}

/* Marking a task or an attempt marks its job too. */
static bool change_set_is_empty(const struct change_set *set) {
    return list_is_empty(&set->jobs) && list_is_empty(&set->claims) && !set->has_hosts &&
           !set->has_announcements && !set->has_outside_history && !set->has_recent_use;
}

static void arm(struct saver *saver) {
    if (saver->is_committing || !saver->has_begun || change_set_is_empty(&saver->marked))
        return;
    if (saver->is_urgent)
        deferred_arm(saver->soon);
    else if (!timer_is_armed(saver->timer))
        timer_arm(saver->timer, now_monotonic() + (saver->failure[0] ? RETRY_USEC : GATHER_USEC));
}

static void mark(struct list *marked, struct list *link) {
    list_remove(link);
    list_append(marked, link);
}

void save_job(struct controller *controller, struct job *job) {
    mark(&controller->saver->marked.jobs, &job->save_link);
    arm(controller->saver);
}

void save_task(struct controller *controller, struct task *task) {
    mark(&controller->saver->marked.tasks, &task->save_link);
    save_job(controller, task->job);
}

void save_attempt(struct controller *controller, struct attempt *attempt) {
    mark(&controller->saver->marked.attempts, &attempt->save_link);
    save_job(controller, attempt->job);
}

void save_claim(struct controller *controller, job_id_t job, uint32_t task, usec_t due) {
    announce_claim(controller, job, task, due);
    struct claim_change *change = malloc(sizeof(*change));
    if (!change)
        return; /* after a restart the claim then gets a new deadline, or is found to be void */
    change->row = claim_to_row(controller, job, task, due);
    list_append(&controller->saver->marked.claims, &change->link);
    controller->saver->is_urgent |= due != USEC_NEVER;
    arm(controller->saver);
}

void save_hosts(struct controller *controller) {
    controller->saver->marked.has_hosts = true;
    arm(controller->saver);
}

void save_announcements(struct controller *controller) {
    controller->saver->marked.has_announcements = true;
    arm(controller->saver);
}

void save_outside_history(struct controller *controller) {
    controller->saver->marked.has_outside_history = true;
    arm(controller->saver);
}

void save_recent_use(struct controller *controller) {
    controller->saver->marked.has_recent_use = true;
    arm(controller->saver);
}

void save_prune(struct controller *controller) {
    controller->saver->prune_at = 0;
    save_hosts(controller);
}

void save_soon(struct controller *controller) {
    controller->saver->is_urgent = true;
    arm(controller->saver);
}

void save_wait(struct controller *controller, struct save_waiter *waiter) {
    struct saver *saver = controller->saver;
    if (!change_set_is_empty(&saver->marked)) {
        list_append(&saver->marked.waiters, &waiter->link);
        save_soon(controller);
    } else if (saver->is_committing) {
        list_append(&saver->under_way.waiters, &waiter->link);
    } else {
        list_init(&waiter->link);
        waiter->done(waiter, NULL);
    }
}

bool save_has_hosts(const struct controller *controller) {
    return controller->saver->marked.has_hosts || controller->saver->under_way.has_hosts;
}

size_t save_count_jobs(const struct controller *controller) {
    return list_count(&controller->saver->marked.jobs) +
           list_count(&controller->saver->under_way.jobs);
}

const char *save_failure(const struct controller *controller) {
    return controller->saver->failure[0] ? controller->saver->failure : NULL;
}

static int put_job(const struct controller *controller, struct store_batch *batch,
                   const struct job *job) {
    AUTO_FREE char *named = NULL;
    struct job_row row;
    const int r = job_to_row(controller, job, &row, &named);
    return r < 0 ? r : store_batch_put(batch, TABLE_JOBS, &row);
}

static int put_task(struct store_batch *batch, const struct task *task) {
    const struct task_row row = task_to_row(task);
    return store_batch_put(batch, TABLE_TASKS, &row);
}

static int put_attempt(const struct controller *controller, struct store_batch *batch,
                       const struct attempt *attempt) {
    AUTO_FREE char *named = NULL;
    struct attempt_row row;
    const int r = attempt_to_row(controller, attempt, &row, &named);
    return r < 0 ? r : store_batch_put(batch, TABLE_ATTEMPTS, &row);
}

static int put_claim(struct store_batch *batch, const struct claim_row *row) {
    return row->due == USEC_NEVER ? store_batch_delete(batch, TABLE_CLAIMS, row)
                                  : store_batch_put(batch, TABLE_CLAIMS, row);
}

/* A power cut ends attached jobs with their callers, and voids every deadline. */
static bool needs_sync(const struct change_set *set) {
    LIST_FOREACH (struct job, job, &set->jobs, save_link)
        if (!job->attachment)
            return true;
    return set->has_hosts || set->has_announcements;
}

/* NULL without memory. */
static struct store_batch *make_batch(const struct controller *controller,
                                      const struct change_set *set) {
    AUTO(store_batch_free) struct store_batch *batch = store_batch_new();
    bool is_whole = batch != NULL;
    LIST_FOREACH (struct job, job, &set->jobs, save_link)
        is_whole = is_whole && put_job(controller, batch, job) == 0;
    LIST_FOREACH (struct task, task, &set->tasks, save_link)
        is_whole = is_whole && put_task(batch, task) == 0;
    LIST_FOREACH (struct attempt, attempt, &set->attempts, save_link)
        is_whole = is_whole && put_attempt(controller, batch, attempt) == 0;
    LIST_FOREACH (struct claim_change, change, &set->claims, link)
        is_whole = is_whole && put_claim(batch, &change->row) == 0;
    LIST_FOREACH (struct save_waiter, waiter, &set->waiters, link)
        is_whole = is_whole &&
                   (!waiter->launch || store_batch_put(batch, TABLE_LAUNCHES, waiter->launch) == 0);
    if (set->has_hosts)
        is_whole =
            is_whole && hosts_put(controller, batch) == 0 && restored_put(controller, batch) == 0;
    if (set->has_announcements)
        is_whole = is_whole && announcements_put(controller, batch) == 0;
    if (set->has_outside_history)
        is_whole = is_whole && outside_history_put(controller, batch) == 0;
    if (set->has_recent_use)
        is_whole = is_whole && recent_use_put(controller, batch) == 0;
    is_whole = is_whole && queue_history_put(controller, batch, set->has_recent_use) == 0;
    is_whole = is_whole && notices_put(controller, batch) == 0;
    if (needs_sync(set))
        is_whole = is_whole && stamp_put(controller->saver->stamp, batch) == 0;
    return is_whole ? MOVE(batch) : NULL;
}

static void wake_waiters(struct list *waiters, const char *failure) {
    while (!list_is_empty(waiters)) {
        struct save_waiter *waiter = CONTAINER_OF(list_pop(waiters), struct save_waiter, link);
        waiter->done(waiter, failure);
    }
}

static void free_claim_changes(struct list *claims) {
    LIST_FOREACH (struct claim_change, change, claims, link)
        free(change);
    list_init(claims);
}

static void drop_saved_attempts(struct controller *controller, struct list *attempts) {
    LIST_FOREACH (struct attempt, attempt, attempts, save_link) {
        list_remove(&attempt->save_link);
        if (attempt->phase != ATTEMPT_ENDED)
            continue;
        CRASH_POINT("finish-saved");
        attempt->host->ops->forget(attempt->host, attempt->order.id);
        launch_loader_review(controller, attempt->job);
        attempt_remove(controller, attempt);
    }
}

/* Whatever has changed again since the batch was made has left the set. */
static void drop_saved(struct controller *controller, struct change_set *saved) {
    drop_saved_attempts(controller, &saved->attempts);
    free_claim_changes(&saved->claims);
    /* A launch can change other tasks, so take them one at a time. */
    while (!list_is_empty(&saved->tasks)) {
        struct task *task = CONTAINER_OF(list_pop(&saved->tasks), struct task, save_link);
        if (job_state_is_final(task->state)) {
            task_free(controller, task);
        } else if (task->awaits_save) {
            task->awaits_save = false;
            if (task->attempt)
                attempt_proceed(controller, task->attempt);
        }
    }
    LIST_FOREACH (struct job, job, &saved->jobs, save_link) {
        list_remove(&job->save_link);
        if (job->ended == 0)
            continue;
        job_notify_watches(controller, job, true);
        job_free(controller, job);
    }
}

static void mark_again(struct controller *controller, struct change_set *failed) {
    struct saver *saver = controller->saver;
    /* The node's record keeps these outcomes, so waiters can be told before the disk works. */
    LIST_FOREACH (struct job, job, &failed->jobs, save_link)
        if (job->ended != 0)
            job_notify_watches(controller, job, true);
    change_set_append(failed, &saver->marked); /* claims are in order of time */
    change_set_append(&saver->marked, failed);
}

static void note_result(struct controller *controller, const char *failure) {
    struct saver *saver = controller->saver;
    const bool was_failing = saver->failure[0] != '\0';
    (void)snprintf(saver->failure, sizeof(saver->failure), "%s", failure ? failure : "");
    if (failure && !was_failing)
        log_event(EVENT_STORE_FAILING, NULL,
                  "Cannot write the database: %s. Refusing new jobs and starting no task until it "
                  "works again.",
                  failure);
    else if (!failure && was_failing)
        log_event(EVENT_STORE_RECOVERED, NULL, "The database can be written again.");
    if (failure || was_failing)
        hosts_review(controller);
    else
        hosts_review_unsettled(controller);
}

static void on_committed(void *userdata, const struct store_result *result) {
    struct controller *controller = userdata;
    struct saver *saver = controller->saver;
    assert(saver->is_committing);
    struct change_set finished;
    change_set_init(&finished);
    change_set_append(&finished, &saver->under_way);
    saver->is_committing = false;
    if (result->more_to_prune)
        saver->prune_at = 0;

    stamp_note_commit(saver->stamp, !result->failure);
    note_result(controller, result->failure);
    notices_note_commit(controller, !result->failure);
    queue_history_note_commit(controller, !result->failure);
    if (finished.has_announcements && !result->failure)
        announcements_saved(controller);
    if (finished.has_outside_history && !result->failure)
        outside_history_saved(controller);
    /* A later submission may run after one that is refused now, so it must not be saved. */
    if (result->failure)
        list_splice(&finished.waiters, &saver->marked.waiters);
    wake_waiters(&finished.waiters, result->failure);
    if (result->failure)
        mark_again(controller, &finished);
    else
        drop_saved(controller, &finished);
    /* A refused job may have been all there was to write; something must show the disk recover. */
    saver->marked.has_hosts |= result->failure || result->more_to_prune;
    dispatch_soon(controller);
    arm(saver);
}

static int commit(struct controller *controller, struct store_batch *batch) {
    return controller->options->commit
               ? controller->options->commit(controller->userdata, batch, on_committed, controller)
               : store_commit(controller->store, batch, on_committed, controller);
}

static void flush(struct controller *controller) {
    struct saver *saver = controller->saver;
    if (saver->is_committing)
        return;
    timer_arm(saver->timer, USEC_NEVER);
    change_set_append(&saver->under_way, &saver->marked);
    saver->is_urgent = false;
    saver->is_committing = true;
    LIST_FOREACH (struct job, job, &saver->under_way.jobs, save_link)
        job_notify_watches(controller, job, false);

    struct store_batch *batch = make_batch(controller, &saver->under_way);
    if (batch && !needs_sync(&saver->under_way))
        store_batch_skip_sync(batch);
    /* Prune only together with other writes, so an idle agent never wakes for it. */
    if (batch && !saver->failure[0] && now_monotonic() >= saver->prune_at) {
        store_batch_prune(batch, now_realtime() - controller->config->keep_history);
        saver->prune_at = now_monotonic() + PRUNE_EVERY_USEC;
    }
    const int r = batch ? commit(controller, batch) : -ENOMEM;
    if (r < 0)
        on_committed(controller, &(struct store_result){.failure = strerror(-r)});
}

static int on_soon(UNUSED sd_event_source *source, void *userdata) {
    flush(userdata);
    return 0;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    flush(userdata);
    return 0;
}

int saver_new(struct controller *controller) {
    struct saver *saver = calloc(1, sizeof(*saver));
    if (!saver)
        return -ENOMEM;
    change_set_init(&saver->marked);
    change_set_init(&saver->under_way);
    controller->saver = saver;
    int r = deferred_new(controller->event, on_soon, controller, &saver->soon);
    if (r >= 0)
        r = timer_new(controller->event, on_timer, controller, &saver->timer);
    return MIN(r, 0);
}

void saver_free(struct saver *saver) {
    if (!saver)
        return;
    free_claim_changes(&saver->marked.claims);
    free_claim_changes(&saver->under_way.claims);
    sd_event_source_disable_unref(saver->soon);
    sd_event_source_disable_unref(saver->timer);
    stamp_free(saver->stamp);
    free(saver);
}

void save_begin(struct controller *controller) {
    if (controller->options->detects_restore)
        controller->saver->stamp = stamp_open(controller);
    controller->saver->has_begun = true;
    save_hosts(controller); /* shows at once whether the disk works, and prunes */
}

void save_last(struct controller *controller) {
    struct saver *saver = controller->saver;
    if (!saver->has_begun)
        return;
    saver->has_begun = false;
    announcements_close(controller);
    saver->marked.has_outside_history =
        outside_history_count_all(controller, now_monotonic())->count > 0;
    saver->marked.has_recent_use = true;
    notices_note_commit(controller, false); /* like the rest, they are written again */
    change_set_append(&saver->under_way, &saver->marked);
    const bool is_saved =
        !controller->options->commit &&
        store_commit_last(controller->store, make_batch(controller, &saver->under_way));
    wake_waiters(&saver->under_way.waiters, is_saved ? NULL : "the agent is stopping");
    if (is_saved)
        drop_saved_attempts(controller, &saver->under_way.attempts);
}
