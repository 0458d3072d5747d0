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
    CHECKS_AT_ONCE = 64
};

struct remnant {
    struct list link;
    struct cgroup_task *cgroup; /* NULL once its name has gone to a new task */
    char *queue;
    char *name;
    int64_t memory_bytes;
};

struct remains {
    struct node *node;
    struct list remnants;
    size_t count;
    int64_t memory_bytes;
    sd_event_source *timer;
};

static void remnant_free(struct remains *remains, struct remnant *remnant) {
    remains->count--;
    list_remove(&remnant->link);
    cgroup_task_free(remnant->cgroup);
    free(remnant->queue);
    free(remnant->name);
    free(remnant);
}

static void check_later(struct remains *remains) {
    timer_set(remains->timer,
              usec_add(now_monotonic(), remains->node->config->node.monitor_interval));
}

static void set_memory(struct remains *remains, struct remnant *remnant, int64_t memory_bytes) {
    if (memory_bytes == remnant->memory_bytes)
        return;
    remains->memory_bytes += memory_bytes - remnant->memory_bytes;
    remnant->memory_bytes = memory_bytes;
    int64_t queue_bytes = 0;
    LIST_FOREACH (struct remnant, other, &remains->remnants, link)
        if (text_equal(other->queue, remnant->queue))
            queue_bytes += other->memory_bytes;
    struct node *node = remains->node;
    shares_refresh(node->shares);
    node->events.leftover(node->userdata, remnant->queue, queue_bytes);
}

static bool try_to_remove(const struct node *node, struct cgroup_task *cgroup,
                          int64_t *ret_memory_bytes) {
    const int64_t shmem_bytes =
        node_kernel_limits_memory(node)
            ? cgroup_task_usage(cgroup, CGROUP_COUNT_MEMORY_KINDS).shmem_bytes
            : 0;
    *ret_memory_bytes = shmem_bytes >= LEFTOVER_MIN_BYTES ? shmem_bytes : 0;
    if (*ret_memory_bytes == 0 && cgroup_task_remove(cgroup) >= 0)
        return true;
    struct cgroup_wait wait;
    return cgroup_task_kill(cgroup, &wait) > 0 && *ret_memory_bytes == 0 &&
           cgroup_task_remove(cgroup) >= 0;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    struct remains *remains = userdata;
    for (size_t left = MIN(remains->count, CHECKS_AT_ONCE); left > 0; left--) {
        struct remnant *remnant = CONTAINER_OF(remains->remnants.next, struct remnant, link);
        list_remove(&remnant->link);
        list_append(&remains->remnants, &remnant->link);
        int64_t memory_bytes = 0;
        const bool is_removed =
            !remnant->cgroup || try_to_remove(remains->node, remnant->cgroup, &memory_bytes);
        set_memory(remains, remnant, memory_bytes);
        if (is_removed)
            remnant_free(remains, remnant);
    }
    if (remains->count > 0)
        check_later(remains);
    return 0;
}

int remains_new(struct node *node, struct remains **ret_remains) {
    AUTO_FREE struct remains *remains = calloc(1, sizeof *remains);
    if (!remains)
        return -ENOMEM;
    remains->node = node;
    list_init(&remains->remnants);
    const int r = node_add_timer(node, on_timer, remains, &remains->timer);
    if (r < 0)
        return r;
    *ret_remains = MOVE(remains);
    return 0;
}

void remains_free(struct remains *remains) {
    if (!remains)
        return;
    LIST_FOREACH (struct remnant, remnant, &remains->remnants, link)
        remnant_free(remains, remnant);
    sd_event_source_disable_unref(remains->timer);
    free(remains);
}

/* What there is no memory to keep, the next agent's sweep finds. */
void remains_dispose(struct remains *remains, const char *queue, const char *name,
                     struct cgroup_task *cgroup) {
    int64_t memory_bytes;
    struct remnant *remnant =
        try_to_remove(remains->node, cgroup, &memory_bytes) ? NULL : malloc(sizeof *remnant);
    if (!remnant) {
        cgroup_task_free(cgroup);
        return;
    }
    *remnant = (struct remnant){.cgroup = cgroup, .queue = strdup(queue), .name = strdup(name)};
    if (remains->count++ == 0)
        check_later(remains);
    list_append(&remains->remnants, &remnant->link);
    if (remnant->queue && remnant->name)
        set_memory(remains, remnant, memory_bytes);
    else
        remnant_free(remains, remnant);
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
    struct remains *remains = userdata;
    struct cgroup_task *cgroup = NULL;
    if (is_in_use(remains->node, queue, name))
        return 0;
    const int r = cgroup_task_open(remains->node->tree, queue, name, &cgroup);
    if (r >= 0)
        remains_dispose(remains, queue, name, cgroup);
    return r < 0 ? r : 0;
}

void remains_sweep(struct remains *remains) {
    const int r = cgroup_tree_each_task(remains->node->tree, on_cgroup_found, remains);
    if (r < 0)
        (void)log_errno(r, "Cannot clear away the cgroups of ended tasks");
}

void remains_drop(struct remains *remains, const char *name) {
    LIST_FOREACH (struct remnant, remnant, &remains->remnants, link)
        if (text_equal(remnant->name, name))
            cgroup_task_free(MOVE(remnant->cgroup));
}

void remains_leave_tree(struct remains *remains) {
    LIST_FOREACH (struct remnant, remnant, &remains->remnants, link) {
        set_memory(remains, remnant, 0);
        remnant_free(remains, remnant);
    }
}

int64_t remains_memory_bytes(const struct remains *remains) {
    return remains->memory_bytes;
}
