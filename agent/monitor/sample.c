#include "agent/monitor/sample.h"

#include "agent/monitor/process.h"
#include "base/macro.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int compare_pids(const void *a, const void *b) {
    return COMPARE(*(const pid_t *)a, *(const pid_t *)b);
}

struct process_set process_set_from(pid_t *pids, size_t count) {
    if (count > 1)
        qsort(pids, count, sizeof *pids, compare_pids);
    return (struct process_set){.pids = pids, .count = count};
}

int process_set_copy(const struct process_set *set, struct process_set *ret_copy) {
    pid_t *pids = NULL;
    if (set->count > 0) {
        pids = calloc(set->count, sizeof *pids);
        if (!pids)
            return -ENOMEM;
        memcpy(pids, set->pids, set->count * sizeof *pids);
    }
    *ret_copy = (struct process_set){.pids = pids, .count = set->count};
    return 0;
}

void process_set_clear(struct process_set *set) {
    free(set->pids);
    *set = (struct process_set){0};
}

static bool contains(const struct process_set *set, pid_t pid) {
    return set->count > 0 && bsearch(&pid, set->pids, set->count, sizeof pid, compare_pids);
}

static void add(struct reading *reading, int64_t bytes, bool settled) {
    reading->all_bytes += bytes;
    reading->settled_bytes += settled ? bytes : 0;
}

bool reading_exceeds(struct reading reading, int64_t limit_bytes) {
    return reading.settled_bytes > limit_bytes || reading.all_bytes - limit_bytes > limit_bytes;
}

struct sample sample_take(int proc_fd, const struct process_set *current,
                          const struct process_set *previous) {
    struct sample sample = {0};
    for (size_t i = 0; i < current->count; i++) {
        struct process_memory memory;
        if (process_read_memory(proc_fd, current->pids[i], &memory) < 0)
            continue;
        const bool settled = contains(previous, current->pids[i]);
        add(&sample.vmem, memory.vmem_bytes, settled);
        add(&sample.resident, memory.resident_bytes, settled);
        sample.anonymous_bytes += memory.anonymous_bytes;
        sample.largest_anonymous_bytes =
            MAX(sample.largest_anonymous_bytes, memory.anonymous_bytes);
    }
    return sample;
}

struct reading sample_owned_memory(int proc_fd, const struct process_set *current,
                                   const struct process_set *previous) {
    struct reading reading = {0};
    for (size_t i = 0; i < current->count; i++) {
        int64_t bytes;
        if (process_read_owned_memory(proc_fd, current->pids[i], true, &bytes) == 0)
            add(&reading, bytes, contains(previous, current->pids[i]));
    }
    return reading;
}
