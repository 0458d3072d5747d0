/* When a job may run after another. The agent and `capsched simulate` both decide by this. */
#pragma once

#include "base/vocabulary.h"

enum dependency_kind {
    DEPENDENCY_AFTER,         /* the prerequisite must succeed */
    DEPENDENCY_AFTER_ANY,     /* it must only end */
    DEPENDENCY_AFTER_FAILURE, /* it must end, and not succeed */
    DEPENDENCY_AFTER_START,   /* it must start, or end */
    DEPENDENCY_AFTER_EACH,    /* for each task, its task of the same index must succeed */
    DEPENDENCY_SINGLETON,     /* its owner's earlier jobs of the same name must end */
};

enum {
    DEPENDENCY_LISTS = DEPENDENCY_SINGLETON /* the kinds before this have a list of ids */
};

/* The key of that list in a job's description. */
static inline const char *dependency_key(enum dependency_kind kind) {
    static const char *const keys[DEPENDENCY_LISTS] = {"after", "after_any", "after_failure",
                                                       "after_start", "after_each"};
    return keys[kind];
}

enum dependency_status {
    DEPENDENCY_PENDING,
    DEPENDENCY_MET,    /* the job is released once all of its dependencies are */
    DEPENDENCY_FAILED, /* the job is cancelled */
};

/* For the job as a whole. */
static inline enum dependency_status dependency_check(enum dependency_kind kind,
                                                      enum job_state prerequisite) {
    if (!job_state_is_final(prerequisite))
        return DEPENDENCY_PENDING;
    const bool has_succeeded = prerequisite == JOB_SUCCEEDED;
    return kind == (has_succeeded ? DEPENDENCY_AFTER_FAILURE : DEPENDENCY_AFTER) ? DEPENDENCY_FAILED
                                                                                 : DEPENDENCY_MET;
}
