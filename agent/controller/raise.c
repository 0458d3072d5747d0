#include "agent/controller/raise.h"

#include "agent/controller/admit.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/growth.h"
#include "agent/controller/host.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/clock.h"
#include "sched/raise.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

struct raising {
    struct controller *controller;
    const struct actor *actor;
    enum raise_kind kind;
    struct raise_outcome *outcome;
};

static int64_t booked_memory(const struct attempt *attempt) {
    return attempt->order.booking.resources.amount[RESOURCE_MEMORY];
}

/* Returns false. */
PRINTF_LIKE(3)
static bool refuse(const struct raising *raising, const struct attempt *attempt, const char *format,
                   ...) {
    struct raise_outcome *outcome = raising->outcome;
    if (outcome->n_refused++ > 0)
        return false;
    char reason[sizeof(outcome->refusal) - 256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof(reason), format, arguments);
    va_end(arguments);
    const bool is_time = raising->kind == RAISE_TIME;
    (void)snprintf(
        outcome->refusal, sizeof(outcome->refusal), "The %s of running %s stays at %s. %s",
        is_time ? "time limit" : "memory", attempt_label(attempt).text,
        (is_time ? format_duration(attempt->order.time_limit) : format_size(booked_memory(attempt)))
            .text,
        reason);
    return false;
}

static bool is_admin(const struct raising *raising, const struct attempt *attempt) {
    return actor_is_admin_of(raising->controller, raising->actor, attempt->queue);
}

/* This closes a cluster to earlier releases, so it comes last. */
static bool check_format(const struct raising *raising, const struct attempt *attempt) {
    struct admission admission = {0};
    return admit_later_feature(raising->controller, "Changing a running task", &admission) ||
           refuse(raising, attempt, "%s", admission.message);
}

/* Any such task counts as backfilled. Unlike a mark from the core, this outlasts a restart. */
static bool has_overtaken(const struct attempt *attempt, const struct job *waiting) {
    const usec_t placed_realtime = now_realtime() - (now_monotonic() - attempt->order.placed);
    return waiting && waiting->submitted < placed_realtime;
}

static bool check_time(const struct raising *raising, const struct attempt *attempt, usec_t limit) {
    const struct controller *controller = raising->controller;
    if (attempt->stopping == END_TIMEOUT)
        return refuse(raising, attempt, "It has reached that limit and has had its warning.");
    if (is_admin(raising, attempt))
        return true;
    const usec_t max_time = sched_run_max_time(attempt->run);
    if (limit > max_time)
        return refuse(raising, attempt,
                      "It runs in queue %s, whose max-time is %s. An admin can give it more.",
                      attempt->queue, format_duration(max_time).text);
    if (!has_overtaken(attempt, job_find(controller, sched_run_reserving_job(attempt->run))))
        return true;
    const job_id_t delayed =
        sched_run_would_delay(controller->sched, attempt->run, limit, booked_memory(attempt));
    return delayed == 0 ||
           refuse(raising, attempt,
                  "It started ahead of job %" PRId64
                  ", which would now have to wait longer for it. An admin can give it more.",
                  delayed);
}

static bool outlasts_node(const struct attempt *attempt) {
    const struct drain *drain = &attempt->host->drain;
    const usec_t left = attempt->order.time_limit - attempt_time_worked(attempt);
    return usec_add(now_realtime(), MAX(left, 0)) >
           MIN(drain->window_realtime, drain->stops_realtime);
}

static void raise_time(const struct raising *raising, struct attempt *attempt, usec_t limit) {
    struct controller *controller = raising->controller;
    if (!check_time(raising, attempt, limit) || !check_format(raising, attempt))
        return;
    const struct log_fields fields = attempt_log_fields(attempt);
    log_event(EVENT_JOB_CHANGED, &fields, "%s raised the time limit of %s of %s from %s to %s.",
              raising->actor->identity.user, attempt_label(attempt).text, fields.user,
              format_duration(attempt->order.time_limit).text, format_duration(limit).text);
    sched_run_set_time_limit(controller->sched, attempt->run, limit);
    attempt->order.time_limit = limit;
    if (attempt->phase != ATTEMPT_LOADING)
        attempt_send_order(attempt);
    if (attempt->phase == ATTEMPT_RUNNING)
        save_attempt(controller, attempt);
    dispatch_soon(controller);
    raising->outcome->n_raised++;
    if (outlasts_node(attempt))
        raising->outcome->closing_host = attempt->host;
}

static bool check_memory(const struct raising *raising, const struct attempt *attempt,
                         int64_t bytes) {
    struct sched *sched = raising->controller->sched;
    if (attempt->stopping != END_NONE)
        return refuse(raising, attempt, "It is being stopped.");
    if (attempt->task->suspended_by_reclaim)
        return refuse(raising, attempt, "A reclaim has suspended it. Ask again when it goes on.");
    const int64_t most_bytes = sched_run_most_memory(sched, attempt->run);
    if (bytes > most_bytes)
        return refuse(
            raising, attempt,
            "There is no room for %s: node %s and the limits of its queue and user allow "
            "it %s now. Ask again later, or `capsched requeue` starts it again with more.",
            format_size(bytes).text, attempt->host->name,
            format_size(most_bytes - most_bytes % MIB).text);
    const job_id_t delayed =
        sched_run_would_delay(sched, attempt->run, attempt->order.time_limit, bytes);
    return delayed == 0 || is_admin(raising, attempt) ||
           refuse(raising, attempt,
                  "There is no room for %s: the free memory is reserved for job %" PRId64
                  ". An admin can give it more.",
                  format_size(bytes).text, delayed);
}

static void raise_memory(const struct raising *raising, struct attempt *attempt, int64_t bytes) {
    if (!check_memory(raising, attempt, bytes) || !check_format(raising, attempt))
        return;
    const bool was_borrowed = attempt->order.booking.borrowed;
    if (sched_run_raise_memory(raising->controller->sched, attempt->run, bytes) < 0) {
        (void)refuse(raising, attempt, "The agent is short of memory. Ask again.");
        return;
    }
    growth_take(raising->controller, attempt);
    raising->outcome->n_raised++;
    raising->outcome->n_borrowed += attempt->order.booking.borrowed && !was_borrowed;
}

void job_raise(struct controller *controller, const struct actor *actor, job_id_t id,
               enum raise_kind kind, struct raise_outcome *ret_outcome) {
    const struct job *job = job_find(controller, id);
    assert(job);
    const struct raising raising = {controller, actor, kind, ret_outcome};
    const struct sched_job_spec spec = job_sched_spec(job);
    const bool is_time = kind == RAISE_TIME;
    const int64_t wanted = is_time ? spec.time_limit : spec.request.amount[RESOURCE_MEMORY];
    *ret_outcome = (struct raise_outcome){0};
    if (!is_time && spec.exclusive)
        return;
    LIST_FOREACH (struct task, task, &job->tasks, job_link) {
        struct attempt *attempt = task->attempt;
        if (!attempt || !attempt->run)
            continue;
        const int64_t present = is_time ? attempt->order.time_limit : booked_memory(attempt);
        if (wanted <= present)
            ret_outcome->n_with_more += wanted < present;
        else if (is_time)
            raise_time(&raising, attempt, wanted);
        else
            raise_memory(&raising, attempt, wanted);
    }
}
