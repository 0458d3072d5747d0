#include "agent/controller/submit.h"

#include "agent/controller/attachment.h"
#include "agent/controller/dependency.h"
#include "agent/controller/initializer.h"
#include "agent/controller/save.h"
#include "agent/controller/tokens.h"
#include "base/clock.h"
#include "base/crash.h"

#include <inttypes.h>
#include <string.h>

enum {
    LAUNCHES_KEPT = 16
};

struct unsaved_job {
    struct save_waiter waiter;
    struct controller *controller;
    struct job *job;
    struct launch_row row; /* points to the four below */
    char *token;
    char *description;
    char *environment;
    char *script;
    void (*done)(void *userdata, const struct job *job, const char *failure);
    void *userdata;
};

/* Drops the job too, if it still has it. */
static void unsaved_job_free(struct unsaved_job *unsaved) {
    unsaved->controller->n_unsaved_submissions--;
    if (unsaved->job)
        job_free(unsaved->controller, unsaved->job);
    free(unsaved->token);
    free(unsaved->description);
    free(unsaved->environment);
    free(unsaved->script);
    free(unsaved);
}
DEFINE_AUTO(struct unsaved_job *, unsaved_job_free);

static void log_submitted(const struct controller *controller, const struct job *job) {
    const struct log_fields fields = job_log_fields(job);
    const struct sched_job_spec spec = job_spec(job);
    log_event(EVENT_JOB_SUBMITTED, &fields,
              "%s submitted job %" PRId64 " (%s) to queue %s: %" PRIu32 " %s of %s.", fields.user,
              job->id, job->name, fields.queue, job->indices.count,
              job->indices.count == 1 ? "task" : "tasks",
              format_resources(controller_names(controller), &spec.request).text);
}

static void on_saved(struct save_waiter *waiter, const char *failure) {
    AUTO(unsaved_job_free) struct unsaved_job *unsaved =
        CONTAINER_OF(waiter, struct unsaved_job, waiter);
    struct controller *controller = unsaved->controller;
    if (failure) {
        if (unsaved->token)
            tokens_remove(controller->tokens, unsaved->token);
        const struct log_fields fields = job_log_fields(unsaved->job);
        /* A leader that steps down cannot know whether its last write arrived. */
        if (!controller->is_clustered)
            log_event(EVENT_JOB_CHANGED, &fields, "Refused job %" PRId64 " of %s after all: %s.",
                      fields.job, fields.user, failure);
        unsaved->done(unsaved->userdata, NULL, failure);
        return;
    }
    CRASH_POINT("submit-saved");
    struct job *job = MOVE(unsaved->job);
    job->is_new = false;
    job_offer(controller, job);
    initializer_review(controller, job);
    unsaved->done(unsaved->userdata, job, NULL);
}

static int make_row(struct unsaved_job *unsaved, const struct submission *submission) {
    unsaved->token = submission->token ? strdup(submission->token) : NULL;
    unsaved->script = submission->script ? strdup(submission->script) : NULL;
    unsaved->description = json_dumps(submission->description, JSON_COMPACT);
    unsaved->environment = json_dump_strings(submission->environment);
    if (!unsaved->description || !unsaved->environment || !unsaved->token != !submission->token ||
        !unsaved->script != !submission->script)
        return -ENOMEM;
    unsaved->row = (struct launch_row){unsaved->job->id, unsaved->token, unsaved->description,
                                       unsaved->environment, unsaved->script};
    unsaved->waiter = (struct save_waiter){.done = on_saved, .launch = &unsaved->row};
    return 0;
}

static int complete_job(struct controller *controller, struct job *job,
                        const struct submission *submission) {
    job->is_new = true;
    job->submitted = now_realtime();
    job->warn_signal = (uint8_t)submission->warn_signal;
    job->retries = submission->retries;

    /* Kept for now, so that a job that starts at once need not be read back. In a flood few will.
     */
    struct job_launch *launch;
    int r = 0;
    if (controller->n_unsaved_submissions < LAUNCHES_KEPT) {
        r = job_launch_new(submission->description, submission->environment, submission->script,
                           &launch);
        if (r < 0)
            return r;
        initializer_adopt(controller, job, launch);
    }
    r = submission->caller ? attachment_new(controller, job, submission->caller) : 0;
    if (r < 0)
        return r;
    if (submission->stream_fds)
        attachment_set_streams(job->attachment, submission->stream_fds);
    return dependencies_add(controller, job, submission->description);
}

/* The larger retry has to be possible too. Returns its memory as the policy rounds it. All attempts
 * have one vmem, so where that follows from the memory, it follows from the larger. */
static int64_t admit_retry(const struct controller *controller, const struct submission *submission,
                           struct sched_job_spec *spec, struct sched_admission *admission) {
    if (submission->retry_memory_bytes == 0 || admission->verdict != ADMIT_OK)
        return 0;
    struct sched_admission verdict = {0};
    struct sched_job_spec retry = *spec;
    retry.request.amount[RESOURCE_MEMORY] = submission->retry_memory_bytes;
    retry.request.amount[RESOURCE_VMEM] = submission->spec.request.amount[RESOURCE_VMEM];
    sched_admit(controller->sched, &submission->identity, &retry, NULL, &verdict);
    if (verdict.verdict != ADMIT_OK) {
        admission->verdict = verdict.verdict;
        (void)snprintf(admission->message, sizeof(admission->message),
                       "With its --retry-mem: %.480s", verdict.message);
    }
    spec->request.amount[RESOURCE_VMEM] =
        MAX(spec->request.amount[RESOURCE_VMEM], retry.request.amount[RESOURCE_VMEM]);
    return retry.request.amount[RESOURCE_MEMORY];
}

int submit_job(struct controller *controller, const struct submission *submission,
               struct sched_admission *ret_admission) {
    struct sched_job_spec spec = submission->spec;
    spec.id = controller->last_job_id + 1;
    spec.user = submission->identity.user;
    sched_admit(controller->sched, &submission->identity, &spec, NULL, ret_admission);
    const int64_t retry_memory_bytes = admit_retry(controller, submission, &spec, ret_admission);
    if (ret_admission->verdict != ADMIT_OK)
        return 0;

    AUTO(unsaved_job_free) struct unsaved_job *unsaved = calloc(1, sizeof(*unsaved));
    if (!unsaved)
        return -ENOMEM;
    *unsaved = (struct unsaved_job){
        .controller = controller, .done = submission->done, .userdata = submission->userdata};
    controller->n_unsaved_submissions++;
    /* Used up even by a failure below, since a prerequisite may already refer to it. */
    controller->last_job_id++;
    struct job *job;
    int r =
        job_new(controller, &spec, submission->uid, submission->name, submission->indices, &job);
    if (r < 0)
        return r;
    unsaved->job = job;
    r = complete_job(controller, job, submission);
    if (r == 0)
        r = make_row(unsaved, submission);
    if (r != 0)
        return r;

    CRASH_POINT("submit-admitted");
    job->retry_memory_bytes = retry_memory_bytes;
    if (controller->is_clustered)
        job_set_weight(controller, job, launch_weight_kib(&unsaved->row));
    if (submission->token)
        tokens_add(controller->tokens, submission->token, job->id);
    log_submitted(controller, job);
    save_job(controller, job);
    if (submission->failed_prerequisite != 0)
        dependency_cancel(controller, job, submission->failed_prerequisite,
                          submission->failed_prerequisite_state);
    save_wait(controller, &MOVE(unsaved)->waiter);
    return 0;
}
