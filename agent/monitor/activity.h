/* Telling processes that are at work from ones that only sleep, or wake now and then.
 *
 * CPU time alone cannot: a process that is starved uses none, and on a slow machine a loop that
 * runs `date` once a second uses a lot. So we look ten times a second, and count the looks that
 * find the processes active. */
#pragma once

#include "base/units.h"

#include <sys/types.h>

#define ACTIVITY_LOOK_EVERY_USEC (100 * USEC_PER_MSEC)

struct activity_counters {
    usec_t cpu_time;
    int64_t read_bytes;
    int64_t written_bytes;
};

/* All zeroes is a watch that has not begun. */
struct activity_watch {
    usec_t began;
    usec_t looked;
    usec_t last_active;
    struct activity_counters counters;
    bool has_counters;
    uint64_t backlog_pipe; /* the last that was seen with unread data and no writer */
    int64_t n_reader_sleeps;
    usec_t second_began;
    unsigned n_looks; /* in that second, like the next */
    unsigned n_active_looks;
};

enum activity_verdict {
    ACTIVITY_UNDECIDED, /* only in the first second */
    ACTIVITY_AT_WORK,
    ACTIVITY_IDLE,
};

/* `proc_fd` is /proc. */
enum activity_verdict activity_look(struct activity_watch *watch, int proc_fd, const pid_t *pids,
                                    size_t n_pids, usec_t now);
/* Whether one of them runs, or waits for a CPU or a disk, at this moment. */
bool activity_is_any_busy(const pid_t *pids, size_t n_pids);
