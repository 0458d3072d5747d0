#include "agent/controller/dependency.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "agent/controller/start-time.h"
#include "base/clock.h"

static uint64_t task_hash(const struct job *job, uint32_t number) {
    return hash_u64(job->by_id.hash + number);
}

struct task *task_find(const struct controller *controller, const struct job *job,
                       uint32_t number) {
    HASH_FOREACH_MATCH (struct task, task, &controller->tasks, by_number, task_hash(job, number))
        if (task->job == job && task->number == number)
            return task;
    return NULL;
}

int task_new(struct controller *controller, struct job *job, uint32_t number, enum job_state state,
             struct task **ret_task) {
    struct task *task = malloc(sizeof(*task));
    if (!task || range_set_remove(&job->untouched, number) < 0) {
        free(task);
        return -ENOMEM;
    }
    *task = (struct task){.job = job, .number = number, .state = state};
    list_init(&task->save_link);
    list_append(&job->tasks, &task->job_link);
    hash_insert(&controller->tasks, &task->by_number, task_hash(job, number));
    *ret_task = task;
    return 0;
}

int task_get(struct controller *controller, struct job *job, uint32_t number,
             struct task **ret_task) {
    *ret_task = task_find(controller, job, number);
    if (*ret_task)
        return 0;
    if (!range_set_contains(&job->untouched, number))
        return -ENOENT;
    const int r = task_new(controller, job, number, job->untouched_state, ret_task);
    if (r < 0)
        return r;
    (*ret_task)->held_by = job->held_by;
    save_task(controller, *ret_task); /* or the disk would have it follow the untouched ones */
    return 0;
}

void task_free(struct controller *controller, struct task *task) {
    hash_remove(&controller->tasks, &task->by_number);
    start_time_forget(controller, &task->start_time);
    list_remove(&task->job_link);
    list_remove(&task->save_link);
    free(task);
}

bool task_has_ended(const struct controller *controller, const struct job *job, uint32_t number) {
    const struct task *task = task_find(controller, job, number);
    if (task)
        return job_state_is_final(task->state);
    return !range_set_contains(&job->untouched, number) || job_state_is_final(job->untouched_state);
}

/* A wait that the job's own terms imposed is not one for room. */
static void note_readiness(struct task *task, enum job_state next) {
    struct job *job = task->job;
    if (task->state == JOB_HELD && next == JOB_WAITING)
        task->requeued = now_realtime();
    if (task->state != JOB_RUNNING || next == JOB_SUSPENDED || job->indices.count == 1)
        return;
    const int64_t at_once = job_get_spec(job).settings.at_once;
    if (at_once > 0 && job->counts[JOB_RUNNING] + job->counts[JOB_SUSPENDED] >= at_once)
        job->ready = now_realtime();
}

void task_set_state(struct controller *controller, struct task *task, enum job_state state) {
    struct job *job = task->job;
    if (task->state == JOB_WAITING && state != JOB_WAITING && !task->attempt && job->is_offered) {
        if (sched_job_dequeue(controller->sched, job->scheduled, task->number, 1) < 0)
            dispatch_offer_later(controller, job);
        dispatch_soon(controller);
    }
    note_readiness(task, state);
    job->counts[task->state]--;
    job->counts[state]++;
    task->state = state;
    save_task(controller, task);
    if (job_state_is_final(state))
        dependencies_resolve_tasks(controller, job,
                                   (struct range){.first = task->number, .count = 1}, state);
}

void task_requeue(struct controller *controller, struct task *task) {
    const enum authority job_held_by = task->job->held_by;
    task->held_by = MAX(task->held_by, job_held_by);
    task_set_state(controller, task, task->held_by == AUTHORITY_NONE ? JOB_WAITING : JOB_HELD);
    task_offer(controller, task);
}

void task_offer(struct controller *controller, struct task *task) {
    struct job *job = task->job;
    if (!job->is_offered || task->state != JOB_WAITING || task->attempt || task->start_time ||
        dependency_holds_task(controller, job, task->number))
        return;
    /* An update may have given the whole job more. */
    if (task->memory_bytes > 0 &&
        task->memory_bytes <= job_sched_spec(job).request.amount[RESOURCE_MEMORY])
        task->memory_bytes = 0;
    if (sched_job_enqueue(controller->sched, job->scheduled, task->number, 1, task->memory_bytes) <
        0)
        dispatch_offer_later(controller, job);
    dispatch_soon(controller);
}
