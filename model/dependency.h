/* When a job may run after another. The agent and `capsched simulate` both decide by this. */
#pragma once

#include "base/json.h"
#include "base/vocabulary.h"

enum dependency_kind {
    DEPENDENCY_AFTER,         /* the prerequisite must succeed */
    DEPENDENCY_AFTER_ANY,     /* it must only end */
    DEPENDENCY_AFTER_FAILURE, /* it must end, and not succeed */
    DEPENDENCY_AFTER_START,   /* it must start, or end */
    DEPENDENCY_AFTER_EACH,    /* for each task, its task of the same index must succeed */
    DEPENDENCY_SINGLETON,     /* its owner's earlier jobs of the same name must end */
};

/* The key in a job's description of that kind's list of ids, or of tasks such as "7.3". NULL if it
 * takes no tasks. A singleton has neither. */
const char *dependency_key(enum dependency_kind kind, bool of_tasks);

#define PREREQUISITE_WHOLE_JOB INT64_C(-1)

struct prerequisite {
    enum dependency_kind kind;
    job_id_t job; /* 0 for a malformed task */
    int64_t index;
};

/* Counts through all those lists of a description or of a call. False after the last. */
bool prerequisite_at(const json_t *object, size_t position, struct prerequisite *ret);

enum dependency_status {
    DEPENDENCY_PENDING,
    DEPENDENCY_MET,    /* the job is released once all of its dependencies are */
    DEPENDENCY_FAILED, /* the job is cancelled */
};

static inline enum dependency_status dependency_check(enum dependency_kind kind,
                                                      enum job_state prerequisite) {
    if (!job_state_is_final(prerequisite))
        return DEPENDENCY_PENDING;
    const bool has_succeeded = prerequisite == JOB_SUCCEEDED;
    return kind == (has_succeeded ? DEPENDENCY_AFTER_FAILURE : DEPENDENCY_AFTER) ? DEPENDENCY_FAILED
                                                                                 : DEPENDENCY_MET;
}
