/* The kernel's exit records (taskstats), summed for each task: true peaks of processes too brief
 * for any sample, and time spent waiting.
 *
 * A record names no cgroup, so it goes to the account of its nearest known ancestor. That costs no
 * system call, and misses only orphans that nobody named. Records are read in batches, and only
 * while there is an account. Without the privilege every call works and every figure is unknown. */
#pragma once

#include "base/cleanup.h"
#include "base/units.h"

#include <sys/types.h>
#include <systemd/sd-event.h>

struct taskstats_listener;
struct taskstats_account;

#define TASKSTATS_UNKNOWN INT64_C(-1)

/* Of the threads that have ended. Sums are unknown if the kernel dropped records meanwhile. */
struct taskstats_totals {
    int64_t peak_resident_bytes; /* of the largest one process: a lower bound for the task */
    int64_t peak_vmem_bytes;     /* the same */
    int64_t read_bytes;          /* from and to block devices */
    int64_t written_bytes;
    usec_t cpu_wait;
    usec_t disk_wait; /* needs the sysctl kernel.task_delayacct */
};

/* Fails only for lack of memory. */
int taskstats_listener_new(sd_event *event, struct taskstats_listener **ret_listener);
/* Free the accounts first. */
void taskstats_listener_free(struct taskstats_listener *listener);
DEFINE_AUTO(struct taskstats_listener *, taskstats_listener_free);

/* For the "process-accounting" ability: NULL if there is none, and NULL if nothing is better. */
const char *taskstats_mechanism(const struct taskstats_listener *listener);
const char *taskstats_advice(const struct taskstats_listener *listener);

/* Open it before the task is spawned. For one that an earlier agent started, pass `late`: its sums
 * are then unknown. NULL means no memory, and the calls below accept it. */
struct taskstats_account *taskstats_account_new(struct taskstats_listener *listener, bool late);
void taskstats_account_free(struct taskstats_account *account);
/* Names one of its processes: the first, even if it has already ended, and whichever others a
 * sample or a kill has listed anyway. Makes no system call. */
void taskstats_account_add(struct taskstats_account *account, pid_t pid);
/* Reads the records that are waiting first. A process's record is sent before it can be reaped or
 * leaves its cgroup. */
struct taskstats_totals taskstats_account_totals(struct taskstats_account *account);
