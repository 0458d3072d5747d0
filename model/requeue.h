/* What becomes of a task when one of its attempts ends. The agent and `capsched simulate` both
 * decide by this. */
#pragma once

#include "base/vocabulary.h"

/* What the job asked for. */
struct requeue_terms {
    bool is_requeueable; /* see may_requeue() */
    uint32_t retries;
    int64_t retry_memory_bytes; /* 0 without --retry-mem */
};

struct attempt_end {
    enum end_reason reason;
    int exit_code;
    int64_t memory_bytes;         /* that the attempt had */
    int64_t restart_memory_bytes; /* 0, or what an elastic task that could not grow should get */
    uint32_t n_earlier_failures;
    bool is_cancelling;
    bool may_still_run; /* on a lost node, so another attempt could run beside it */
};

struct task_decision {
    enum job_state state;   /* JOB_WAITING to run it again, or a final state */
    bool counts_as_failure; /* against the task's retries */
    int64_t memory_bytes;   /* 0, or what it runs again with */
};

/* Whether the attempt ended through no fault of its own: a reclaim, a drain or trouble on its node.
 */
bool end_is_interruption(enum end_reason reason);

/* A keeper or a node of the last release knows no END_DRAINED. So a drain stops a task as
 * END_NODE_LOST, with a cause that begins with these words, and the controller tells the two apart.
 * `cause` may be NULL. */
#define DRAIN_CAUSE "Its node was drained"
enum end_reason end_reason_for_people(enum end_reason reason, const char *cause);

/* Whether a stop for `reason` takes the place of the earlier one, which may be END_NONE. A task
 * that saves its work at the time limit may then ask to be requeued. */
bool stop_overrides(enum end_reason reason, enum end_reason earlier);
/* Whether an interrupted task runs again. One that is attached to `capsched run` does not, since
 * its input is used up. */
bool may_requeue(enum on_reclaim on_reclaim, bool is_attached);
struct task_decision task_state_after(const struct requeue_terms *terms,
                                      const struct attempt_end *end);
