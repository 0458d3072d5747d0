#include "agent/controller/obstacle.h"

#include "agent/controller/private.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"

#define PAUSE_MIN_USEC USEC_PER_SEC
#define PAUSE_MAX_USEC (60 * USEC_PER_SEC)
/* Keeps a large backlog's tries from crowding out the jobs that can run. */
#define PAUSE_PER_JOB_USEC (10 * USEC_PER_MSEC)
/* If a job's submitter did not look, what is missing this soon afterwards was never there. */
#define JUST_SUBMITTED_USEC (3 * USEC_PER_SEC)

struct postponement {
    struct controller *controller;
    sd_event_source *timer;
    usec_t next_try; /* monotonic */
    /* The sum of the pauses. Waiting to be placed does not count, since nothing is tried meanwhile.
     */
    usec_t waited;
    char *cause;
};

static bool was_there(const struct attempt *attempt) {
    const struct job *job = attempt->job;
    const enum obstacle obstacle = attempt->outcome.obstacle;
    /* An attached job's caller is there to hear of the failure, and its streams are used up. */
    if (obstacle == OBSTACLE_NONE || job->attachment)
        return false;
    if (attempt->findings.were_made)
        return obstacle == OBSTACLE_OUTPUT    ? attempt->findings.has_output
               : obstacle == OBSTACLE_COMMAND ? attempt->findings.has_command
                                              : true;
    const usec_t placed_realtime = now_realtime() - (now_monotonic() - attempt->order.placed);
    return obstacle != OBSTACLE_COMMAND &&
           (job->postponement || placed_realtime - job->submitted > JUST_SUBMITTED_USEC);
}

static int on_pause_over(UNUSED sd_event_source *source, UNUSED uint64_t due, void *userdata) {
    struct job *job = userdata;
    job->is_postponed = false;
    job_offer(job->postponement->controller, job);
    return 0;
}

static int postponement_new(struct controller *controller, struct job *job) {
    AUTO_FREE struct postponement *postponement = calloc(1, sizeof(*postponement));
    if (!postponement || timer_new(controller->event, on_pause_over, job, &postponement->timer) < 0)
        return -ENOMEM;
    postponement->controller = controller;
    controller->n_postponed_jobs++;
    job->postponement = MOVE(postponement);
    return 0;
}

void obstacle_forget(struct job *job) {
    AUTO_FREE struct postponement *postponement = MOVE(job->postponement);
    job->is_postponed = false;
    if (!postponement)
        return;
    postponement->controller->n_postponed_jobs--;
    sd_event_source_disable_unref(postponement->timer);
    free(postponement->cause);
}

/* The pauses grow, so that a brief outage ends promptly and a long one costs little. */
static void pause_job(struct controller *controller, struct job *job) {
    struct postponement *postponement = job->postponement;
    const usec_t by_age = MIN(MAX(postponement->waited / 4, PAUSE_MIN_USEC), PAUSE_MAX_USEC);
    const usec_t pause = MIN(MAX(by_age, (usec_t)controller->n_postponed_jobs * PAUSE_PER_JOB_USEC),
                             controller->config->wait_for_missing - postponement->waited);
    postponement->waited += pause;
    postponement->next_try = now_monotonic() + pause;
    timer_arm(postponement->timer, postponement->next_try);
    job->is_postponed = true;
    job_withdraw(controller, job);
}

static void note_giving_up(struct attempt *attempt, usec_t waited) {
    char *message = text_format("%s It was tried again for %s.", attempt->job->postponement->cause,
                                format_duration(waited).text);
    if (!message)
        return;
    free(attempt->message);
    attempt->outcome.message = attempt->message = message;
}

static char *as_sentence(const char *message) {
    const size_t length = message ? strlen(message) : 0;
    return length > 0 ? text_format("%s%s", message, message[length - 1] == '.' ? "" : ".") : NULL;
}

bool obstacle_postpones(struct controller *controller, struct attempt *attempt) {
    struct job *job = attempt->job;
    if (!was_there(attempt)) {
        if (!job->is_postponed)
            obstacle_forget(job);
        return false;
    }
    const usec_t patience = controller->config->wait_for_missing;
    AUTO_FREE char *cause = as_sentence(attempt->message);
    if (patience == 0 || !cause || (!job->postponement && postponement_new(controller, job) < 0))
        return false;
    struct postponement *postponement = job->postponement;
    free(postponement->cause);
    postponement->cause = MOVE(cause);
    if (!job->is_postponed && postponement->waited >= patience) {
        note_giving_up(attempt, postponement->waited);
        return false;
    }
    if (job->started == attempt->started_realtime && attempt->order.id.attempt == 1 &&
        job->counts[JOB_WAITING] + job->counts[JOB_HELD] + 1 >= job->indices.count)
        job->started = 0;
    if (!job->is_postponed)
        pause_job(controller, job);
    return true;
}

struct obstacle_wait obstacle_wait(const struct job *job) {
    if (!job->is_postponed)
        return (struct obstacle_wait){0};
    const struct postponement *postponement = job->postponement;
    const usec_t patience = postponement->controller->config->wait_for_missing;
    const usec_t next_try_in = MAX(postponement->next_try - now_monotonic(), 0);
    return (struct obstacle_wait){
        .cause = postponement->cause,
        .next_try_in = next_try_in,
        .fails_in = patience == USEC_NEVER ? USEC_NEVER
                                           : MAX(patience - postponement->waited, 0) + next_try_in,
    };
}
