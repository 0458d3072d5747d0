/* The one judge of what a job may ask for, whether it is submitted, updated or retried. Recovery
 * does not come here: a stored job returns even if it would be refused today. */
#pragma once

#include "agent/controller/job.h"

/* The part of a job that can change after its submission, and whose it is. */
struct job_request {
    struct sched_job_spec spec;
    uid_t uid;
    int64_t retry_memory_bytes; /* 0 for none */
    uint32_t retries;
    enum given given;
    bool is_attached;
    bool has_index_list;
    bool is_retry;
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

/* `old` is the unfinished job that `request` would change, or NULL for one that is new or has
 * ended. Completes `request` as sched_admit() does, and returns whether it is admitted. */
bool job_admit(const struct controller *controller, const struct actor *actor,
               const struct job *old, struct job_request *request, struct admission *ret_admission);
/* Returns false. */
bool admission_refuse(struct admission *admission, enum admission_verdict verdict,
                      const char *format, ...) PRINTF_LIKE(3);

struct job_request job_request_of(const struct job *job);
/* For an admitted request. It holds for the tasks that start from now on. */
int job_set_request(struct controller *controller, struct job *job,
                    const struct job_request *request);
