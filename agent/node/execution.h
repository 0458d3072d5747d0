/* An execution is the node's side of an attempt. Its record and ledger say what should be true of
 * it, and execution_advance() takes the next steps toward that, from whatever state it finds. So a
 * call, a timer, a notice from the keeper and a restart all do the same: note the facts, and wake
 * it. */
#pragma once

#include "agent/keeper/ledger.h"
#include "agent/keeper/protocol.h"
#include "agent/monitor/activity.h"
#include "agent/monitor/sample.h"
#include "agent/monitor/taskstats.h"
#include "agent/node/hooks.h"
#include "base/hash.h"
#include "base/list.h"

struct cgroup_task;

/* Kept until the record is claimed, since a keeper that crashes must be asked again. */
struct start_request {
    void *launch; /* encoded */
    size_t launch_bytes;
    uid_t uid;
    int stream_fds[KEEPER_STREAM_FDS];
    bool has_streams;
    bool is_sent;
    bool is_marked;
    device_mask_t unchecked_gpus; /* its own, until they are seen to be free of outside use */
    usec_t made;                  /* monotonic */
    struct execution *execution;
    struct list link;
};

/* How far its processes have been given an OOM score. */
struct precedence {
    int score;
    unsigned n_passes;
    usec_t next_pass; /* 0 until this agent has looked */
};

/* What is known of an elastic task's need, and what was done about it. */
struct growth {
    int64_t limit_bytes;  /* the booking that the kernel has; 0 until this agent has written it */
    int64_t needed_bytes; /* as in struct report */
    int64_t asked_with_bytes; /* the booking at the last report, and its moment */
    usec_t asked;
    usec_t next_check;
    bool is_waiting_for_event;
    sd_event_source *source;
};

struct execution {
    struct node *node;
    struct record *record;
    struct ledger *ledger;
    uint32_t slot;
    struct hash_link by_id;
    struct list awake_link;

    struct start_request *request;
    struct cgroup_task *cgroup;        /* NULL before the request is sent, and once it is settled */
    struct taskstats_account *account; /* as long as `cgroup` */
    sd_event_source *timer;
    sd_event_source *cgroup_source;
    sd_event_source *oom_source;
    usec_t next_step;        /* worked out anew by each advance */
    usec_t killed_since;     /* 0 until this agent has begun to kill it */
    int64_t n_signals_taken; /* from its order's log */
    /* To be sent, a bit each. Those for its command are in the ledger. */
    _Atomic uint64_t other_signals[SIGNAL_TARGET_COUNT];
    bool leader_named;
    bool leader_executed;
    bool was_seen_outlasting; /* this agent has waited for others after its first process ended */
    bool freeze_done;
    bool is_at_fence; /* worked out anew by each advance */
    bool stuck;
    bool fault_logged;
    bool reported;

    struct hook_run hook;
    struct precedence precedence;
    struct growth growth;
    struct page_out *page_out; /* the pass that is under way, or NULL */
    struct list page_out_link;
    usec_t next_page_out;
    struct warning warning;
    struct activity_watch lingering;
    enum activity_verdict lingering_verdict;
    pid_t lingering_keeper; /* the keeper when this agent began to wait */

    void *large_note_target; /* one that does not fit the ledger, and so lasts only as we do */
    size_t large_note_target_bytes;
    usec_t note_deadline;

    struct list polled_link;
    struct process_set processes;    /* at the last sample */
    int64_t measured_resident_bytes; /* the upper bound when its memory was last counted exactly */
    bool measuring;
};

/* For the record in `slot`, whose ledger is written. */
int execution_new(struct node *node, uint32_t slot, struct execution **ret_execution);
/* Leaves its record, its cgroup and its processes as they are. */
void execution_free(struct execution *execution);
struct execution *execution_find(const struct node *node, struct attempt_id id);

/* Takes over `cgroup`. */
void execution_attach_cgroup(struct execution *execution, struct cgroup_task *cgroup);
/* Returns it, or NULL. */
struct cgroup_task *execution_detach_cgroup(struct execution *execution);
int execution_reopen_cgroup(struct execution *execution);

/* Has execution_advance() called soon, from the event loop. */
void execution_wake(struct execution *execution);
/* The controller may free the attempt from within this. */
void execution_advance(struct execution *execution);
/* The node's own decision to end it, of which the controller is told. Only from the event loop. */
void execution_stop(struct execution *execution, enum end_reason reason, int signal,
                    usec_t kill_at);

/* Sends what is due of a stop's warning. Returns when to call it again. */
usec_t execution_follow_warning(struct execution *execution, usec_t now);

/* Whether the fence requires it to be frozen. Once the fence has moved on, this has it thawed, and
 * extends its time limit by the time for which it was frozen. */
bool execution_follow_fence(struct execution *execution, usec_t now);

/* Records that some of its processes still run, so that its end is not dated before now. */
void execution_note_outlasting(struct execution *execution);

/* Its first process has ended, or will never exist. */
bool execution_leader_is_gone(const struct execution *execution);
/* It can still be told what to do: it has not ended, and is not about to by itself. */
bool execution_is_live(const struct execution *execution);
/* Until its first process has run the command, what /proc shows of it is the keeper's. */
bool execution_has_executed(struct execution *execution);

/* All three are read from the record. The report has no outcome. */
struct attempt_booking execution_booking(const struct execution *execution);
struct order execution_order(const struct execution *execution);
struct report execution_report(const struct execution *execution);
void execution_send_report(const struct execution *execution);
