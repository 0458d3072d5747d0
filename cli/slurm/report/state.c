#include "cli/slurm/report/state.h"

#include "base/text.h"
#include "base/vocabulary.h"
#include "cli/format/values.h"

#define ANY_END (1 << JOB_SUCCEEDED | 1 << JOB_FAILED | 1 << JOB_CANCELLED)

static const struct {
    const char *name;
    const char *code;
    unsigned native; /* a bit for each of the agent's states */
    const char *reason;
} states[SLURM_STATE_COUNT] = {
    [SLURM_PENDING] = {"PENDING", "PD", 1 << JOB_WAITING | 1 << JOB_HELD, "None"},
    [SLURM_RUNNING] = {"RUNNING", "R", 1 << JOB_RUNNING | 1 << JOB_SUSPENDED, "None"},
    [SLURM_SUSPENDED] = {"SUSPENDED", "S", 1 << JOB_SUSPENDED, "None"},
    [SLURM_COMPLETING] = {"COMPLETING", "CG", 1 << JOB_RUNNING | 1 << JOB_SUSPENDED, "None"},
    [SLURM_COMPLETED] = {"COMPLETED", "CD", 1 << JOB_SUCCEEDED, "None"},
    [SLURM_CANCELLED] = {"CANCELLED", "CA", 1 << JOB_CANCELLED, "None"},
    [SLURM_FAILED] = {"FAILED", "F", 1 << JOB_FAILED, "NonZeroExitCode"},
    [SLURM_TIMEOUT] = {"TIMEOUT", "TO", 1 << JOB_FAILED, "TimeLimit"},
    [SLURM_NODE_FAIL] = {"NODE_FAIL", "NF", ANY_END, "NodeDown"},
    [SLURM_PREEMPTED] = {"PREEMPTED", "PR", ANY_END, "Preempted"},
    [SLURM_OUT_OF_MEMORY] = {"OUT_OF_MEMORY", "OOM", 1 << JOB_FAILED, "OutOfMemory"},
    [SLURM_REQUEUED] = {"REQUEUED", "RQ", ~0U, "None"},
};

/* One may ask for these, though no task is ever in them. */
static const char *const foreign_states[] = {
    "BOOT_FAIL", "BF", "CONFIGURING",  "CF", "DEADLINE",    "DL", "RESV_DEL_HOLD", "RD",
    "RESIZING",  "RS", "REQUEUE_HOLD", "RH", "REQUEUE_FED", "RF", "REVOKED",       "RV",
    "SIGNALING", "SI", "SPECIAL_EXIT", "SE", "STAGE_OUT",   "SO", "STOPPED",       "ST",
};

static enum slurm_state state_after_end(const json_t *row, enum slurm_state otherwise) {
    switch (WORD_FIND(end_reason_names, json_member_text(row, "reason"))) {
    case END_TIMEOUT:
        return SLURM_TIMEOUT;
    case END_OUT_OF_MEMORY:
    case END_OVER_VMEM:
        return SLURM_OUT_OF_MEMORY;
    case END_NODE_LOST:
        return SLURM_NODE_FAIL;
    case END_RECLAIMED:
    case END_NODE_PRESSURE:
    case END_DRAINED:
        return SLURM_PREEMPTED;
    default:
        return otherwise;
    }
}

enum slurm_state row_state(const json_t *row) {
    if (member_is_true(row, "earlier"))
        return SLURM_REQUEUED;
    const int state = WORD_FIND(job_state_names, json_member_text(row, "state"));
    switch (state) {
    case JOB_RUNNING:
    case JOB_SUSPENDED:
        if (member_equals(row, "cause", "cancel"))
            return SLURM_COMPLETING;
        /* Tools take SUSPENDED for finished, and nobody has asked for a reclaim's pause. */
        return state == JOB_RUNNING || member_equals(row, "cause", "reclaim") ? SLURM_RUNNING
                                                                              : SLURM_SUSPENDED;
    case JOB_SUCCEEDED:
        return SLURM_COMPLETED;
    case JOB_FAILED:
        return state_after_end(row, SLURM_FAILED);
    case JOB_CANCELLED:
        return state_after_end(row, SLURM_CANCELLED);
    default:
        return SLURM_PENDING;
    }
}

const char *row_reason(const json_t *row) {
    static const struct {
        enum slurm_state state;
        const char *key;
        const char *value;
        const char *reason;
    } reasons[] = {
        {SLURM_PENDING, "cause", "owner", "JobHeldUser"},
        {SLURM_PENDING, "cause", "admin", "JobHeldAdmin"},
        {SLURM_PENDING, "cause", "dependency", "Dependency"},
        {SLURM_PENDING, "cause", "start-time", "BeginTime"},
        {SLURM_PENDING, "cause", "at-once", "JobArrayTaskLimit"},
        {SLURM_PENDING, "cause", "resources", "Resources"},
        {SLURM_PENDING, "cause", "maintenance", "ReqNodeNotAvail, Reserved for maintenance"},
        {SLURM_PENDING, "cause", "user-stopped", "AssocMaxJobsLimit"},
        {SLURM_RUNNING, "cause", "reclaim", "Paused"},
        {SLURM_CANCELLED, "cause", "dependency", "DependencyNeverSatisfied"},
        {SLURM_FAILED, "reason", "launch-failed", "JobLaunchFailure"},
        {SLURM_FAILED, "reason", "signaled", "JobLaunchFailure"},
    };
    const enum slurm_state state = row_state(row);
    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++)
        if (reasons[i].state == state && member_equals(row, reasons[i].key, reasons[i].value))
            return reasons[i].reason;
    return states[state == SLURM_REQUEUED ? state_after_end(row, state) : state].reason;
}

const char *slurm_state_name(enum slurm_state state) {
    return states[state].name;
}

const char *slurm_state_code(enum slurm_state state) {
    return states[state].code;
}

bool slurm_states_add(unsigned *set, const char *word) {
    unsigned found = 0;
    for (int state = 0; state < SLURM_STATE_COUNT; state++)
        if (strcasecmp(word, "all") == 0 || strcasecmp(word, states[state].name) == 0 ||
            strcasecmp(word, states[state].code) == 0)
            found |= STATE_BIT(state);
    *set |= found;
    for (size_t i = 0; i < ARRAY_SIZE(foreign_states); i++)
        if (strcasecmp(word, foreign_states[i]) == 0)
            return true;
    return found != 0;
}

json_t *slurm_states_to_native(unsigned set) {
    unsigned native = 0;
    for (int state = 0; state < SLURM_STATE_COUNT; state++)
        native |= set & STATE_BIT(state) ? states[state].native : 0;
    json_t *names = json_array();
    for (int state = 0; state < JOB_STATE_COUNT; state++)
        if (native >> state & 1)
            (void)json_array_append_new(names, json_string(job_state_names[state]));
    return names;
}
