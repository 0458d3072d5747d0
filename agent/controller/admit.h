/* The one place that decides what a job may ask for, whether it is submitted, updated or retried.
 * Recovery does not come here: a stored job returns even if it would be refused today. */
#pragma once

#include "agent/controller/job.h"
#include "model/fields.h"

/* Of a cluster's unfinished jobs. With the log's copies, these keep etcd below its default quota of
 * 2 GiB, and a new leader's loading short. */
enum {
    LIMIT_WEIGHT_KIB = 256 * 1024,
    LIMIT_WEIGHT_KIB_PER_USER = 64 * 1024,
};

enum admission_verdict {
    ADMISSION_OK,
    ADMISSION_REFUSED,
    ADMISSION_NOT_PERMITTED,
    ADMISSION_OVER_LIMIT,
};

struct admission {
    enum admission_verdict verdict;
    char message[SCHED_MESSAGE_SIZE + 32]; /* the refusal; else a note for the user, or empty */
};

/* `use` is FOR_SUBMIT, FOR_UPDATE or FOR_RETRY. `old` is the unfinished job that `spec` would
 * change, or NULL for one that is new or has ended. Completes `spec` as sched_admit() does, and
 * returns whether it is admitted. */
bool job_admit(const struct controller *controller, const struct actor *actor, enum field_use use,
               const struct job *old, struct job_spec *spec, struct admission *ret_admission);
/* Whether a task that starts now may be elastic. If so, the cluster is closed to earlier releases.
 */
bool admit_growth(const struct controller *controller);
/* The same for something else that they lack, which the refusal names. */
bool admit_later_feature(const struct controller *controller, const char *feature,
                         struct admission *admission);
/* Returns false. */
bool admission_refuse(struct admission *admission, enum admission_verdict verdict,
                      const char *format, ...) PRINTF_LIKE(3);

/* Changes an unfinished job, if `spec` is admitted. */
int job_update(struct controller *controller, const struct actor *actor, job_id_t id,
               struct job_spec *spec, struct admission *ret_admission);
