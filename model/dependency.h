/* When a job may run after another. The agent and `capsched simulate` both decide by this. */
#pragma once

#include "base/vocabulary.h"

enum dependency_kind {
    DEPENDENCY_AFTER,     /* the prerequisite must succeed */
    DEPENDENCY_AFTER_ANY, /* it must only end */
};

enum dependency_status {
    DEPENDENCY_PENDING,
    DEPENDENCY_MET,    /* the job is released once all of its dependencies are */
    DEPENDENCY_FAILED, /* the job is cancelled */
};

static inline enum dependency_status dependency_check(enum dependency_kind kind,
                                                      enum job_state prerequisite) {
    if (!job_state_is_final(prerequisite))
        return DEPENDENCY_PENDING;
    return kind == DEPENDENCY_AFTER_ANY || prerequisite == JOB_SUCCEEDED ? DEPENDENCY_MET
                                                                         : DEPENDENCY_FAILED;
}
