/* A task's memory: its limit, the limit's growth, and paging it out.
 *
 * At memory.high v2 slows a task down and raises an event, and so an elastic task waits there for
 * more. v1 can only kill, so such a task gets a wider limit and is watched. */
#include "base/file.h"
#include "cgroup/internal.h"

#include <fcntl.h>

/* Beyond twice its booking, this gives a small elastic task time to be noticed. */
#define ELASTIC_SLACK_BYTES (512 * MIB)

enum {
    /* Slowing begins by this part below the booking, so that the task crawls when it gets there. */
    BRAKING_DIVISOR = 32,
};

static const struct hierarchy *memory_of(const struct cgroup_task *task) {
    const struct hierarchy *memory = task->tree->with[CONTROLLER_MEMORY];
    return task_is_in(task, memory) ? memory : NULL;
}

static const struct hierarchy *v2_memory_of(const struct cgroup_task *task) {
    const struct hierarchy *memory = memory_of(task);
    return memory && hierarchy_is_v2(memory) ? memory : NULL;
}

int cgroup_task_protect(const struct cgroup_task *task, int64_t memory_bytes) {
    const struct hierarchy *memory = v2_memory_of(task);
    return memory ? group_write_number(memory, task->group, "memory.low", memory_bytes) : 0;
}

static int64_t elastic_limit(int64_t memory_bytes) {
    return 2 * MIN(memory_bytes, INT64_MAX / 4) + ELASTIC_SLACK_BYTES;
}

static int brake(const struct cgroup_task *task, const struct hierarchy *memory, int64_t bytes) {
    return group_write_number(memory, task->group, "memory.high", bytes - bytes / BRAKING_DIVISOR);
}

static int limit_v2(const struct cgroup_task *task, const struct hierarchy *memory,
                    const struct cgroup_limits *limits) {
    const int64_t bytes = limits->memory_bytes;
    int r = group_write_number(memory, task->group, "memory.max",
                               limits->is_elastic ? elastic_limit(bytes) : bytes);
    if (r == 0 && limits->is_elastic)
        r = brake(task, memory, bytes);
    /* Pages are charged here, and without memory_recursiveprot a group gets none of its queue's
     * protection unless it asks for some. It never gets more than the queue has. */
    if (r == 0)
        r = cgroup_task_protect(task, bytes);
    return r < 0 ? r : cgroup_task_close_swap(task);
}

static int limit_v1(const struct cgroup_task *task, const struct hierarchy *memory,
                    const struct cgroup_limits *limits) {
    const int64_t bytes =
        limits->is_elastic ? elastic_limit(limits->memory_bytes) : limits->memory_bytes;
    const int r = group_write_number(memory, task->group, "memory.limit_in_bytes", bytes);
    if (r < 0)
        return r;
    if (task->tree->has_swap_limit) /* this one is of memory and swap together */
        return group_write_number(memory, task->group, "memory.memsw.limit_in_bytes", bytes);
    return group_write(memory, task->group, "memory.swappiness", "0");
}

int memory_limit_task(struct cgroup_task *task, const struct cgroup_limits *limits) {
    const struct hierarchy *memory = memory_of(task);
    const bool is_limited = limits->memory_bytes > 0 && limits->memory_bytes != UNLIMITED;
    if (hierarchy_is_v2(memory)) {
        const int r = is_limited ? limit_v2(task, memory, limits) : 0;
        return r < 0 ? r : group_write(memory, task->group, "memory.oom.group", "1");
    }
    const int r = is_limited ? limit_v1(task, memory, limits) : 0;
    return r < 0 ? r : oom_watch_task(task, /* reopened = */ false);
}

/* ---- Growing ---- */

bool cgroup_tree_brakes_growth(const struct cgroup_tree *tree) {
    const struct hierarchy *memory = tree->with[CONTROLLER_MEMORY];
    return memory && hierarchy_is_v2(memory);
}

int cgroup_task_raise_limit(const struct cgroup_task *task, int64_t limit_bytes) {
    const struct hierarchy *memory = memory_of(task);
    int r = 0;
    if (!memory)
        return 0;
    if (hierarchy_is_v2(memory))
        return group_write_number(memory, task->group, "memory.max", limit_bytes);
    /* The limit on memory and swap together may never be the lower one. */
    if (task->tree->has_swap_limit)
        r = group_write_number(memory, task->group, "memory.memsw.limit_in_bytes", limit_bytes);
    return r < 0 ? r
                 : group_write_number(memory, task->group, "memory.limit_in_bytes", limit_bytes);
}

int cgroup_task_grow(const struct cgroup_task *task, int64_t memory_bytes) {
    const struct hierarchy *memory = v2_memory_of(task);
    const int r = cgroup_task_raise_limit(task, elastic_limit(memory_bytes));
    return r < 0 || !memory ? r : brake(task, memory, memory_bytes);
}

int cgroup_task_growth_fd(struct cgroup_task *task) {
    const struct hierarchy *memory = v2_memory_of(task);
    if (memory && task->growth_fd < 0)
        task->growth_fd = group_open(memory, task->group, "memory.events", O_RDONLY);
    return task->growth_fd;
}

static int64_t figure_of(const char *statistics, const char *key) {
    return MAX(keyed_number(statistics, key), 0);
}

/* All that the task cannot do without, be it in memory or still in swap. */
static int64_t v2_need(const struct cgroup_task *task, const struct hierarchy *memory,
                       const char *statistics) {
    const int64_t used_bytes = group_read_number(memory, task->group, "memory.current");
    const int64_t swapped_bytes = group_read_number(memory, task->group, "memory.swap.current");
    const int64_t bytes =
        MAX(figure_of(statistics, "anon") + figure_of(statistics, "shmem"),
            figure_of(statistics, "unevictable")) +
        figure_of(statistics, "kernel_stack") + figure_of(statistics, "pagetables") +
        figure_of(statistics, "slab_unreclaimable") + figure_of(statistics, "sock");
    /* Past memory.high the kernel has found nothing more to drop, whatever the figures say. */
    const int64_t high_bytes = group_read_number(memory, task->group, "memory.high");
    const int64_t cache_bytes = figure_of(statistics, "active_file") +
                                figure_of(statistics, "inactive_file") +
                                figure_of(statistics, "slab_reclaimable");
    const bool is_slowed =
        high_bytes > 0 && used_bytes > high_bytes && cache_bytes < high_bytes / 16;
    const int64_t needed_bytes = (is_slowed ? used_bytes : bytes) +
                                 MAX(swapped_bytes - figure_of(statistics, "swapcached"), 0);
    return needed_bytes + needed_bytes / (BRAKING_DIVISOR - 1) + 1;
}

int64_t cgroup_task_needed_memory(struct cgroup_task *task) {
    const struct hierarchy *memory = memory_of(task);
    char text[4096];
    if (task->growth_fd >= 0)
        (void)file_reread(task->growth_fd, text, sizeof(text));
    if (!memory || group_read(memory, task->group, "memory.stat", text, sizeof(text)) < 0)
        return CGROUP_UNKNOWN;
    if (hierarchy_is_v2(memory))
        return v2_need(task, memory, text);
    return figure_of(text, "total_rss") + figure_of(text, "total_shmem");
}

/* ---- Paging out ---- */

bool cgroup_tree_can_page_out(const struct cgroup_tree *tree) {
    return tree->has_swap_limit && tree->has_reclaim;
}

int cgroup_task_open_swap(const struct cgroup_task *task, int64_t swap_bytes) {
    const struct hierarchy *memory = v2_memory_of(task);
    if (!memory || !cgroup_tree_can_page_out(task->tree))
        return -EOPNOTSUPP;
    /* zswap would keep the pages in memory. A kernel without it has no such file. */
    (void)group_write(memory, task->group, "memory.zswap.max", "0");
    const int r = group_write_number(memory, task->group, "memory.swap.max", swap_bytes);
    return r < 0 ? r : group_open(memory, task->group, "memory.reclaim", O_WRONLY);
}

int cgroup_task_close_swap(const struct cgroup_task *task) {
    const struct hierarchy *memory = v2_memory_of(task);
    return memory && task->tree->has_swap_limit
               ? group_write(memory, task->group, "memory.swap.max", "0")
               : 0;
}

int64_t cgroup_task_swapped_memory(const struct cgroup_task *task) {
    const struct hierarchy *memory = v2_memory_of(task);
    return memory ? MAX(group_read_number(memory, task->group, "memory.swap.current"), 0) : 0;
}

int64_t cgroup_task_memory_in_transit(const struct cgroup_task *task) {
    const struct hierarchy *memory = v2_memory_of(task);
    char text[4096];
    if (!memory || group_read(memory, task->group, "memory.stat", text, sizeof(text)) < 0)
        return 0;
    return figure_of(text, "file_writeback"); /* which counts pages for swap too */
}
