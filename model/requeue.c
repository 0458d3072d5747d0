#include "model/requeue.h"

#include "base/macro.h"
#include "base/text.h"

bool end_is_interruption(enum end_reason reason) {
    return reason == END_RECLAIMED || reason == END_NODE_PRESSURE || reason == END_NODE_LOST ||
           reason == END_DRAINED;
}

enum end_reason end_reason_for_people(enum end_reason reason, const char *cause) {
    return reason == END_NODE_LOST && cause && text_after(cause, DRAIN_CAUSE) ? END_DRAINED
                                                                              : reason;
}

bool stop_overrides(enum end_reason reason, enum end_reason earlier) {
    return earlier == END_NONE || reason == END_CANCELLED ||
           (reason == END_REQUEUED && earlier == END_TIMEOUT);
}

bool may_requeue(enum on_reclaim on_reclaim, bool is_attached) {
    return !is_attached && on_reclaim != ON_RECLAIM_CANCEL;
}

struct task_decision task_state_after(const struct requeue_terms *terms,
                                      const struct attempt_end *end) {
    if (end->reason == END_EXITED && end->exit_code == 0)
        return (struct task_decision){.state = JOB_SUCCEEDED};
    if (end->is_cancelling || end->reason == END_CANCELLED)
        return (struct task_decision){.state = JOB_CANCELLED};
    if (end->reason == END_REQUEUED)
        return (struct task_decision){.state = JOB_WAITING};
    if (end_is_interruption(end->reason)) {
        if (terms->is_requeueable && !end->may_still_run)
            return (struct task_decision){.state = JOB_WAITING};
        return (struct task_decision){.state = end->reason == END_NODE_LOST ? JOB_FAILED
                                                                            : JOB_CANCELLED};
    }
    const int64_t memory_bytes = MAX(terms->retry_memory_bytes, end->restart_memory_bytes);
    if (end->reason == END_OUT_OF_MEMORY && memory_bytes > end->memory_bytes)
        return (struct task_decision){.state = JOB_WAITING, .memory_bytes = memory_bytes};
    return (struct task_decision){
        .state = end->n_earlier_failures < terms->retries ? JOB_WAITING : JOB_FAILED,
        .counts_as_failure = true,
    };
}
