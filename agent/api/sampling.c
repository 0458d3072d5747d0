#include "agent/api/sampling.h"

#include "agent/controller/attempt.h"
#include "agent/runtime/timer.h"
#include "base/array.h"
#include "base/clock.h"

#define SLICE_USEC (10 * USEC_PER_MSEC)

static void sampling_free(void *userdata) {
    struct sampling *sampling = userdata;
    sd_event_source_disable_unref(sampling->timer);
    free(sampling->uses);
    free(sampling);
}

static struct sampling *sampling_new(struct call *call, call_step_fn *next_step) {
    struct sampling *sampling = malloc(sizeof(*sampling));
    if (!sampling)
        return NULL;
    *sampling = (struct sampling){.call = call, .next_step = next_step};
    call->userdata = sampling;
    call->free_userdata = sampling_free;
    return sampling;
}

static int add_attempt(struct sampling *sampling, const struct attempt *attempt) {
    if (attempt->phase != ATTEMPT_RUNNING)
        return 0;
    if (ARRAY_RESERVE(sampling->uses, sampling->capacity, sampling->count + 1) < 0)
        return -ENOMEM;
    sampling->uses[sampling->count++] =
        (struct running_use){attempt->order.id, FIGURE_UNKNOWN, FIGURE_UNKNOWN};
    return 0;
}

/* Returns whether that was the last. */
static bool read_slice(struct sampling *sampling) {
    const usec_t deadline = now_monotonic() + SLICE_USEC;
    while (sampling->n_read < sampling->count && now_monotonic() < deadline) {
        struct running_use *use = &sampling->uses[sampling->n_read++];
        const struct attempt_usage *usage =
            attempt_sample_by_id(sampling->call->controller, use->id);
        if (usage)
            *use = (struct running_use){use->id, usage->cpu_time, usage->peak_memory_bytes};
    }
    return sampling->n_read == sampling->count;
}

static int on_slice_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct sampling *sampling = userdata;
    if (!read_slice(sampling)) {
        timer_arm(sampling->timer, now_monotonic() + USEC_PER_MSEC);
        return 0;
    }
    sampling->call->abort = NULL;
    sampling->next_step(sampling->call);
    return 0;
}

static void abort_sampling(struct call *call) {
    const struct sampling *sampling = call->userdata;
    if (sampling->timer)
        timer_arm(sampling->timer, USEC_NEVER);
    call->abort = NULL;
    call_fail_errno(call, -ECONNRESET);
}

static void start(struct call *call, struct sampling *sampling, int error) {
    if (error < 0) {
        call_fail_errno(call, error);
    } else if (read_slice(sampling)) {
        sampling->next_step(call);
    } else if (call_is_abandoned(call)) {
        abort_sampling(call);
    } else if (timer_new(call->context->event, on_slice_due, sampling, &sampling->timer) < 0) {
        call_fail_errno(call, -ENOMEM);
    } else {
        call->abort = abort_sampling;
        timer_arm(sampling->timer, now_monotonic() + USEC_PER_MSEC);
    }
}

void call_sample_jobs(struct call *call, const json_t *jobs, call_step_fn *next_step) {
    struct sampling *sampling = sampling_new(call, next_step);
    int r = sampling && jobs ? 0 : -ENOMEM;
    for (size_t i = 0; r == 0 && i < json_array_size(jobs); i++) {
        const struct job *job = controller_find_job(
            call->controller, json_integer_value(json_member(json_array_get(jobs, i), "id")));
        if (!job)
            continue;
        LIST_FOREACH (const struct attempt, attempt, &job->placed, placed_link)
            if (r == 0)
                r = add_attempt(sampling, attempt);
    }
    start(call, sampling, r);
}

void call_sample_all(struct call *call, call_step_fn *next_step) {
    struct sampling *sampling = sampling_new(call, next_step);
    int r = sampling ? 0 : -ENOMEM;
    HASH_FOREACH (const struct attempt, attempt, controller_attempts(call->controller), by_id)
        if (r == 0)
            r = add_attempt(sampling, attempt);
    start(call, sampling, r);
}
