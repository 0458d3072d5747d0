/* The agent's part of an attempt's record: what was ordered, and how far it has got. The next
 * agent, which may be of a later release, carries on from this alone, and so does the keeper at a
 * shutdown. A crash can come between any two stores, so each atomic field is stored after the plain
 * ones that it gives meaning to. */
#pragma once

#include "agent/keeper/records.h"
#include "agent/monitor/warning.h"
#include "model/order.h"
#include "model/report.h"

enum ledger_phase {
    PHASE_FREE,
    PHASE_LIVE,
    PHASE_SETTLED, /* its processes are gone and its outcome is complete */
};

/* What found that the attempt ran out of memory. */
enum memory_verdict {
    MEMORY_FINE,
    MEMORY_KERNEL_LIMIT,
    MEMORY_POLLED_LIMIT,
    MEMORY_OUTSIDE,
};

enum {
    LEDGER_DATA_BYTES = 1344,
    LEDGER_SIGNAL_SENT = 0x80,
    LEDGER_LEAD_BITS = 30, /* the record has no more to spare */
};

struct ledger {
    _Atomic uint32_t phase;
    uint32_t uid;
    struct attempt_id id;
    usec_t started;
    usec_t started_realtime;
    int64_t cpus_milli;
    int64_t memory_bytes;
    int64_t vmem_bytes;
    uint64_t start_ticks; /* of its first process; only read where there are no cgroups */
    _Atomic bool borrowed;
    _Atomic bool announced; /* its start has been reported */

    _Atomic bool frozen;
    _Atomic bool needs_thaw;
    _Atomic uint32_t stopping; /* an enum end_reason */
    _Atomic usec_t kill_at;
    _Atomic uint64_t group_signals; /* to be sent, a bit each */
    _Atomic int32_t pending_warning;

    int32_t warn_signal;
    usec_t time_limit;
    usec_t grace;
    usec_t time_limit_at; /* while it runs */
    usec_t time_left;     /* while it is frozen */

    uint32_t reason; /* an enum end_reason, once it is settled */
    uint32_t memory_verdict;
    int64_t breach_bytes; /* the reading that passed a polled limit */
    usec_t ended_realtime;
    struct attempt_usage usage; /* the peaks so far, and all figures once it has ended */

    /* `data` holds the named resources, the queue's path, the note's target and the cause. */
    uint16_t n_named;
    uint16_t note_offset;
    uint16_t note_bytes;
    uint16_t n_devices; /* their files' hashes fill `data` from its end */
    _Alignas(8) char data[LEDGER_DATA_BYTES];

    _Atomic uint32_t cause_bytes;
    _Atomic bool lingering_is_idle; /* what outlasts its first process is not waited for */
    uint8_t reclaim_signal;         /* 0, or the warning of an interruption */
    _Atomic uint8_t limit_signal;   /* with LEDGER_SIGNAL_SENT once it is on its way */
    uint8_t limit_signal_to;        /* an enum signal_target */
    usec_t lingering_until;         /* 0 unless that is being waited for */
    /* The last moment at which others of its processes were seen to outlast the first; or 0. */
    _Atomic usec_t outlasted_realtime;
    _Atomic int32_t sent_warning; /* the signal, once the first round of a stop's warning is out */
    _Atomic int32_t oom_score;    /* the last that it was given; 0 once no process has one */

    struct suspension suspension;
    _Atomic uint32_t paged_out_in; /* as in struct report */
    uint32_t limit_signal_before_sec : LEDGER_LEAD_BITS;
    bool is_elastic : 1;
};

_Static_assert(sizeof(struct ledger) <= RECORD_AGENT_BYTES, "it must fit its record");

static inline struct ledger *ledger_of(struct record *record) {
    return (struct ledger *)(void *)record->agent;
}

struct attempt_name {
    char text[48];
};

/* "7.0.1", which is also its cgroup's name. */
struct attempt_name attempt_name(struct attempt_id id);

/* Fills in a cleared ledger, but for its phase. Fails with -ENAMETOOLONG or -E2BIG. */
int ledger_write(struct ledger *ledger, const struct order *order,
                 const struct resource_names *names, char **const device_files[RESOURCE_MAX]);
size_t ledger_free_bytes(const struct ledger *ledger);
const char *ledger_queue(const struct ledger *ledger);
/* Leaves out the resources that `names` no longer has, and gives devices their present positions.
 */
struct attempt_booking ledger_booking(const struct ledger *ledger,
                                      const struct resource_names *names,
                                      char **const device_files[RESOURCE_MAX]);

bool ledger_is_paged_out(const struct ledger *ledger);
/* The memory that is booked for it now. */
int64_t ledger_booked_memory(const struct ledger *ledger);

/* These only record what is wanted. The node or the keeper acts on it. */
void ledger_set_frozen(struct ledger *ledger, bool frozen, usec_t now);
void ledger_raise_time_limit(struct ledger *ledger, usec_t time_limit);
void ledger_set_suspension(struct ledger *ledger, const struct suspension *suspension);
/* A task that is paged out is killed at once, since it has no memory to heed a warning in. */
void ledger_stop(struct ledger *ledger, enum end_reason reason, int signal, usec_t kill_at,
                 usec_t now);
/* Records a sentence on why it is being stopped, as much of it as fits, unless there is one. */
void ledger_set_cause(struct ledger *ledger, const char *cause);
/* NULL if there is none. */
const char *ledger_cause(const struct ledger *ledger);
/* Whether processes that outlast the first must count as at work, even if none is busy just now. */
bool ledger_may_hide_work(const struct ledger *ledger);

/* Whether a round of its warning is to be sent. `warning` starts empty, and takes up a warning that
 * another process has begun. */
bool ledger_is_warning_due(const struct ledger *ledger, struct warning *warning, usec_t now);
int ledger_send_warning(struct ledger *ledger, struct warning *warning, const pid_t *pids,
                        size_t n_pids, usec_t now);
