#include "agent/api/why-stranded.h"

#include "agent/api/why-outlook.h"

#include <inttypes.h>

void why_say_if_stranded(struct answer *answer, const struct job *job) {
    const char *queue = job_sched_spec(job).queue;
    if (job->counts[JOB_WAITING] + job->counts[JOB_HELD] == 0)
        return;
    if (job->owner->is_stopped)
        answer_say(answer,
                   "An admin has stopped user %s, so no task of theirs starts. The job keeps its "
                   "place until that is lifted.",
                   job->owner->name);
    if (sched_queue_is_gone(controller_sched(answer->controller), queue))
        answer_say(answer,
                   "Its queue, %s, is gone from the configuration, so it has no guarantee and can "
                   "at best borrow. `capsched update %" PRId64 " --queue` moves it.",
                   queue, job->id);
}

void why_explain_stopped_user(struct answer *answer) {
    answer_set(answer, "reason", json_string("user-stopped"));
    why_say_no_estimate(answer, "that is up to an admin");
}
