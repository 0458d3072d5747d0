#include "agent/controller/outlook.h"

#include "agent/controller/dependency.h"
#include "base/clock.h"
#include "base/text.h"
#include "sched/recent.h"

enum {
    /* Dependencies are listed by prerequisite, so each job that waits for others costs a pass over
     * all jobs. One estimate looks at no more jobs than this, and asks the core about no more. */
    JOBS_SCANNED_MAX = 1000000,
    JOBS_ESTIMATED_MAX = 256,
};

const char *outlook_of_waiting(const struct controller *controller, const struct job *job,
                               const struct sched_why *why, struct sched_outlook *ret_outlook) {
    sched_outlook(controller->sched, job->scheduled, why, now_monotonic(), ret_outlook);
    if (controller->is_paused)
        return "nothing starts for now";
    if (why->reason == WAIT_NO_NODE)
        return "no active node can hold it";
    if (why->reason == WAIT_MAINTENANCE)
        return "nothing tells when the maintenance will be over";
    if (ret_outlook->is_kept_out)
        return "it does not fit beside the guaranteed tasks of other queues, which go first for as "
               "long as they keep coming";
    if (why->reason == WAIT_PRESSURE)
        return "nothing tells how long the node will be short of memory";
    if (why->claim_due != USEC_NEVER && !why->claim_has_no_plan && why->reason != WAIT_TURN &&
        controller->config->policy.observe_only)
        return "its deadline will not be kept";
    return ret_outlook->start == USEC_NEVER ? "the end of no running task would make room for it"
                                            : NULL;
}

struct search {
    const struct controller *controller;
    usec_t now;
    int64_t n_scans_left;
    int n_jobs_left;
};

struct past_runs {
    const char *queue;
    const char *user;
    usec_t typical;
};

static int match_user(const struct sched_recent_use *use, void *userdata) {
    struct past_runs *runs = userdata;
    if (!use->user || !text_equal(use->user, runs->user) || !text_equal(use->queue, runs->queue))
        return 0;
    runs->typical = use->typical_run;
    return -ECANCELED;
}

static usec_t typical_run(const struct search *search, const struct job *job) {
    struct past_runs runs = {job_sched_spec(job).queue, job->owner->name, 0};
    (void)sched_recent_use_visit(search->controller->sched, search->now, match_user, &runs);
    return runs.typical;
}

/* How much longer a task runs. */
static struct ending time_left(usec_t typical, usec_t limit, usec_t worked) {
    if (typical > worked && typical < limit)
        return (struct ending){.time = typical - worked, .basis = BASIS_PAST_RUNS};
    return (struct ending){.time = limit == USEC_NEVER ? USEC_NEVER : MAX(limit - worked, 0),
                           .basis = BASIS_TIME_LIMITS};
}

static struct ending later_of(struct ending a, struct ending b) {
    struct ending later = b.time > a.time ? b : a;
    later.basis = MAX(a.basis, b.basis);
    return later;
}

static struct ending end_of_prerequisites(struct search *search, const struct job *job);

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than JOBS_ESTIMATED_MAX */
static struct ending next_start(struct search *search, const struct job *job) {
    if (job->n_unmet_dependencies > 0)
        return end_of_prerequisites(search, job);
    struct sched_why why;
    struct sched_outlook outlook;
    controller_explain_wait(search->controller, job, &why);
    if (outlook_of_waiting(search->controller, job, &why, &outlook))
        return (struct ending){USEC_NEVER, BASIS_AGE, job->id};
    return (struct ending){outlook.start, outlook.basis, job->id};
}

/* An array's waiting tasks are taken to run in rounds of as many as run now. With none running,
 * nothing tells how many that will be. */
/* NOLINTNEXTLINE(misc-no-recursion): as above */
static struct ending end_of_job(struct search *search, const struct job *job) {
    const struct ending unknown = {USEC_NEVER, BASIS_AGE, job->id};
    if (search->n_jobs_left-- <= 0 || job->counts[JOB_HELD] > 0 || job->counts[JOB_SUSPENDED] > 0)
        return unknown;
    const usec_t typical = typical_run(search, job);
    struct ending left = {.basis = BASIS_TIME_LIMITS};
    int64_t n_placed = 0;
    LIST_FOREACH (const struct attempt, attempt, &job->placed, placed_link) {
        n_placed++;
        left = later_of(
            left, time_left(typical, attempt->order.time_limit, attempt_time_worked(attempt)));
    }
    struct ending end = {usec_add(search->now, left.time), left.basis, job->id};
    const int64_t n_waiting =
        (int64_t)job->counts[JOB_WAITING] + job->counts[JOB_RUNNING] - n_placed;
    if (n_waiting <= 0 || end.time == USEC_NEVER)
        return end;
    const struct ending length = time_left(typical, job_sched_spec(job).time_limit, 0);
    if (length.time == USEC_NEVER || (n_placed == 0 && n_waiting > 1))
        return unknown;
    if (n_placed == 0)
        end = next_start(search, job);
    if (end.time == USEC_NEVER)
        return end;
    const int64_t n_rounds = (n_waiting - 1) / MAX(n_placed, 1) + 1;
    return (struct ending){usec_add(end.time, mul_div(length.time, n_rounds, 1)),
                           MAX(end.basis, length.basis), job->id};
}

static bool is_prerequisite(const struct job *other, const struct job *job) {
    for (const struct dependency *item = other->dependents; item; item = item->next)
        if (item->dependent == job->id && item->generation == job->generation)
            return true;
    return false;
}

/* NOLINTNEXTLINE(misc-no-recursion): as above */
static struct ending end_of_prerequisites(struct search *search, const struct job *job) {
    if (search->n_scans_left-- <= 0)
        return (struct ending){USEC_NEVER, BASIS_AGE, job->id};
    struct ending last = {.basis = BASIS_TIME_LIMITS};
    if (job->start_time)
        last.time = search->now + MAX(job_start_time(job) - now_realtime(), 0);
    HASH_FOREACH (const struct job, other, &search->controller->jobs, by_id)
        if (last.time != USEC_NEVER && is_prerequisite(other, job))
            last = later_of(last, end_of_job(search, other));
    return last;
}

struct ending outlook_of_prerequisites(const struct controller *controller, const struct job *job) {
    struct search search = {controller, now_monotonic(),
                            JOBS_SCANNED_MAX / (int64_t)controller->jobs.count + 1,
                            JOBS_ESTIMATED_MAX};
    return end_of_prerequisites(&search, job);
}
