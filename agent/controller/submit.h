/* Taking in a job: it is admitted, written to disk, and only then acknowledged and offered. */
#pragma once

#include "agent/controller/admit.h"
#include "model/dependency.h"

/* Everything is borrowed for the call. */
struct submission {
    struct actor actor;
    struct job_spec spec; /* without an id */
    struct task_indices indices;
    const json_t *description; /* see model/launch.h */
    const json_t *environment;
    const char *script;
    const char *token;
    /* Every prerequisite is either unfinished, has succeeded, is only to be waited for, or is this
     * one, which has ended in this state. Its job is 0 if there is none. */
    struct prerequisite failed_prerequisite;
    enum job_state failed_prerequisite_state;
    const json_t *failed_counterparts; /* NULL, or the indices that --after-each cancels at once */
    bool is_held;
    const char *caller; /* NULL, or an attached job's, as attachment_new() takes it */
    int *stream_fds;    /* NULL, or its streams, which are taken over */

    /* The job is on disk, or is NULL and was dropped because of `failure`. */
    void (*done)(void *userdata, const struct job *job, const char *failure);
    void *userdata;
};

/* `done` follows if this returns 0 and the job is admitted. Completes the submission's `spec`. */
int submit_job(struct controller *controller, struct submission *submission,
               struct admission *ret_admission);
/* Takes over the streams of an attached job that has not started, which the agent loses when it
 * restarts. */
void submit_streams(struct controller *controller, job_id_t id, int *fds);
/* The job of an earlier submission with this token, or 0. */
job_id_t submit_find_token(const struct controller *controller, const char *token);
