/* Submits, runs and ends the jobs of a replay. Launches and kills take no time. */
#include "base/array.h"
#include "cli/format/output.h"
#include "cli/simulate/player.h"
#include "model/requeue.h"

static void admit(const struct player *player, const struct workload_job *source, const char *queue,
                  struct sched_job_spec *ret_spec, struct sched_admission *ret_admission) {
    *ret_spec = (struct sched_job_spec){
        .id = player->last_id + 1,
        .queue = queue,
        .user = source->user,
        .request = source->request,
        .time_limit = source->time_limit,
        .at_once = source->at_once,
        .priority = source->priority,
        .on_reclaim = source->on_reclaim,
        .saves_work = source->saves_work,
        .no_preempt = source->no_preempt,
        .exclusive = source->exclusive,
    };
    static char *const no_groups[] = {NULL};
    const struct sched_identity identity = {source->user,
                                            source->groups ? source->groups : no_groups};
    sched_admit(player->sched, &identity, ret_spec, NULL, ret_admission);
}

static void reject(struct player *player, struct played_job *job, const char *why) {
    job->has_failed = true;
    if (job->queue)
        job->queue->n_rejected++;
    else
        player->summary->n_without_queue++;

    json_t *event = event_of_job(player, "reject", job);
    event_add_text(event, "reason", why);
    event_print(event);
    if (!player->options.print_events && !player->has_noted_rejection)
        print_note("Job %s is the first to be rejected (--events lists all): %s", job->source->name,
                   why);
    player->has_noted_rejection = true;
}

static void release(struct player *player, struct played_job *job) {
    job->released = player->now;
    must_succeed(sched_job_enqueue(player->sched, job->core, 0, job->source->n_tasks, 0));
}

static enum job_state state_of(const struct played_job *job) {
    if (job->core)
        return list_is_empty(&job->runs) ? JOB_WAITING : JOB_RUNNING;
    if (job->is_cancelled)
        return JOB_CANCELLED;
    return job->has_failed ? JOB_FAILED : JOB_SUCCEEDED;
}

static void await_dependencies(struct player *player, struct played_job *job) {
    for (size_t i = 0; i < job->source->n_after; i++) {
        const struct dependency *after = &job->source->after[i];
        struct played_job *earlier = &player->jobs[after->job];
        const enum dependency_status status = dependency_check(after->kind, state_of(earlier));
        if (status == DEPENDENCY_PENDING) {
            must_succeed(ARRAY_RESERVE(earlier->dependents, earlier->dependents_capacity,
                                       earlier->n_dependents + 1));
            earlier->dependents[earlier->n_dependents++] =
                (struct dependency){job->source->position, after->kind};
            job->n_awaited++;
        } else if (status == DEPENDENCY_FAILED) {
            play_job_cancel(player, job);
            return;
        }
    }
    if (job->n_awaited == 0)
        release(player, job);
}

void play_job_submit(struct player *player, struct played_job *job) {
    struct sched_job_spec spec;
    struct sched_admission admission;
    admit(player, job->source, job->source->queue, &spec, &admission);
    if (admission.verdict == ADMIT_NO_SUCH_QUEUE && player->workload->format == WORKLOAD_SWF)
        admit(player, job->source, "default", &spec, &admission);
    job->queue = play_find_queue(player, spec.queue);
    if (job->queue)
        job->queue->n_jobs++;
    if (admission.verdict != ADMIT_OK) {
        reject(player, job, admission.message);
        return;
    }

    spec.userdata = job;
    must_succeed(sched_job_add(player->sched, &spec, &job->core));
    player->last_id = spec.id;
    job->time_limit = spec.time_limit;
    job->n_unended = job->source->n_tasks;
    await_dependencies(player, job);
}

static void job_end(struct player *player, struct played_job *job) {
    sched_job_remove(player->sched, MOVE(job->core));
    free(MOVE(job->evicted));
    if (job->is_cancelled)
        job->queue->n_cancelled++;
    else
        job->queue->n_finished++;
    list_append(&player->ended_jobs, &job->in_ended);
}

void play_jobs_settle(struct player *player) {
    for (struct played_job *job;
         (job = LIST_FIRST(&player->ended_jobs, struct played_job, in_ended));) {
        list_remove(&job->in_ended);
        for (size_t i = 0; i < job->n_dependents; i++) {
            struct played_job *dependent = &player->jobs[job->dependents[i].job];
            if (dependency_check(job->dependents[i].kind, state_of(job)) == DEPENDENCY_FAILED)
                play_job_cancel(player, dependent);
            else if (dependent->core && --dependent->n_awaited == 0)
                release(player, dependent);
        }
    }
}

static usec_t runtime_of(const struct played_run *run) {
    const struct workload_job *source = run->job->source;
    const usec_t saved = run->job->evicted ? run->job->evicted[run->task].saved : 0;
    return (source->tasks ? source->tasks[run->task].runtime : source->runtime) - saved;
}

static bool ends_before(const struct tree_link *a, const struct tree_link *b) {
    return CONTAINER_OF(a, struct played_run, in_endings)->ends <
           CONTAINER_OF(b, struct played_run, in_endings)->ends;
}

void play_run_proceed(struct player *player, struct played_run *run) {
    const usec_t duration = MIN(runtime_of(run), run->job->time_limit);
    run->since = player->now;
    run->ends =
        duration == USEC_NEVER ? USEC_NEVER : usec_add(player->now, duration - run->has_run);
    tree_insert(&player->endings, &run->in_endings, ends_before);
}

void play_run_pause(struct player *player, struct played_run *run) {
    if (run->since == USEC_NEVER)
        return;
    tree_remove(&player->endings, &run->in_endings);
    run->has_run += player->now - run->since;
    run->since = USEC_NEVER;
}

void play_run_suspend(struct player *player, struct played_run *run) {
    if (run->since != USEC_NEVER) {
        run->job->queue->n_suspensions++;
        play_count(player, run->job, SAMPLED_SUSPENSION);
    }
    play_run_pause(player, run);
    run->kept = run->has_run;
}

void play_run_start(struct player *player, struct played_job *job,
                    const struct sched_action *action) {
    struct sched_run_state state;
    sched_run_get_state(action->run, &state);
    struct played_run *run = must(malloc(sizeof(*run)));
    *run = (struct played_run){
        .job = job,
        .core = action->run,
        .task = state.task,
        .cpus = (double)state.booked.amount[RESOURCE_CPUS] / MILLI,
    };
    list_init(&run->in_paging);
    sched_run_set_userdata(run->core, run);
    list_append(&job->runs, &run->in_job);
    play_run_proceed(player, run);

    struct queue_summary *queue = job->queue;
    if (!job->evicted || !job->evicted[run->task].has_started) {
        must_succeed(ARRAY_RESERVE(queue->waits, queue->waits_capacity, queue->n_waits + 1));
        queue->waits[queue->n_waits++] = player->now - job->released;
    }
    event_print(event_of_run(player, "start", run));
}

/* Returns the CPU seconds that the run used. */
static double run_free(struct player *player, struct played_run *run) {
    play_run_pause(player, run);
    const double cpu_seconds = run->cpus * (double)run->has_run / USEC_PER_SEC;
    run->job->queue->cpu_seconds += cpu_seconds;
    run->job->queue->kept_cpu_seconds += run->cpus * (double)run->kept / USEC_PER_SEC;
    play_page_out_drop(player, run);
    sched_run_end(player->sched, run->core);
    list_remove(&run->in_job);
    free(run);
    return cpu_seconds;
}

static struct evicted_task *evicted_task(struct played_job *job, uint32_t task) {
    if (!job->evicted)
        job->evicted = must(calloc(job->source->n_tasks, sizeof(*job->evicted)));
    return &job->evicted[task];
}

/* A workload has no exit codes and no retries. */
static void end_attempt(struct player *player, struct played_job *job, uint32_t task,
                        enum end_reason reason) {
    const struct requeue_terms terms = {
        .is_requeueable = may_requeue(job->source->on_reclaim, job->source->is_attached)};
    const enum job_state state =
        task_state_after(&terms, &(struct attempt_end){.reason = reason}).state;
    if (state == JOB_WAITING) {
        evicted_task(job, task)->has_started = true;
        must_succeed(sched_job_enqueue(player->sched, job->core, task, 1, 0));
        return;
    }
    job->has_failed |= state == JOB_FAILED;
    job->is_cancelled |= state == JOB_CANCELLED;
    if (--job->n_unended == 0)
        job_end(player, job);
}

static void run_finish(struct player *player, struct played_run *run, enum end_reason reason) {
    struct played_job *job = run->job;
    const uint32_t task = run->task;
    json_t *event = event_of_run(player, "finish", run);
    event_add_text(event, "reason", end_reason_names[reason]);
    event_print(event);
    (void)run_free(player, run);
    end_attempt(player, job, task, reason);
}

void play_run_evict(struct player *player, struct played_run *run,
                    const struct sched_claimant *claimant) {
    struct played_job *job = run->job;
    const uint32_t task = run->task;
    play_run_pause(player, run);
    struct sched_run_state state;
    sched_run_get_state(run->core, &state);
    const bool has_saved = job->source->saves_work && state.warned;
    if (has_saved && runtime_of(run) != USEC_NEVER)
        evicted_task(job, task)->saved += run->has_run;
    json_t *event = event_of_run(player, "evict", run);
    event_add_seconds(event, "lost", has_saved ? 0 : run->has_run);
    event_add_claimant(event, claimant);
    event_print(event);
    job->queue->n_evictions++;
    play_count(player, job, SAMPLED_RECLAIM);
    run->kept = 0;
    const double cpu_seconds = run_free(player, run);
    job->queue->lost_cpu_seconds += has_saved ? 0 : cpu_seconds;
    end_attempt(player, job, task, END_RECLAIMED);
}

void play_run_expire(struct player *player, struct played_run *run) {
    struct sched_run_state state;
    sched_run_get_state(run->core, &state);
    /* A warned task counts as reclaimed even if it was done, since the agent cannot tell whether
     * the warning ended it. */
    if (runtime_of(run) > run->job->time_limit)
        run_finish(player, run, END_TIMEOUT);
    else if (state.warned)
        play_run_evict(player, run, NULL);
    else
        run_finish(player, run, END_EXITED);
}

void play_job_finish_oldest(struct player *player, struct played_job *job) {
    LIST_FOREACH (struct played_run, run, &job->runs, in_job)
        if (run->since != USEC_NEVER) {
            run_finish(player, run, END_EXITED);
            return;
        }
    print_note("At %s, job %s has no running task to finish.", format_duration(player->now).text,
               job->source->name);
}

void play_job_cancel(struct player *player, struct played_job *job) {
    if (!job->core)
        return;
    job->is_cancelled = true;
    must_succeed(sched_job_dequeue(player->sched, job->core, 0, job->source->n_tasks));
    LIST_FOREACH (struct played_run, run, &job->runs, in_job)
        run_finish(player, run, END_CANCELLED);
    if (job->core)
        job_end(player, job);
}

void play_job_abandon(struct player *player, struct played_job *job) {
    LIST_FOREACH (struct played_run, run, &job->runs, in_job)
        (void)run_free(player, run);
    free(job->evicted);
    free(job->dependents);
}
