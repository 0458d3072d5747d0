/* One look at the memory of a task's processes, and the verdict on it. */
#pragma once

#include "base/units.h"

#include <stddef.h>
#include <sys/types.h>

/* All zeroes is the empty set. */
struct process_set {
    pid_t *pids; /* in order */
    size_t count;
};

/* Takes over `pids`. */
struct process_set process_set_from(pid_t *pids, size_t count);
int process_set_copy(const struct process_set *set, struct process_set *ret_copy);
void process_set_clear(struct process_set *set);

struct reading {
    int64_t all_bytes;
    int64_t settled_bytes; /* of the processes that were in the sample before, too */
};

/* Between fork and exec a process counts all of its parent's memory again. So a new process has
 * one sample's grace, within which a task may reach twice its limit. */
bool reading_exceeds(struct reading reading, int64_t limit_bytes);

struct sample {
    struct reading vmem;
    struct reading resident; /* an upper bound: a page counts for each process that maps it */
    int64_t anonymous_bytes;
    int64_t largest_anonymous_bytes; /* of one process, and so a lower bound */
};

struct sample sample_take(int proc_fd, const struct process_set *current,
                          const struct process_set *previous);
/* Counts a shared page once, and page cache not at all. This BLOCKS. */
struct reading sample_owned_memory(int proc_fd, const struct process_set *current,
                                   const struct process_set *previous);
