#include "agent/controller/brake.h"

#include "agent/controller/change.h"
#include "agent/controller/start-time.h"
#include "base/clock.h"
#include "model/requeue.h"

#include <inttypes.h>

#define PAUSE_FIRST_USEC USEC_PER_SEC
#define PAUSE_MAX_USEC (600 * USEC_PER_SEC)
/* Long enough for a program to load its libraries and fail. */
#define QUICK_FAILURE_USEC (30 * USEC_PER_SEC)

enum {
    PAUSE_FACTOR = 3,
    HOLD_AFTER_FAILURES = 20,
    /* An owner who releases the array may expect the failures, so each hold takes longer to come.
     */
    HOLD_FACTOR = 5,
};

void brake_pause_task(struct controller *controller, struct task *task) {
    usec_t pause = PAUSE_FIRST_USEC;
    for (uint32_t i = 1; i < task->n_failures && pause < PAUSE_MAX_USEC; i++)
        pause *= PAUSE_FACTOR;
    /* Without memory it is tried again at once. */
    (void)start_time_add_task(controller, task, now_realtime() + MIN(pause, PAUSE_MAX_USEC));
}

static bool calls_for_hold(uint32_t n_failures) {
    uint64_t threshold = HOLD_AFTER_FAILURES;
    while (threshold < n_failures)
        threshold *= HOLD_FACTOR;
    return threshold == n_failures;
}

static void hold(struct controller *controller, struct job *job, const struct attempt *last) {
    struct log_fields fields = job_log_fields(job);
    fields.reason = end_reason_names[last->outcome.reason];
    log_event(EVENT_JOB_HELD_FOR_FAILURES, &fields,
              "Holding job %" PRId64 " (%s) of %s: %" PRIu32 " attempts in a row have failed at "
              "once, the last being %s, as %s. `capsched release %" PRId64 "` lets it go on.",
              job->id, job->name, fields.user, job->n_quick_failures, attempt_label(last).text,
              fields.reason, job->id);
    change_hold_for_failures(controller, job);
}

void brake_note_attempt(struct controller *controller, const struct attempt *attempt) {
    struct job *job = attempt->job;
    const struct attempt_outcome *outcome = &attempt->outcome;
    if (job->indices.count == 1 || job->given & GIVEN_KEEP_GOING ||
        end_is_interruption(outcome->reason) || outcome->reason == END_CANCELLED ||
        outcome->reason == END_REQUEUED)
        return;
    const bool has_succeeded = outcome->reason == END_EXITED && outcome->exit_code == 0;
    const bool is_quick = outcome->ended_realtime - attempt->started_realtime < QUICK_FAILURE_USEC;
    job->n_quick_failures = !has_succeeded && is_quick ? job->n_quick_failures + 1 : 0;
    if (calls_for_hold(job->n_quick_failures) && job->counts[JOB_WAITING] > 0)
        hold(controller, job, attempt);
}
