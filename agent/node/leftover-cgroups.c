/* Cgroups that have no attempt and cannot go yet. One that is on no record may still have
 * processes, which are killed. One whose task left files in a tmpfs is kept, since its counter is
 * the only sign of when they go: until then that memory stays booked to its queue. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

/* Below this the kernel's batched counters cannot tell a leftover from none. */
#define LEFTOVER_MIN_BYTES (512 * KIB)

enum {
    CHECKS_AT_ONCE = 64,
    /* Beyond this many, a cgroup is removed at once, since the loop may never be idle. */
    PUT_OFF_MAX = 8,
};

struct leftover {
    struct list link;
    struct cgroup_task *cgroup; /* NULL once its name has gone to a new task */
    char *queue;
    char *name;
    int64_t memory_bytes;
};

struct leftover_cgroups {
    struct node *node;
    struct list kept;
    int64_t memory_bytes;
    sd_event_source *timer;
    /* These could be removed now. That waits for idle time, so that the next task starts first. */
    struct list put_off;
};

static void leftover_free(struct leftover *leftover) {
    list_remove(&leftover->link);
    cgroup_task_free(leftover->cgroup);
    free(leftover->queue);
    free(leftover->name);
    free(leftover);
}

/* Takes over `cgroup`, unless it fails. */
static struct leftover *leftover_new(const char *queue, const char *name,
                                     struct cgroup_task *cgroup) {
    struct leftover *leftover = malloc(sizeof *leftover);
    if (!leftover)
        return NULL;
    *leftover = (struct leftover){.queue = strdup(queue), .name = strdup(name)};
    list_init(&leftover->link);
    if (!leftover->queue || !leftover->name) {
        leftover_free(leftover);
        return NULL;
    }
    leftover->cgroup = cgroup;
    return leftover;
}

static void check_later(struct leftover_cgroups *leftovers) {
    timer_arm(leftovers->timer,
              usec_add(now_monotonic(), leftovers->node->config->node.monitor_interval));
}

static void set_memory(struct leftover_cgroups *leftovers, struct leftover *leftover,
                       int64_t memory_bytes) {
    if (memory_bytes == leftover->memory_bytes)
        return;
    leftovers->memory_bytes += memory_bytes - leftover->memory_bytes;
    leftover->memory_bytes = memory_bytes;
    int64_t queue_bytes = 0;
    LIST_FOREACH (struct leftover, other, &leftovers->kept, link)
        if (text_equal(other->queue, leftover->queue))
            queue_bytes += other->memory_bytes;
    struct node *node = leftovers->node;
    shares_refresh(node->shares);
    status_set_leftover(node, leftover->queue, queue_bytes);
}

/* The total is far cheaper to read than its kinds, which the kernel sums over all CPUs. */
static int64_t leftover_bytes(const struct node *node, const struct cgroup_task *cgroup) {
    if (!node_kernel_limits_memory(node) ||
        cgroup_task_usage(cgroup, CGROUP_COUNT_MEMORY).memory_bytes < LEFTOVER_MIN_BYTES)
        return 0;
    const int64_t shmem_bytes = cgroup_task_usage(cgroup, CGROUP_COUNT_MEMORY_KINDS).shmem_bytes;
    return shmem_bytes >= LEFTOVER_MIN_BYTES ? shmem_bytes : 0;
}

static bool try_to_remove(struct cgroup_task *cgroup, int64_t memory_bytes) {
    if (!cgroup || (memory_bytes == 0 && cgroup_task_remove(cgroup) >= 0))
        return true;
    struct cgroup_wait wait;
    return cgroup_task_kill(cgroup, &wait) > 0 && memory_bytes == 0 &&
           cgroup_task_remove(cgroup) >= 0;
}

static void remove_or_keep(struct leftover_cgroups *leftovers, struct leftover *leftover,
                           int64_t memory_bytes) {
    const bool is_removed = try_to_remove(leftover->cgroup, memory_bytes);
    list_remove(&leftover->link);
    if (!is_removed && list_is_empty(&leftovers->kept))
        check_later(leftovers);
    list_append(&leftovers->kept, &leftover->link);
    set_memory(leftovers, leftover, memory_bytes);
    if (is_removed)
        leftover_free(leftover);
}

static void remove_put_off(struct leftover_cgroups *leftovers) {
    LIST_FOREACH (struct leftover, leftover, &leftovers->put_off, link)
        remove_or_keep(leftovers, leftover, 0);
}

bool leftover_cgroups_step(struct leftover_cgroups *leftovers) {
    struct leftover *leftover = LIST_FIRST(&leftovers->put_off, struct leftover, link);
    if (!leftover)
        return false;
    remove_or_keep(leftovers, leftover, 0);
    return true;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    struct leftover_cgroups *leftovers = userdata;
    const size_t n_checks = MIN(list_count(&leftovers->kept), (size_t)CHECKS_AT_ONCE);
    for (size_t left = n_checks; left > 0; left--) {
        struct leftover *leftover = CONTAINER_OF(leftovers->kept.next, struct leftover, link);
        remove_or_keep(leftovers, leftover,
                       leftover->cgroup ? leftover_bytes(leftovers->node, leftover->cgroup) : 0);
    }
    if (!list_is_empty(&leftovers->kept))
        check_later(leftovers);
    return 0;
}

int leftover_cgroups_new(struct node *node, struct leftover_cgroups **ret_leftovers) {
    AUTO_FREE struct leftover_cgroups *leftovers = calloc(1, sizeof *leftovers);
    if (!leftovers)
        return -ENOMEM;
    leftovers->node = node;
    list_init(&leftovers->kept);
    list_init(&leftovers->put_off);
    const int r = timer_new(node->event, on_timer, leftovers, &leftovers->timer);
    if (r < 0)
        return r;
    *ret_leftovers = MOVE(leftovers);
    return 0;
}

void leftover_cgroups_free(struct leftover_cgroups *leftovers) {
    if (!leftovers)
        return;
    remove_put_off(leftovers);
    LIST_FOREACH (struct leftover, leftover, &leftovers->kept, link)
        leftover_free(leftover);
    sd_event_source_disable_unref(leftovers->timer);
    free(leftovers);
}

/* If allocation fails, try once to remove the cgroup. The next agent removes whatever is left. */
void leftover_cgroups_dispose(struct leftover_cgroups *leftovers, const char *queue,
                              const char *name, struct cgroup_task *cgroup) {
    const int64_t memory_bytes = leftover_bytes(leftovers->node, cgroup);
    struct leftover *leftover = leftover_new(queue, name, cgroup);
    if (!leftover) {
        (void)try_to_remove(cgroup, memory_bytes);
        cgroup_task_free(cgroup);
    } else if (memory_bytes == 0 && list_count(&leftovers->put_off) < PUT_OFF_MAX) {
        list_append(&leftovers->put_off, &leftover->link);
        node_use_idle_time(leftovers->node);
    } else {
        remove_or_keep(leftovers, leftover, memory_bytes);
    }
}

static bool is_in_use(const struct node *node, const char *queue, const char *name) {
    char *next = NULL;
    struct attempt_id id = {.job = strtoll(name, &next, 10)};
    if (*next == '.')
        id.task = (uint32_t)strtoul(next + 1, &next, 10);
    if (*next == '.')
        id.attempt = (uint32_t)strtoul(next + 1, &next, 10);
    const struct execution *execution = execution_find(node, id);
    return execution && execution->ledger->phase == PHASE_LIVE &&
           text_equal(ledger_queue(execution->ledger), queue) &&
           (execution->cgroup || record_claimant(execution->record) > 0);
}

static int on_cgroup_found(void *userdata, const char *queue, const char *name) {
    struct leftover_cgroups *leftovers = userdata;
    struct cgroup_task *cgroup = NULL;
    if (is_in_use(leftovers->node, queue, name))
        return 0;
    const int r = cgroup_task_open(leftovers->node->tree, queue, name, &cgroup);
    if (r >= 0)
        leftover_cgroups_dispose(leftovers, queue, name, cgroup);
    return r < 0 ? r : 0;
}

void leftover_cgroups_sweep(struct leftover_cgroups *leftovers) {
    const int r = cgroup_tree_each_task(leftovers->node->tree, on_cgroup_found, leftovers);
    if (r < 0)
        (void)log_errno(r, "Cannot clear away the cgroups of ended tasks");
    remove_put_off(leftovers);
}

void leftover_cgroups_drop(struct leftover_cgroups *leftovers, const char *name) {
    LIST_FOREACH (struct leftover, leftover, &leftovers->put_off, link)
        if (text_equal(leftover->name, name))
            remove_or_keep(leftovers, leftover, 0);
    LIST_FOREACH (struct leftover, leftover, &leftovers->kept, link)
        if (text_equal(leftover->name, name))
            cgroup_task_free(MOVE(leftover->cgroup));
}

void leftover_cgroups_leave_tree(struct leftover_cgroups *leftovers) {
    remove_put_off(leftovers);
    LIST_FOREACH (struct leftover, leftover, &leftovers->kept, link) {
        set_memory(leftovers, leftover, 0);
        leftover_free(leftover);
    }
}

int64_t leftover_cgroups_memory_bytes(const struct leftover_cgroups *leftovers) {
    return leftovers->memory_bytes;
}
