#include "agent/controller/records.h"

#include "agent/controller/attachment.h"
#include "agent/controller/host.h"
#include "agent/controller/private.h"
#include "agent/controller/start-time.h"
#include "base/clock.h"
#include "base/text.h"
#include "model/notify.h"

/* In place of a boot: the next leader may be another machine. */
static const char wall_clock[] = "realtime";

static int64_t null_if(int64_t value, int64_t unset) {
    return value == unset ? ROW_NULL : value;
}

static int64_t if_null(int64_t value, int64_t unset) {
    return value == ROW_NULL ? unset : value;
}

int job_to_row(const struct controller *controller, const struct job *job, struct job_row *ret_row,
               char **ret_named) {
    const struct job_spec spec = job_get_spec(job);
    const struct job_failure *failure = job->failure;
    *ret_row = (struct job_row){
        .id = job->id,
        .name = job->name,
        .uid = job->owner->uid,
        .user = job->owner->name,
        .queue = spec.queue,
        .state = job_state_names[job_state(job)],
        .submitted = job->submitted,
        .started = null_if(job->started, 0),
        .ended = null_if(job->ended, 0),
        .settings = spec.settings,
        .time_limit = null_if(spec.time_limit, USEC_NEVER),
        .array_first = job->indices.is_array ? (int64_t)job->indices.first : ROW_NULL,
        .array_step = job->indices.step,
        .n_tasks = job->indices.count,
        .caller = job->attachment ? attachment_describe(job->attachment) : NULL,
        .n_unmet_dependencies = job->n_unmet_dependencies + (job->after_each != NULL),
        .untouched_state = job_state_names[job->untouched_state],
        .n_borrowed = job->n_borrowed,
        .ready = null_if(job->ready, 0),
        .exit_status = failure ? failure->exit_status : ROW_NULL,
        .reason = failure ? end_reason_names[failure->reason] : NULL,
        .message = failure && failure->message[0] ? failure->message : NULL,
        .array_indices = task_indices_text(job->indices),
        .given = job->given,
        .held_by = job->held_by,
        .met_prerequisites = job->met_prerequisites,
        .changes = job->changes,
        .cancelled_for = failure ? null_if(failure->prerequisite, 0) : ROW_NULL,
        .weight_kib = null_if(job->weight_kib, 0),
        .suspended_by = job->suspended_by,
        .notify = null_if(job->notify | job->notified << NOTIFY_EVENT_COUNT, 0),
        .conditions = job->conditions,
        .n_quick_failures = job->n_quick_failures,
        .held_for_failures = job->is_held_for_failures,
        .last_id = job->has_task_ids ? job->id + job->indices.count - 1 : ROW_NULL,
    };
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        ret_row->counts[state] = job->counts[state];
    return resources_to_row(controller_resource_names(controller), &spec.request, &ret_row->request,
                            ret_named);
}

struct task_row task_to_row(const struct task *task) {
    return (struct task_row){
        .job = task->job->id,
        .task = task_index(task->job->indices, task->number),
        .state = job_state_names[task->state],
        .n_attempts = task->n_attempts,
        .n_failures = task->n_failures,
        .memory = task->memory_bytes,
        .cancelling = task->is_cancelling,
        .suspended_by_user = task->suspended_by_user,
        .suspended_by_reclaim = task->suspended_by_reclaim,
        .held_by = task->held_by,
        .retry_at = null_if(task_start_time(task), 0),
    };
}

void usage_to_row(const struct attempt_usage *usage, struct attempt_row *row) {
    row->cpu_time = null_if(usage->cpu_time, FIGURE_UNKNOWN);
    row->peak_memory = null_if(usage->peak_memory_bytes, FIGURE_UNKNOWN);
    row->peak_memory_without_cache =
        null_if(usage->peak_memory_without_cache_bytes, FIGURE_UNKNOWN);
    row->peak_vmem = null_if(usage->peak_vmem_bytes, FIGURE_UNKNOWN);
    row->read_bytes = null_if(usage->read_bytes, FIGURE_UNKNOWN);
    row->written_bytes = null_if(usage->written_bytes, FIGURE_UNKNOWN);
    row->cpu_wait = null_if(usage->cpu_wait, FIGURE_UNKNOWN);
    row->disk_wait = null_if(usage->disk_wait, FIGURE_UNKNOWN);
}

int attempt_to_row(const struct controller *controller, const struct attempt *attempt,
                   struct attempt_row *ret_row, char **ret_named) {
    const bool has_ended = attempt->phase == ATTEMPT_ENDED;
    const struct attempt_outcome outcome =
        has_ended ? attempt->outcome : attempt_blank_outcome(END_NONE, NULL);
    const struct suspension *suspension = &attempt->order.suspension;
    *ret_row = (struct attempt_row){
        .job = attempt->order.id.job,
        .task = attempt->order.id.task,
        .attempt = attempt->order.id.attempt,
        .node = attempt->host->name,
        .queue = attempt->queue,
        .pid = null_if(attempt->pid, 0),
        .cgroup = attempt->cgroup,
        .borrowed = attempt->order.booking.borrowed,
        .ready = attempt->ready_realtime,
        .started = attempt->started_realtime,
        .ended = has_ended ? outcome.ended_realtime : ROW_NULL,
        .deadline_margin = attempt->deadline_margin,
        .reason = end_reason_names[outcome.reason],
        .exit_code = null_if(outcome.exit_code, -1),
        .signal = null_if(outcome.signal, 0),
        .message =
            suspension->depth == SUSPENSION_NONE ? outcome.message : attempt->suspension_cause,
        .time_limit = attempt->order.time_limit == USEC_NEVER ? 0 : attempt->order.time_limit,
        .no_preempt = attempt->no_preempt,
        .n_suspensions = suspension->count,
        .suspended_time = suspension->earlier,
        .suspended_since = suspension->depth == SUSPENSION_NONE
                               ? ROW_NULL
                               : now_realtime() - (now_monotonic() - suspension->since),
        .kept_time = suspension->kept,
        .unbooked_kib_seconds = attempt->unbooked_kib_seconds,
        .events = attempt->events,
    };
    usage_to_row(&outcome.usage, ret_row);
    return resources_to_row(controller_resource_names(controller),
                            &attempt->order.booking.resources, &ret_row->resources, ret_named);
}

struct claim_row claim_to_row(const struct controller *controller, job_id_t job, uint32_t task,
                              usec_t due) {
    if (controller->options->wall_clock_deadlines && due != USEC_NEVER)
        return (struct claim_row){job, task, now_realtime() + (due - now_monotonic()), wall_clock};
    return (struct claim_row){job, task, due, controller->context->boot_id};
}

usec_t claim_due_from_row(const struct controller *controller, const struct claim_row *row) {
    if (row->boot && text_equal(row->boot, wall_clock))
        return MAX(now_monotonic() + (row->due - now_realtime()), 0);
    return row->boot && text_equal(row->boot, controller->context->boot_id) ? row->due : USEC_NEVER;
}

int indices_from_row(const struct job_row *row, struct task_indices *ret_indices) {
    *ret_indices = (struct task_indices){
        .first = (uint32_t)if_null(row->array_first, 0),
        .step = (uint32_t)row->array_step,
        .count = (uint32_t)row->n_tasks,
        .is_array = row->array_first != ROW_NULL,
    };
    const int r = row->array_indices ? task_indices_parse(row->array_indices, ret_indices) : 0;
    if (r == -ENOMEM || (r == 0 && ret_indices->count == row->n_tasks))
        return r;
    task_indices_clear(ret_indices);
    return -EBADMSG;
}

static bool is_count(int64_t value) {
    return value >= 0 && value <= UINT32_MAX;
}

bool job_row_is_sound(const struct job_row *row) {
    int64_t total = 0;
    for (int state = 0; state < JOB_STATE_COUNT; state++) {
        if (!is_count(row->counts[state]))
            return false;
        total += row->counts[state];
    }
    return row->name && row->user && row->queue && is_count(row->uid) && row->array_step > 0 &&
           is_count(row->array_step) && total > 0 && total == row->n_tasks &&
           row->request.cpus >= 0 && row->request.memory >= 0 && row->request.vmem >= 0 &&
           WORD_FIND(job_state_names, row->state) >= 0 &&
           WORD_FIND(job_state_names, row->untouched_state) >= 0 &&
           WORD_FIND(on_reclaim_names, row->settings.on_reclaim) >= 0;
}

/* An earlier release did not record it. */
static enum given given_in_row(const struct controller *controller, const struct job_row *row) {
    if (row->given != ROW_NULL)
        return (enum given)row->given;
    const int64_t memory_bytes = MAX(row->request.memory, row->settings.retry_memory_bytes);
    const int64_t ratio_milli = controller->config->policy.vmem_ratio_milli;
    const bool is_derived =
        row->request.vmem == 0 || row->request.vmem == mul_div(memory_bytes, ratio_milli, MILLI);
    return GIVEN_MEMORY | GIVEN_TIME | (is_derived ? 0 : GIVEN_VMEM);
}

int job_spec_from_row(const struct controller *controller, const struct job_row *row,
                      struct job_spec *ret_spec) {
    struct resource_names names = *controller_resource_names(controller);
    *ret_spec = (struct job_spec){
        .id = row->id,
        .name = row->name,
        .user = row->user,
        .queue = row->queue,
        .time_limit = if_null(row->time_limit, USEC_NEVER),
        .settings = row->settings,
        .uid = (uid_t)row->uid,
        .given = given_in_row(controller, row),
        .has_task_ids = row->last_id != ROW_NULL,
    };
    const char *node = row->caller ? caller_node_in(row->caller) : NULL;
    if (node) {
        const struct host *host = controller->options->host_named(controller->userdata, node);
        if (!host)
            return -ENOMEM;
        ret_spec->node = host->scheduled;
    }
    const int r = resources_from_row(&row->request, &names, &ret_spec->request);
    return r == -ENOSPC || names.count > controller_resource_names(controller)->count ? -ENXIO : r;
}

/* Where the row does not say who held it, its owner did. */
static enum authority authority_from_row(int64_t held_by, bool is_held) {
    return (enum authority)MIN(MAX(held_by, is_held ? AUTHORITY_OWNER : AUTHORITY_NONE),
                               AUTHORITY_OPERATOR);
}

enum authority task_held_by_in_row(const struct task_row *row) {
    return authority_from_row(row->held_by, row->suspended_by_user != 0 ||
                                                WORD_FIND(job_state_names, row->state) == JOB_HELD);
}

int job_from_row(struct controller *controller, const struct job_row *row, struct job **ret_job) {
    struct job_spec spec;
    AUTO_INDICES struct task_indices indices = {0};
    struct job *job;
    int r = job_row_is_sound(row) ? job_spec_from_row(controller, row, &spec) : -EBADMSG;
    if (r == 0)
        r = indices_from_row(row, &indices);
    if (r == 0)
        r = job_new(controller, &spec, indices, &job);
    if (r != 0)
        return r;

    job->submitted = row->submitted;
    job->started = if_null(row->started, 0);
    job->ended = if_null(row->ended, 0);
    job->ready = if_null(row->ready, 0);
    job->untouched_state = WORD_FIND(job_state_names, row->untouched_state);
    job->held_by = authority_from_row(row->held_by, job->untouched_state == JOB_HELD);
    job->suspended_by = authority_from_row(row->suspended_by, false);
    job->notify = (unsigned)MAX(row->notify, 0);
    job->notified = (unsigned)MAX(row->notify, 0) >> NOTIFY_EVENT_COUNT;
    job_set_weight(controller, job, (uint16_t)if_null(row->weight_kib, 0));
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        job->counts[state] = (uint32_t)row->counts[state];
    if (row->exit_status != ROW_NULL)
        job_note_failure(job, (int)row->exit_status,
                         MAX(WORD_FIND(end_reason_names, row->reason), END_NONE), row->message);
    if (job->failure)
        job->failure->prerequisite = if_null(row->cancelled_for, 0);
    if (row->met_prerequisites && !(job->met_prerequisites = strdup(row->met_prerequisites)))
        r = -ENOMEM;
    if (row->conditions && !(job->conditions = strdup(row->conditions)))
        r = -ENOMEM;
    job->n_quick_failures = (uint32_t)if_null(row->n_quick_failures, 0);
    job->is_held_for_failures = row->held_for_failures > 0;
    if (row->changes && !(job->changes = strdup(row->changes)))
        r = -ENOMEM;
    if (r == 0 && row->caller)
        r = attachment_new(controller, job, row->caller);
    if (r < 0) {
        job_free(controller, job);
        return r;
    }
    *ret_job = job;
    return 0;
}

int task_from_row(struct controller *controller, struct job *job, const struct task_row *row) {
    const int state = WORD_FIND(job_state_names, row->state);
    uint32_t number;
    if (state < 0 || !task_number(job->indices, row->task, &number))
        return -EBADMSG;
    if (job_state_is_final(state))
        return range_set_remove(&job->untouched, number);

    struct task *task;
    const int r = task_new(controller, job, number, state, &task);
    if (r < 0)
        return r;
    task->n_attempts = (uint32_t)row->n_attempts;
    task->n_failures = (uint32_t)row->n_failures;
    task->memory_bytes = row->memory;
    task->is_cancelling = row->cancelling != 0;
    task->suspended_by_user = row->suspended_by_user != 0;
    task->suspended_by_reclaim = row->suspended_by_reclaim != 0;
    task->held_by = task_held_by_in_row(row);
    return start_time_add_task(controller, task, if_null(row->retry_at, 0));
}
