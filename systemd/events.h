#pragma once

/* Each has a name, a MESSAGE_ID and an entry in capsched.catalog, none of which may change. */
enum log_event {
    EVENT_AGENT_STARTED,
    EVENT_ABILITY,
    EVENT_RELOADED,
    EVENT_CONFIG_REFUSED,
    EVENT_STORE_FAILING,
    EVENT_STORE_RECOVERED,
    EVENT_KEEPER_LOST,
    EVENT_NODE_STATE,
    EVENT_MEMORY_PRESSURE,
    EVENT_JOB_SUBMITTED,
    EVENT_JOB_CHANGED,
    EVENT_JOB_FINISHED,
    EVENT_TASK_STARTED,
    EVENT_TASK_STOPPING,
    EVENT_TASK_ENDED,
    EVENT_TASK_REQUEUED,
    EVENT_TASK_STUCK,
    EVENT_TASK_PROMOTED,
    EVENT_TASK_DEMOTED,
    EVENT_TASK_SUSPENDED,
    EVENT_TASK_RESUMED,
    EVENT_CLAIM_OPENED,
    EVENT_DEADLINE_MISSED,
    EVENT_RECLAIM_WARNED,
    EVENT_RECLAIM_KILLED,
    EVENT_RECLAIM_DROPPED,
    EVENT_RECLAIM_OBSERVED,
    EVENT_COUNT,
};

struct event_description {
    const char *name;
    const char *message_id;
    int priority;
};

extern const struct event_description event_descriptions[EVENT_COUNT];
