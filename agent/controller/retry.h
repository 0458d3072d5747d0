/* Retries. Failed tasks have left memory, and perhaps their job has, so they come back from disk.
 * So does a stranded job: one that was cancelled only because a prerequisite did not succeed. */
#pragma once

#include "agent/controller/admit.h"
#include "agent/store/reader.h"
#include "base/json.h"

struct stored_job {
    struct job_row *row;    /* one allocation, with its text */
    struct task_row *tasks; /* the failed ones, or all of a stranded job's, without their `state` */
    size_t n_tasks;
    size_t capacity;
    json_t *prerequisites; /* NULL unless it is stranded: `after` and `after_any` */
    json_t *outcomes;      /* the stored state of each of `after`, or null */
    size_t position;       /* among the stranded ones, from 1 */
};

struct retry {
    uint32_t generation; /* the controller's, from before it was read */
    /* The job that was named, if there is one. Then those that it stranded, that they
     * stranded, and so on, each after its prerequisites. */
    struct stored_job *jobs;
    size_t n_jobs;
    size_t capacity;
};

/* NULL without memory. */
struct retry *retry_new(const struct controller *controller);
/* On any thread. `task` is an index, or negative for all. */
int retry_read(struct retry *retry, struct store_reader *reader, job_id_t id, int64_t task);
void retry_free(struct retry *retry);
/* Whether it has to be read again. */
bool retry_is_stale(const struct controller *controller, const struct retry *retry);

/* Whether it has anything that could come back. */
bool stored_job_is_retryable(const struct stored_job *stored);
/* What it asks for at present. If that cannot be had, returns false and the admission says why. */
bool stored_job_get_spec(const struct controller *controller, const struct stored_job *stored,
                         struct job_spec *ret_spec, struct admission *ret_admission);
/* Returns how many of its tasks came back, which is 0 if it is not admitted. */
int64_t stored_job_retry(struct controller *controller, const struct stored_job *stored,
                         const struct actor *actor, struct job_spec *spec,
                         struct admission *ret_admission);
