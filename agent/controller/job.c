#include "agent/controller/job.h"

#include "agent/controller/attachment.h"
#include "agent/controller/dependency.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/notices.h"
#include "agent/controller/obstacle.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "agent/controller/start-time.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/launch.h"
#include "model/requeue.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>

uint64_t owner_hash(const struct controller *controller, uid_t uid, const char *name) {
    return controller->options->users_by_name ? hash_string(name) : hash_u64(uid);
}

static struct owner *owner_acquire(struct controller *controller, uid_t uid, const char *name) {
    HASH_FOREACH_MATCH (struct owner, known, &controller->owners, by_user,
                        owner_hash(controller, uid, name)) {
        if (known->uid == uid && text_equal(known->name, name)) {
            known->n_jobs++;
            return known;
        }
    }
    const size_t name_size = strlen(name) + 1;
    struct owner *owner = malloc(sizeof(*owner) + name_size);
    if (!owner)
        return NULL;
    *owner = (struct owner){.uid = uid,
                            .n_jobs = 1,
                            .is_stopped = policy_stops_user(&controller->config->policy, name)};
    memcpy(owner->name, name, name_size);
    hash_insert(&controller->owners, &owner->by_user, owner_hash(controller, uid, name));
    return owner;
}

static void owner_release(struct controller *controller, struct owner *owner) {
    if (!owner || --owner->n_jobs > 0)
        return;
    hash_remove(&controller->owners, &owner->by_user);
    free(owner);
}

struct holdings owner_holdings(const struct controller *controller, uid_t uid, const char *name) {
    struct holdings holdings = {0};
    HASH_FOREACH_MATCH (struct owner, owner, &controller->owners, by_user,
                        owner_hash(controller, uid, name)) {
        holdings.n_jobs += owner->n_jobs;
        holdings.n_attached_jobs += owner->n_attached_jobs;
        holdings.weight_kib += owner->weight_kib;
    }
    return holdings;
}

void job_set_weight(struct controller *controller, struct job *job, uint16_t weight_kib) {
    job->owner->weight_kib += weight_kib - job->weight_kib;
    controller->weight_kib += weight_kib - job->weight_kib;
    job->weight_kib = weight_kib;
}

uint16_t launch_weight_kib(const struct launch_row *row, const char *index_list) {
    const size_t bytes = strlen(row->description) + strlen(row->environment) +
                         (row->script ? strlen(row->script) : 0) +
                         (index_list ? strlen(index_list) : 0);
    /* One for the rest of that last KiB, and one for the job's own row. */
    return (uint16_t)MIN(bytes / KIB + 2, UINT16_MAX);
}

const char *authority_name(enum authority authority) {
    static const char *const names[] = {
        [AUTHORITY_NONE] = "nobody",
        [AUTHORITY_OWNER] = "its owner",
        [AUTHORITY_QUEUE_ADMIN] = "an admin of its queue",
        [AUTHORITY_OPERATOR] = "root",
    };
    return authority == AUTHORITY_OPERATOR && geteuid() != 0 ? "the agent's own user"
                                                             : names[authority];
}

bool actor_is_admin_of(const struct controller *controller, const struct actor *actor,
                       const char *queue) {
    return actor->authority == AUTHORITY_OPERATOR ||
           sched_is_queue_admin(controller->sched, queue, &actor->identity);
}

struct sched_job_spec job_spec_for_sched(const struct job_spec *spec, struct job *job) {
    const int on_reclaim = WORD_FIND(on_reclaim_names, spec->settings.on_reclaim);
    assert(on_reclaim >= 0);
    return (struct sched_job_spec){
        .id = spec->id,
        .queue = spec->queue,
        .user = spec->user,
        .request = spec->request,
        .node = spec->node,
        .time_limit = spec->time_limit,
        .at_once = (uint32_t)spec->settings.at_once,
        .priority = (int32_t)spec->settings.priority,
        .on_reclaim = on_reclaim,
        .saves_work = spec->given & GIVEN_WAY_TO_SAVE,
        .no_requeue = spec->settings.no_requeue > 0,
        .no_preempt = spec->settings.no_preempt != 0,
        .exclusive = spec->settings.exclusive != 0,
        .has_default_time = !(spec->given & GIVEN_TIME),
        .may_pass_max_time = spec->given & GIVEN_TIME_BY_ADMIN,
        .userdata = job,
    };
}

struct job_spec job_get_spec(const struct job *job) {
    const struct sched_job_spec scheduled = job_sched_spec(job);
    return (struct job_spec){
        .id = job->id,
        .name = job->name,
        .user = job->owner->name,
        .queue = scheduled.queue,
        .node = scheduled.node,
        .request = scheduled.request,
        .time_limit = scheduled.time_limit,
        .settings = {.priority = scheduled.priority,
                     .at_once = scheduled.at_once,
                     .no_preempt = scheduled.no_preempt,
                     .no_requeue = scheduled.no_requeue,
                     .exclusive = scheduled.exclusive,
                     .on_reclaim = on_reclaim_names[scheduled.on_reclaim],
                     .warn_signal = job->warn_signal,
                     .retries = job->retries,
                     .retry_memory_bytes = job->retry_memory_bytes},
        .uid = job->owner->uid,
        .given = job->given,
        .is_attached = job->attachment != NULL,
        .has_task_ids = job->has_task_ids,
    };
}

/* The tasks that wait with more memory than their job's take the new --retry-mem, or the job's. */
static void set_retry_memory(struct controller *controller, struct job *job, int64_t bytes) {
    const bool was_offered = job->is_offered;
    job->retry_memory_bytes = bytes;
    LIST_FOREACH (struct task, task, &job->tasks, job_link) {
        if (task->memory_bytes == 0)
            continue;
        task->memory_bytes = bytes;
        save_task(controller, task);
        job_withdraw(controller, job);
    }
    if (was_offered)
        job_offer(controller, job);
}

/* Sets the part that the scheduling core does not hold. */
static void set_own_settings(struct controller *controller, struct job *job,
                             const struct job_spec *spec) {
    job->warn_signal = (uint8_t)spec->settings.warn_signal;
    job->retries = (uint32_t)spec->settings.retries;
    /* What a task had grown to must not outlast a --mem, which is a hard limit. */
    const bool gains_limit = spec->given & ~job->given & GIVEN_MEMORY;
    job->given = spec->given;
    if (gains_limit || spec->settings.retry_memory_bytes != job->retry_memory_bytes)
        set_retry_memory(controller, job, spec->settings.retry_memory_bytes);
}

static struct job *job_by_name(const struct tree_link *link) {
    return TREE_ENTRY((struct tree_link *)link, struct job, by_name);
}

static int compare_names(const struct job *a, const struct job *b) {
    const int order = strcmp(a->name, b->name);
    return order != 0 ? order : strcmp(a->owner->name, b->owner->name);
}

static bool is_named_before(const struct tree_link *a, const struct tree_link *b) {
    const int order = compare_names(job_by_name(a), job_by_name(b));
    return order != 0 ? order < 0 : job_by_name(a)->id < job_by_name(b)->id;
}

struct job *job_previous_namesake(const struct job *job) {
    struct job *other = job_by_name(tree_previous(&job->by_name));
    return other && compare_names(job, other) == 0 ? other : NULL;
}

struct job *job_next_namesake(const struct job *job) {
    struct job *other = job_by_name(tree_next(&job->by_name));
    return other && compare_names(job, other) == 0 ? other : NULL;
}

int job_new(struct controller *controller, const struct job_spec *spec, struct task_indices indices,
            struct job **ret_job) {
    const size_t name_size = strlen(spec->name) + 1;
    struct job *job = calloc(1, MAX(sizeof(*job), offsetof(struct job, first_name) + name_size));
    if (!job)
        return -ENOMEM;
    list_init(&job->save_link);
    list_init(&job->tasks);
    list_init(&job->placed);

    job->id = spec->id;
    job->has_task_ids = spec->has_task_ids;
    job->counts[JOB_WAITING] = indices.count;
    range_set_init(&job->untouched, indices.count);
    hash_insert(&controller->jobs, &job->by_id, hash_u64((uint64_t)job->id));

    const struct sched_job_spec scheduled = job_spec_for_sched(spec, job);
    job->owner = owner_acquire(controller, spec->uid, spec->user);
    job->name = memcpy(job->first_name, spec->name, name_size);
    set_own_settings(controller, job, spec);
    int r = job->owner ? task_indices_copy(indices, &job->indices) : -ENOMEM;
    if (r == 0)
        r = sched_job_add(controller->sched, &scheduled, &job->scheduled);
    if (r < 0) {
        job_free(controller, job);
        return r;
    }
    tree_insert(&controller->jobs_by_name, &job->by_name, is_named_before);
    *ret_job = job;
    return 0;
}

/* Takes over `name`. */
static void set_name(struct job *job, char *name) {
    if (job->name != job->first_name)
        free(job->name);
    job->name = name;
}

int job_set_spec(struct controller *controller, struct job *job, const struct job_spec *spec) {
    const bool is_renamed = !text_equal(spec->name, job->name);
    AUTO_FREE char *name = is_renamed ? strdup(spec->name) : NULL;
    const struct sched_job_spec scheduled = job_spec_for_sched(spec, job);
    const int r = is_renamed && !name
                      ? -ENOMEM
                      : sched_job_update(controller->sched, job->scheduled, &scheduled);
    if (r < 0)
        return r;
    if (is_renamed) {
        set_name(job, MOVE(name));
        tree_update(&controller->jobs_by_name, &job->by_name, is_named_before);
    }
    set_own_settings(controller, job, spec);
    save_job(controller, job);
    dispatch_soon(controller);
    return 0;
}

static void note_ended_array(struct controller *controller, const struct job *job) {
    struct sched_health health;
    sched_report_health(controller->sched, &health);
    for (int i = 0; i < OPERATION_COUNT; i++) {
        struct ended_array *ended_arrays = &controller->ended_arrays[i];
        if (health.operations[i].last_job != job->id)
            continue;
        task_indices_clear(&ended_arrays->indices);
        ended_arrays->id =
            task_indices_copy(job->indices, &ended_arrays->indices) == 0 ? job->id : 0;
    }
}

uint32_t job_index_of_task(const struct controller *controller, job_id_t id, uint32_t number) {
    const struct job *job = job_find(controller, id);
    if (job)
        return task_index(job->indices, number);
    for (int i = 0; i < OPERATION_COUNT; i++)
        if (id != 0 && controller->ended_arrays[i].id == id)
            return task_index(controller->ended_arrays[i].indices, number);
    return number;
}

void job_free(struct controller *controller, struct job *job) {
    if (job->indices.is_array)
        note_ended_array(controller, job);
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        task_free(controller, task);
    if (job->scheduled)
        sched_job_remove(controller->sched, job->scheduled);
    hash_remove(&controller->jobs, &job->by_id);
    tree_remove(&controller->jobs_by_name, &job->by_name);
    list_remove(&job->save_link);

    job_launch_free(job->launch);
    attachment_free(job->attachment);
    obstacle_forget(job);
    if (job->weight_kib > 0)
        job_set_weight(controller, job, 0);
    owner_release(controller, job->owner);
    dependencies_free(job->dependents);
    start_time_forget(controller, &job->start_time);
    free(job->conditions);
    free(job->after_each);
    range_set_clear(&job->untouched);
    task_indices_clear(&job->indices);
    free(job->met_prerequisites);
    free(job->changes);
    free(job->failure);
    set_name(job, NULL);
    free(job);
}

struct job *job_find(const struct controller *controller, job_id_t id) {
    return HASH_ENTRY(hash_find(&controller->jobs, hash_u64((uint64_t)id), NULL), struct job,
                      by_id);
}

enum job_state job_state(const struct job *job) {
    static const enum job_state unfinished[] = {JOB_RUNNING, JOB_SUSPENDED, JOB_WAITING, JOB_HELD};
    for (size_t i = 0; i < ARRAY_SIZE(unfinished); i++)
        if (job->counts[unfinished[i]] > 0)
            return unfinished[i];
    if (job->counts[JOB_CANCELLED] > 0 &&
        (job->untouched_state == JOB_CANCELLED || job->counts[JOB_FAILED] == 0))
        return JOB_CANCELLED;
    return job->counts[JOB_FAILED] > 0 ? JOB_FAILED : JOB_SUCCEEDED;
}

struct sched_job_spec job_sched_spec(const struct job *job) {
    struct sched_job_spec spec;
    sched_job_get_spec(job->scheduled, &spec);
    return spec;
}

bool job_is_requeueable(const struct job *job) {
    const struct sched_job_spec spec = job_sched_spec(job);
    return !spec.no_requeue && may_requeue(spec.on_reclaim, job->attachment != NULL);
}

struct log_fields job_log_fields(const struct job *job) {
    return (struct log_fields){
        .job = job->id, .queue = job_sched_spec(job).queue, .user = job->owner->name};
}

struct formatted job_task_label(const struct job *job, uint32_t number) {
    struct formatted label;
    if (job->indices.is_array)
        (void)snprintf(label.text, sizeof(label.text), "task %" PRId64 ".%" PRIu32, job->id,
                       task_index(job->indices, number));
    else
        (void)snprintf(label.text, sizeof(label.text), "job %" PRId64, job->id);
    return label;
}

static bool job_may_run(const struct job *job) {
    return !job->is_new && !job->is_postponed && job->n_unmet_dependencies == 0 &&
           job->suspended_by == AUTHORITY_NONE && !job->owner->is_stopped &&
           !(job->attachment && attachment_awaits_streams(job->attachment));
}

static int enqueue_untouched(struct controller *controller, struct job *job, struct range range) {
    if (!job->after_each)
        return sched_job_enqueue(controller->sched, job->scheduled, range.first, range.count, 0);
    int r = 0;
    for (uint32_t number = range.first; r >= 0 && number < range.first + range.count; number++)
        if (!dependency_holds_task(controller, job, number))
            r = sched_job_enqueue(controller->sched, job->scheduled, number, 1, 0);
    return r;
}

void job_offer_task(struct controller *controller, struct job *job, uint32_t number) {
    struct task *task = task_find(controller, job, number);
    job->ready = now_realtime();
    if (task)
        task_offer(controller, task);
    else if (job->is_offered && job->untouched_state == JOB_WAITING &&
             range_set_contains(&job->untouched, number) &&
             enqueue_untouched(controller, job, (struct range){.first = number, .count = 1}) < 0)
        dispatch_offer_later(controller, job);
    dispatch_soon(controller);
}

void job_offer(struct controller *controller, struct job *job) {
    if (job->is_offered || !controller->has_attempts || !job_may_run(job))
        return;
    job->is_offered = true;
    RANGE_SET_FOREACH (range, &job->untouched) {
        if (job->untouched_state == JOB_WAITING && enqueue_untouched(controller, job, range) < 0) {
            dispatch_offer_later(controller, job);
            return;
        }
    }
    LIST_FOREACH (struct task, task, &job->tasks, job_link)
        task_offer(controller, task);
    dispatch_soon(controller);
}

void job_withdraw(struct controller *controller, struct job *job) {
    if (!job->is_offered)
        return;
    job->is_offered = false;
    (void)sched_job_dequeue(controller->sched, job->scheduled, 0, job->indices.count);
    dispatch_soon(controller);
}

void job_set_untouched_state(struct controller *controller, struct job *job, enum job_state state) {
    const uint32_t count = range_set_size(&job->untouched);
    if (state == job->untouched_state)
        return;
    job_withdraw(controller, job);
    job->counts[job->untouched_state] -= count;
    job->counts[state] += count;
    job->untouched_state = state;
    if (state == JOB_WAITING)
        job->ready = now_realtime();
    save_job(controller, job);
    if (state == JOB_CANCELLED)
        RANGE_SET_FOREACH (range, &job->untouched)
            dependencies_resolve_tasks(controller, job, range, state);
}

void job_note_failure(struct job *job, int exit_status, enum end_reason reason,
                      const char *message) {
    if (job->failure)
        return;
    const size_t message_size = message ? strlen(message) + 1 : 1;
    job->failure = malloc(sizeof(*job->failure) + message_size);
    if (!job->failure)
        return; /* the job then fails with status 1 */
    *job->failure = (struct job_failure){.exit_status = exit_status, .reason = reason};
    memcpy(job->failure->message, message ? message : "", message_size);
}

static void log_finished(const struct job *job) {
    const struct log_fields fields = job_log_fields(job);
    const enum job_state state = job_state(job);
    char tally[96] = "";
    if (job->indices.is_array)
        (void)snprintf(tally, sizeof(tally),
                       ": of its tasks %" PRIu32 " succeeded, %" PRIu32 " failed and %" PRIu32
                       " were cancelled",
                       job->counts[JOB_SUCCEEDED], job->counts[JOB_FAILED],
                       job->counts[JOB_CANCELLED]);
    log_event(EVENT_JOB_FINISHED, &fields, "Job %" PRId64 " (%s) of %s %s%s%s.", job->id, job->name,
              fields.user, state == JOB_CANCELLED ? "was " : "", job_state_names[state], tally);
}

void job_settle(struct controller *controller, struct job *job) {
    if (job->ended != 0 || !job_state_is_final(job_state(job)))
        return;
    job->ended = now_realtime();
    save_job(controller, job);
    save_soon(controller);
    log_finished(job);
    notices_raise_end(controller, job);
    dependencies_resolve(controller, job);
}

void job_watch_add(struct controller *controller, const struct job *job, struct job_watch *watch) {
    hash_insert(&controller->watches, &watch->by_job, job->by_id.hash);
    watch->is_on = true;
}

void job_watch_remove(struct controller *controller, struct job_watch *watch) {
    if (watch->is_on)
        hash_remove(&controller->watches, &watch->by_job);
    watch->is_on = false;
}

void job_notify_watches(struct controller *controller, const struct job *job, bool is_over) {
    /* A watch may free itself. */
    struct hash_link *next = hash_find(&controller->watches, job->by_id.hash, NULL);
    while (next) {
        struct job_watch *watch = CONTAINER_OF(next, struct job_watch, by_job);
        next = hash_find(&controller->watches, job->by_id.hash, next);
        if (is_over)
            job_watch_remove(controller, watch);
        watch->changed(watch, job, is_over);
    }
}
