/* Tells the user of `run` that the task has been warned or suspended. An interactive shell
 * ignores the signal, and a frozen one just hangs, so they would not know. */
#pragma once

#include "base/json.h"

struct stop_notice {
    char reason[32]; /* of the last notice; empty if the task is not warned */
    usec_t kill_at;  /* monotonic */
    bool is_suspended;
};

/* Says what is new in `progress`, an answer to Wait. */
void stop_notice_update(struct stop_notice *notice, const char *job_id, const json_t *progress);
