/* The OOM scores of processes outside capsched. A mark is a raised score that has the kernel kill
 * the process after borrowed tasks and before any other. Its last digit holds the score that it
 * replaced, so it can be taken off a child that inherited it, and after a crash.
 *
 * All of this BLOCKS. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct mark_terms {
    int64_t machine_bytes;
    int64_t available_bytes;
    int64_t least_bytes; /* nothing is marked unless the kernel could free this much by it */
};

/* Marks those that are larger than a shell, and clears the rest. False if it marked none. */
bool oom_marks_set(int proc_fd, const pid_t *pids, size_t n_pids, const struct mark_terms *terms);
void oom_marks_clear(const pid_t *pids, size_t n_pids);
/* Takes a guaranteed task's score from processes that have left the task. */
void oom_marks_clear_guarantee(const pid_t *pids, size_t n_pids);
