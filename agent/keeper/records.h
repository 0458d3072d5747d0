/* What the agent and the keeper know of each attempt: a file that both map, so that a store into it
 * outlives either of them and costs no system call. It is never synced, and starts empty at each
 * boot. Programs of different releases share it during an upgrade: take new fields from the spare
 * bytes, where zero must mean "as before", and change RECORDS_VERSION for anything else. */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"
#include "cgroup/sweep.h"

#include <stdatomic.h>
#include <sys/types.h>

#define RECORDS_FILE "attempts"
#define LAST_BOOT_RECORDS_FILE "attempts.last-boot"

enum {
    RECORDS_VERSION = 1,
    RECORDS_MAX = 128 * 1024,
    RECORD_BYTES = 2048,
    RECORD_AGENT_BYTES = 1664,
    RECORD_FAILURE_BYTES = 256,
};

/* A record's claimant, when it is not the ID of the attempt's first process. */
enum {
    CLAIMANT_NONE = 0,
    CLAIMANT_WITHDRAWN = -1, /* the keeper or the agent called the start off */
    CLAIMANT_REFUSED = -2,   /* it cannot run, and `failure` says why */
};

enum process_state {
    PROCESS_RUNNING,
    PROCESS_ENDED,
    PROCESS_LOST, /* its keeper went first, so nobody saw how it ended */
};

/* Of the first process and the descendants that it waited for. */
struct process_end {
    usec_t realtime;
    usec_t cpu_time;
    int64_t peak_resident_bytes;
    int64_t read_bytes;
    int64_t written_bytes;
    int32_t exit_code; /* -1 if a signal ended it */
    int32_t signal;
};

struct record {
    /* The serial number of this use of the record, above the claimant. Whoever replaces
     * CLAIMANT_NONE first decides whether the attempt runs, so no request starts it twice, however
     * often or late it arrives. */
    _Atomic uint64_t claim;
    _Atomic uint32_t contained; /* it is in its cgroups, and holds nothing of the keeper's */
    _Atomic uint32_t state;     /* an enum process_state, stored after `end` */
    struct process_end end;
    _Atomic int32_t note_writer; /* the process that appends to the error output; -1 afterwards */
    union {
        int32_t start_error; /* a negative errno, if the keeper withdrew it for want of a process */
        _Atomic int32_t command_group; /* positive if the first process only holds a terminal */
    };
    _Atomic usec_t fenced_since; /* monotonic; 0 unless the fence has stopped it */
    char fenced_name[44];        /* its cgroup's, if it must stop at the fence; else empty */
    uint8_t spare[2];
    _Atomic bool is_epilog_due;
    _Atomic bool has_script_copy;                  /* which a note removes; see script.h */
    char failure[RECORD_FAILURE_BYTES];            /* why the command was never reached, or empty */
    _Alignas(8) uint8_t agent[RECORD_AGENT_BYTES]; /* see agent/keeper/ledger.h */
};

_Static_assert(sizeof(struct record) == RECORD_BYTES, "the layout is shared between releases");
_Static_assert(ATOMIC_LLONG_LOCK_FREE == 2, "processes share no lock");

/* For a node of a cluster; see fence.h. */
struct fence {
    _Atomic usec_t due; /* on CLOCK_BOOTTIME; 0 for none */
    uint64_t incarnation;
    struct cgroup_freezer freezer; /* set on any node, since a shutdown needs it too */
};

struct records;

/* Errors include -EPROTONOSUPPORT, for a file of this boot in another version. */
int records_open(int state_fd, struct records **ret_records);
/* What had reached the disk when the last boot ended, to be read only. Its parts may be of
 * different ages. */
int records_open_last_boot(int state_fd, struct records **ret_records);
void records_close(struct records *records);
DEFINE_AUTO(struct records *, records_close);

struct fence *records_fence(const struct records *records);
uint32_t records_count(const struct records *records);
/* NULL for a slot beyond the last. A record never moves. */
struct record *records_get(const struct records *records, uint32_t slot);
/* Adds zeroed records, with their disk space, so that a full disk fails here and not in a store.
 * Only the agent may. */
int records_grow(struct records *records);
/* The keeper notes now and then that it is there. That tells how long tasks ran that were lost with
 * it, or with the machine. */
void records_note_alive(const struct records *records);
usec_t records_alive_realtime(const struct records *records);
/* From when the keeper is told to stop until the next one starts; see shutdown.h. */
void records_set_shutting_down(const struct records *records, bool is_shutting_down);
bool records_is_shutting_down(const struct records *records);
/* For when there is no keeper left to see the running processes end. They count as having run until
 * it was last alive. */
void records_mark_lost(const struct records *records);

/* Clears the record and returns the serial number of its new use. */
uint32_t record_reset(struct record *record);
uint32_t record_serial(const struct record *record);
pid_t record_claimant(const struct record *record);
/* True if `claimant` now holds this use of the record, or did already. */
bool record_claim(struct record *record, uint32_t serial, pid_t claimant);

/* Signals the process group of a running attempt's command. */
void record_signal_group(const struct record *record, int signal);
/* The same for the command's own process alone. */
void record_signal_command(const struct record *record, int signal);

static inline bool record_is_running(const struct record *record) {
    return record_claimant(record) > 0 && record->state == PROCESS_RUNNING;
}
