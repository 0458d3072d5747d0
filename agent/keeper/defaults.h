/* A task starts with the settings that a fresh service would have, not with the keeper's,
 * and with its submitter's ulimits. */
#pragma once

#include "base/ulimits.h"

#include <stdbool.h>

/* Where the keeper differs from those. It is worked out once, to keep each start short. */
struct defaults {
    struct {
        bool differs;
        struct rlimit wanted;
    } limits[RLIM_NLIMITS];
    bool reset_nice;
    bool reset_scheduler;
    bool reset_io_priority;
    bool reset_oom_score;
};

/* Also stops ignoring any signal. */
void defaults_prepare(struct defaults *ret_defaults);
/* Fails only if the process would keep a higher limit or a better OOM score than it should have. */
int defaults_apply(const struct defaults *defaults, const struct ulimits *ulimits, int oom_score);
