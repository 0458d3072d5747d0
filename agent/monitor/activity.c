#include "agent/monitor/activity.h"

#include "agent/monitor/process.h"
#include "base/macro.h"
#include "base/proc-stat.h"

/* Shorter than the pause of a loop that runs once a second, however slow its commands are. */
#define QUIET_USEC (750 * USEC_PER_MSEC)

/* A look also counts as active if more than these were used since the last. They are above what
 * starting a small program takes. */
#define ACTIVE_CPU_USEC_PER_SEC (250 * USEC_PER_MSEC)
#define ACTIVE_READ_BYTES_PER_SEC (512 * KIB)
#define ACTIVE_WRITTEN_BYTES_PER_SEC (16 * KIB)

enum {
    IDLE_LOOKS_PER_ACTIVE_LOOK = 5
};

bool activity_is_any_busy(const pid_t *pids, size_t n_pids) {
    for (size_t i = 0; i < n_pids; i++)
        if (process_is_busy(pids[i]))
            return true;
    return false;
}

/* False if a process has ended since it was listed. It may have started another that is not
 * listed. */
static bool add_up(int proc_fd, const pid_t *pids, size_t n_pids,
                   struct activity_counters *ret_counters) {
    *ret_counters = (struct activity_counters){0};
    for (size_t i = 0; i < n_pids; i++) {
        struct proc_stat status;
        if (proc_stat_read(pids[i], &status) < 0)
            return false;
        const struct process_transfers transfers = process_read_transfers(proc_fd, pids[i]);
        ret_counters->cpu_time += status.cpu_time;
        ret_counters->read_bytes += transfers.read_bytes;
        ret_counters->written_bytes += transfers.written_bytes;
    }
    return true;
}

static bool exceeds(int64_t amount, int64_t per_sec, usec_t interval) {
    return amount > mul_div(per_sec, interval, USEC_PER_SEC);
}

static bool is_active(struct activity_watch *watch, int proc_fd, const pid_t *pids, size_t n_pids,
                      usec_t now) {
    const struct activity_counters before = watch->counters;
    const struct activity_counters *after = &watch->counters;
    const bool has_before = watch->has_counters;
    watch->has_counters = n_pids > 0 && !activity_is_any_busy(pids, n_pids) &&
                          add_up(proc_fd, pids, n_pids, &watch->counters);
    if (!watch->has_counters || !has_before)
        return !watch->has_counters;
    const usec_t interval = now - watch->looked;
    return exceeds(after->cpu_time - before.cpu_time, ACTIVE_CPU_USEC_PER_SEC, interval) ||
           exceeds(after->read_bytes - before.read_bytes, ACTIVE_READ_BYTES_PER_SEC, interval) ||
           exceeds(after->written_bytes - before.written_bytes, ACTIVE_WRITTEN_BYTES_PER_SEC,
                   interval);
}

/* The reader in `seq 40 > >(while read n; do curl ...; done)` mostly sleeps, yet holds output of
 * the task. One that was seen with a backlog works until it exits. An empty pipe may have been read
 * into a buffer, or been a monitor's here-document, so its reader is active only when it wakes. */
static bool is_finishing_input(struct activity_watch *watch, int proc_fd, const pid_t *pids,
                               size_t n_pids) {
    const int64_t n_sleeps_before = watch->n_reader_sleeps;
    bool has_backlog = false;
    watch->n_reader_sleeps = 0;
    for (size_t i = 0; i < n_pids; i++) {
        const struct process_last_input input = process_read_last_input(proc_fd, pids[i]);
        if (input.pipe == 0)
            continue;
        if (input.has_unread)
            watch->backlog_pipe = input.pipe;
        has_backlog |= input.pipe == watch->backlog_pipe;
        watch->n_reader_sleeps += process_count_sleeps(proc_fd, pids[i]);
    }
    return has_backlog || (n_sleeps_before > 0 && watch->n_reader_sleeps != n_sleeps_before);
}

enum activity_verdict activity_look(struct activity_watch *watch, int proc_fd, const pid_t *pids,
                                    size_t n_pids, usec_t now) {
    if (watch->began == 0)
        watch->began = watch->second_began = watch->last_active = now;
    const bool was_counted = watch->has_counters;
    const bool is_finishing = is_finishing_input(watch, proc_fd, pids, n_pids);
    const bool active = is_active(watch, proc_fd, pids, n_pids, now) || is_finishing;
    /* Without counters to compare with, nothing says that the time since the last look was quiet.
     * That matters when we were held up ourselves. */
    if (active || (!was_counted && now - watch->looked > 2 * ACTIVITY_LOOK_EVERY_USEC))
        watch->last_active = now;
    watch->looked = now;
    watch->n_looks++;
    watch->n_active_looks += active;
    if (now - watch->began < USEC_PER_SEC)
        return ACTIVITY_UNDECIDED;

    bool is_idle = now - watch->last_active >= QUIET_USEC;
    if (now - watch->second_began >= USEC_PER_SEC) {
        is_idle |= watch->last_active != now &&
                   watch->n_active_looks * IDLE_LOOKS_PER_ACTIVE_LOOK <= watch->n_looks;
        watch->second_began = now;
        watch->n_looks = watch->n_active_looks = 0;
    }
    return is_idle ? ACTIVITY_IDLE : ACTIVITY_AT_WORK;
}
