#include "agent/controller/submit.h"

#include "agent/controller/announce.h"
#include "agent/controller/attachment.h"
#include "agent/controller/dependency.h"
#include "agent/controller/launch-loader.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "agent/controller/storage.h"
#include "agent/controller/tokens.h"
#include "base/clock.h"
#include "base/crash.h"
#include "model/notify.h"

#include <assert.h>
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
    if (unsaved->job) {
        unsaved->job->ended = now_realtime(); /* a singleton may wait for it already */
        dependencies_resolve(unsaved->controller, unsaved->job);
        job_free(unsaved->controller, unsaved->job);
    }
    free(unsaved->token);
    free(unsaved->description);
    free(unsaved->environment);
    free(unsaved->script);
    free(unsaved);
}
DEFINE_AUTO(struct unsaved_job *, unsaved_job_free);

static void log_submitted(const struct controller *controller, const struct job *job) {
    const struct log_fields fields = job_log_fields(job);
    const struct sched_job_spec spec = job_sched_spec(job);
    log_event(EVENT_JOB_SUBMITTED, &fields,
              "%s submitted job %" PRId64 " (%s) to queue %s: %" PRIu32 " %s of %s.", fields.user,
              job->id, job->name, fields.queue, job->indices.count,
              job->indices.count == 1 ? "task" : "tasks",
              format_resources(controller_resource_names(controller), &spec.request).text);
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
        if (!controller->options->commit)
            log_event(EVENT_JOB_CHANGED, &fields, "Refused job %" PRId64 " of %s after all: %s.",
                      fields.job, fields.user, failure);
        unsaved->done(unsaved->userdata, NULL, failure);
        return;
    }
    CRASH_POINT("submit-saved");
    struct job *job = MOVE(unsaved->job);
    job->is_new = false;
    job_offer(controller, job);
    launch_loader_review(controller, job);
    unsaved->done(unsaved->userdata, job, NULL);
}

static int make_row(struct unsaved_job *unsaved, const struct submission *submission) {
    unsaved->token = submission->token ? strdup(submission->token) : NULL;
    unsaved->script = submission->script ? strdup(submission->script) : NULL;
    unsaved->description = json_dumps(submission->description, JSON_COMPACT);
    unsaved->environment = json_is_array(submission->environment)
                               ? json_dumps(submission->environment, JSON_COMPACT)
                               : strdup("[]");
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
    const int events = notify_parse_events(json_member_text(submission->description, "notify"));
    job->notify = (unsigned)MAX(events, 0);
    job->submitted = now_realtime();

    /* Keep the command in memory, so an immediate start needs no disk read. Skip this in a burst,
     * when most jobs wait. */
    struct job_launch *launch;
    int r = 0;
    if (controller->n_unsaved_submissions < LAUNCHES_KEPT) {
        r = job_launch_new(submission->description, submission->environment, submission->script,
                           &launch);
        if (r < 0)
            return r;
        launch_loader_adopt(controller, job, launch);
    }
    r = submission->caller ? attachment_new(controller, job, submission->caller) : 0;
    if (r < 0)
        return r;
    if (submission->stream_fds)
        attachment_set_streams(job->attachment, submission->stream_fds);
    return dependencies_add(controller, job, submission->description);
}

int submit_job(struct controller *controller, struct submission *submission,
               struct admission *ret_admission) {
    struct job_spec *spec = &submission->spec;
    spec->id = controller->last_job_id + 1;
    spec->has_task_ids = submission->indices.count > 1;
    if (submission->indices.list)
        spec->later_feature = "A list of array indices";
    if (!job_admit(controller, &submission->actor, FOR_SUBMIT, NULL, spec, ret_admission))
        return 0;

    AUTO(unsaved_job_free) struct unsaved_job *unsaved = calloc(1, sizeof(*unsaved));
    if (!unsaved)
        return -ENOMEM;
    *unsaved = (struct unsaved_job){
        .controller = controller, .done = submission->done, .userdata = submission->userdata};
    controller->n_unsaved_submissions++;
    /* Used up even by a failure below, since a prerequisite may already refer to it. */
    controller->last_job_id += spec->has_task_ids ? submission->indices.count : 1;
    struct job *job;
    int r = job_new(controller, spec, submission->indices, &job);
    if (r < 0)
        return r;
    unsaved->job = job;
    r = complete_job(controller, job, submission);
    if (r == 0)
        r = make_row(unsaved, submission);
    if (r != 0)
        return r;

    CRASH_POINT("submit-admitted");
    job_set_weight(controller, job,
                   launch_weight_kib(&unsaved->row, task_indices_text(job->indices)));
    storage_charge(controller, job->owner,
                   job->weight_kib * KIB + (int64_t)job->indices.count * STORAGE_ATTEMPT_BYTES);
    if (submission->token)
        tokens_add(controller->tokens, submission->token, job->id);
    log_submitted(controller, job);
    save_job(controller, job);
    if (submission->is_held) {
        job->held_by = AUTHORITY_OWNER;
        job_set_untouched_state(controller, job, JOB_HELD);
    }
    for (size_t i = 0; i < json_array_size(submission->failed_counterparts); i++)
        dependency_cancel_task(
            controller, job,
            (uint32_t)json_integer_value(json_array_get(submission->failed_counterparts, i)));
    if (submission->failed_prerequisite.job != 0)
        dependency_cancel(controller, job, submission->failed_prerequisite,
                          submission->failed_prerequisite_state);
    else if (!submission->is_held)
        announce_submission(controller, job);
    save_wait(controller, &MOVE(unsaved)->waiter);
    return 0;
}

void submit_streams(struct controller *controller, job_id_t id, int *fds) {
    struct job *job = job_find(controller, id);
    assert(job && job->attachment && job->started == 0 && job->ended == 0);
    attachment_set_streams(job->attachment, fds);
    job_offer(controller, job);
}

job_id_t submit_find_token(const struct controller *controller, const char *token) {
    return tokens_find(controller->tokens, token);
}
