#include "base/vocabulary.h"

#include "base/hash.h"

#include <errno.h>
#include <string.h>

const char *const job_state_names[JOB_STATE_COUNT] = {
    [JOB_WAITING] = "waiting",     [JOB_HELD] = "held",           [JOB_RUNNING] = "running",
    [JOB_SUSPENDED] = "suspended", [JOB_SUCCEEDED] = "succeeded", [JOB_FAILED] = "failed",
    [JOB_CANCELLED] = "cancelled",
};

const char *const end_reason_names[END_REASON_COUNT] = {
    [END_EXITED] = "exited",
    [END_SIGNALED] = "signaled",
    [END_OUT_OF_MEMORY] = "out-of-memory",
    [END_OVER_VMEM] = "over-vmem",
    [END_TIMEOUT] = "timeout",
    [END_CANCELLED] = "cancelled",
    [END_RECLAIMED] = "reclaimed",
    [END_NODE_PRESSURE] = "node-pressure",
    [END_NODE_LOST] = "node-lost",
    [END_LAUNCH_FAILED] = "launch-failed",
    [END_LEFT_RUNNING] = "left-running",
    [END_REQUEUED] = "requeued",
    [END_DRAINED] = "drained",
};

const char *const on_reclaim_names[ON_RECLAIM_COUNT] = {
    [ON_RECLAIM_REQUEUE] = "requeue",
    [ON_RECLAIM_CANCEL] = "cancel",
    [ON_RECLAIM_SUSPEND] = "suspend",
    [ON_RECLAIM_AUTO] = "auto",
};

const char *const signal_target_names[SIGNAL_TARGET_COUNT] = {
    [SIGNAL_TO_COMMAND] = "command",
    [SIGNAL_TO_SCRIPT] = "script",
    [SIGNAL_TO_STEPS] = "steps",
    [SIGNAL_TO_ALL] = "all",
};

const char *const node_state_names[NODE_STATE_COUNT] = {
    [NODE_ACTIVE] = "active",
    [NODE_UNHEALTHY] = "unhealthy",
    [NODE_DECOMMISSIONING] = "decommissioning",
    [NODE_DECOMMISSIONED] = "decommissioned",
    [NODE_LOST] = "lost",
    [NODE_REBOOTED] = "rebooted",
    [NODE_SHUTDOWN] = "shutdown",
};

int word_find(const char *const *names, int count, const char *word) {
    for (int i = 0; word && i < count; i++)
        if (names[i] && strcmp(names[i], word) == 0)
            return i;
    return -EINVAL;
}

uint64_t attempt_id_hash(struct attempt_id id) {
    return hash_u64(hash_u64((uint64_t)id.job) + ((uint64_t)id.task << 32 | id.attempt));
}
