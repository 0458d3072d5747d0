#include "agent/api/why-outlook.h"

#include "agent/controller/job.h"
#include "agent/controller/outlook.h"
#include "base/clock.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>

#define MINUTE_USEC (60 * USEC_PER_SEC)

/* Finer figures would suggest more than an estimate knows. */
static struct formatted format_wait(usec_t start) {
    const usec_t wait = start - now_monotonic();
    const usec_t grain = wait > 2 * MINUTE_USEC ? MINUTE_USEC : USEC_PER_SEC;
    return format_duration(MAX(usec_add(MAX(wait, 0), grain / 2) / grain, 1) * grain);
}

static void set_estimate(struct answer *answer, usec_t start, const char *basis,
                         json_t *tasks_ahead) {
    const usec_t moment = usec_add(now_realtime(), MAX(start - now_monotonic(), 0));
    answer_set(answer, "estimate",
               json_pack("{so ss so}", "start", json_from_usec(moment), "basis", basis,
                         "tasks_ahead", tasks_ahead));
}

static void say_basis(struct answer *answer, enum sched_basis basis) {
    static const char *const words[BASIS_COUNT] = {
        [BASIS_DEADLINE] = "the deadline of its claim",
        [BASIS_TIME_LIMITS] = "the time limits of the tasks before it",
        [BASIS_PAST_RUNS] = "how long earlier tasks of the same users ran",
        [BASIS_AGE] = ("little: tasks before it have no time limit and no past runs to go by, and "
                       "are taken to run as long again as they have so far"),
    };
    answer_say(answer, "That is an estimate, not a promise. It rests on %s.", words[basis]);
}

void why_say_no_estimate(struct answer *answer, const char *cause) {
    answer_say(answer, "There is no estimate of its start, because %s.", cause);
}

static void add_turn(struct answer *answer, const struct job *job, const struct sched_why *why,
                     const struct sched_outlook *outlook) {
    if (!outlook->turn_queue)
        return;
    answer_set(answer, "turn",
               json_pack("{so so sI sb}", "queue", json_from_bytes(outlook->turn_queue), "user",
                         json_from_bytes(outlook->turn_user), "job", (json_int_t)outlook->turn_job,
                         "by_recent_use", outlook->is_by_recent_use));
    if (why->claim_due != USEC_NEVER || why->reason == WAIT_TURN)
        return; /* that has been said */
    if (outlook->is_by_recent_use)
        answer_say(answer, "Not all who wait can have their share at once, so they take turns: "
                           "whoever has had least of theirs lately goes first.");
    if (outlook->turn_job == job->id)
        answer_say(answer, outlook->is_by_recent_use ? "The next turn is its own."
                                                     : "It is next in its queue.");
    else
        answer_say(answer, "The next turn is that of %s in queue %s, for job %" PRId64 ".",
                   outlook->turn_user, outlook->turn_queue, outlook->turn_job);
}

static const struct queue_policy *find_policy(const struct answer *answer, const char *path) {
    const struct policy *policy = &answer->context->config->policy;
    for (size_t i = 0; i < policy->n_queues; i++)
        if (text_equal(policy->queues[i].path, path))
            return &policy->queues[i];
    return NULL;
}

/* A teammate with guaranteed tasks, who has more than the job's user would have with this one. */
static const struct sched_holder *find_richer_teammate(const struct job *job,
                                                       const struct sched_why *why) {
    const struct sched_holder *teammate = NULL;
    int64_t own = 0;
    for (const struct sched_holder *holder = why->holders; holder < why->holders + why->n_holders;
         holder++) {
        if (holder->is_outside || !text_equal(holder->queue, why->queue))
            continue;
        if (text_equal(holder->user, job->owner->name))
            own = holder->amount;
        else if (!teammate && holder->amount > holder->borrowed)
            teammate = holder;
    }
    return teammate && teammate->amount >= own + why->needed ? teammate : NULL;
}

static void advise_on_kill_to_share(struct answer *answer, const struct job *job,
                                    const struct sched_why *why) {
    if (why->reason != WAIT_RESOURCES || why->claim_due != USEC_NEVER ||
        (why->resource != RESOURCE_MEMORY && why->resource < RESOURCE_FIRST_NAMED))
        return;
    const struct queue_policy *queue = find_policy(answer, why->queue);
    const struct sched_holder *teammate = find_richer_teammate(job, why);
    if (!teammate || !queue || queue->kill_to_share || !queue->preemptible ||
        queue->min_user_share >= SHARE_WHOLE)
        return;
    answer_say(answer,
               "The guaranteed tasks of %s are never killed for a teammate, and freezing one frees "
               "no %s%s. An admin can set kill-to-share for queue %s, so that they are requeued.",
               teammate->user, controller_resource_names(answer->controller)->name[why->resource],
               why->resource == RESOURCE_MEMORY ? " unless there is swap for it" : "", why->queue);
}

void why_add_outlook(struct answer *answer, const struct job *job, const struct sched_why *why) {
    struct sched_outlook outlook;
    const char *doubt = outlook_of_waiting(answer->controller, job, why, &outlook);
    advise_on_kill_to_share(answer, job, why);
    add_turn(answer, job, why, &outlook);
    if (doubt) {
        why_say_no_estimate(answer, doubt);
        return;
    }
    const bool has_room = why->reason == WAIT_TURN;
    set_estimate(answer, has_room ? 0 : outlook.start,
                 has_room ? "free-room" : sched_basis_names[outlook.basis],
                 json_integer((json_int_t)outlook.n_ahead));
    if (has_room)
        return;
    char ahead[64] = "";
    if (outlook.n_ahead > 0)
        (void)snprintf(ahead, sizeof(ahead), ", after about %" PRIu64 " other waiting task%s",
                       outlook.n_ahead, outlook.n_ahead == 1 ? "" : "s");
    answer_say(answer, "It may %s in about %s%s.", why->suspended ? "go on" : "start",
               format_wait(outlook.start).text, ahead);
    say_basis(answer, outlook.basis);
}

static void add_outlook_after_others(struct answer *answer, const struct job *job) {
    const struct ending ending = outlook_of_prerequisites(answer->controller, job);
    if (ending.time == USEC_NEVER) {
        char cause[128];
        (void)snprintf(cause, sizeof(cause), "nothing tells when job %" PRId64 " will end",
                       ending.job);
        why_say_no_estimate(answer, cause);
        return;
    }
    set_estimate(answer, ending.time, sched_basis_names[ending.basis], json_null());
    if (ending.job == 0)
        return; /* its start time comes last */
    answer_say(answer,
               "It may start in about %s, when job %" PRId64 " ends, if there is room then.",
               format_wait(ending.time).text, ending.job);
    say_basis(answer, ending.basis);
}

void why_explain_dependencies(struct answer *answer, const struct job *job) {
    const uint32_t n_jobs = job->n_unmet_dependencies - (job->start_time != NULL);
    answer_set(answer, "reason",
               json_string(job->start_time && n_jobs == 0 ? "start-time" : "dependency"));
    if (job->start_time)
        answer_say(answer, "It is to start no sooner than %s from now.",
                   format_duration(MAX(job_start_time(job) - now_realtime(), 0)).text);
    if (n_jobs > 0)
        answer_say(answer,
                   "It runs after other jobs, of which %" PRIu32
                   " %s not ended. `capsched show %" PRId64 "` lists them.",
                   n_jobs, n_jobs == 1 ? "has" : "have", job->id);
    if (job->n_unmet_dependencies > 0)
        add_outlook_after_others(answer, job);
    else
        answer_say(answer, "Each task runs after the one of the same index in job %" PRId64 "%s.",
                   job->after_each[0], job->after_each[1] != 0 ? " and others" : "");
}

bool why_explain_brake(struct answer *answer, const struct job *job) {
    if (job->is_held_for_failures && job->counts[JOB_HELD] > 0) {
        answer_set(answer, "reason", json_string("failures"));
        answer_say(answer,
                   "It is held because its tasks kept failing at once. `capsched show %" PRId64
                   "` says how. When that is mended, `capsched release %" PRId64 "` lets the rest "
                   "start, and `capsched retry %" PRId64 "` runs those again that have failed.",
                   job->id, job->id, job->id);
        why_say_no_estimate(answer, "that is up to whoever lets it go on");
        return true;
    }
    usec_t first = USEC_NEVER;
    LIST_FOREACH (const struct task, task, &job->tasks, job_link)
        if (task->start_time && task->state == JOB_WAITING)
            first = MIN(first, task_start_time(task));
    if (first == USEC_NEVER)
        return false;
    const usec_t left = MAX(first - now_realtime(), 0);
    answer_set(answer, "reason", json_string("retry"));
    answer_say(answer, "A task has failed, and pauses for %s more before its retry.",
               format_duration(left).text);
    set_estimate(answer, now_monotonic() + left, sched_basis_names[BASIS_TIME_LIMITS], json_null());
    return true;
}
