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
    /* A loop that is never idle removes the rest at once. */
    PUT_OFF_MAX = 8,
};

struct remnant {
    struct list link;
    struct cgroup_task *cgroup; /* NULL once its name has gone to a new task */
    char *queue;
    char *name;
    int64_t memory_bytes;
};

struct leftover_cgroups {
    struct node *node;
    struct list remnants;
    int64_t memory_bytes;
    sd_event_source *timer;
    /* Of remnants that could go now, but let the next task start first. */
    struct list put_off;
};

static void remnant_free(struct remnant *remnant) {
    list_remove(&remnant->link);
    cgroup_task_free(remnant->cgroup);
    free(remnant->queue);
    free(remnant->name);
    free(remnant);
}

/* Takes over `cgroup`, unless it fails. */
static struct remnant *remnant_new(const char *queue, const char *name,
                                   struct cgroup_task *cgroup) {
    struct remnant *remnant = malloc(sizeof *remnant);
    if (!remnant)
        return NULL;
    *remnant = (struct remnant){.queue = strdup(queue), .name = strdup(name)};
    list_init(&remnant->link);
    if (!remnant->queue || !remnant->name) {
        remnant_free(remnant);
        return NULL;
    }
    remnant->cgroup = cgroup;
    return remnant;
}

static void check_later(struct leftover_cgroups *leftover_cgroups) {
    timer_arm(leftover_cgroups->timer,
              usec_add(now_monotonic(), leftover_cgroups->node->config->node.monitor_interval));
}

static void set_memory(struct leftover_cgroups *leftover_cgroups, struct remnant *remnant,
                       int64_t memory_bytes) {
    if (memory_bytes == remnant->memory_bytes)
        return;
    leftover_cgroups->memory_bytes += memory_bytes - remnant->memory_bytes;
    remnant->memory_bytes = memory_bytes;
    int64_t queue_bytes = 0;
    LIST_FOREACH (struct remnant, other, &leftover_cgroups->remnants, link)
        if (text_equal(other->queue, remnant->queue))
            queue_bytes += other->memory_bytes;
    struct node *node = leftover_cgroups->node;
    shares_refresh(node->shares);
    status_set_leftover(node, remnant->queue, queue_bytes);
}

static int64_t leftover_bytes(const struct node *node, const struct cgroup_task *cgroup) {
    const int64_t shmem_bytes =
        node_kernel_limits_memory(node)
            ? cgroup_task_usage(cgroup, CGROUP_COUNT_MEMORY_KINDS).shmem_bytes
            : 0;
    return shmem_bytes >= LEFTOVER_MIN_BYTES ? shmem_bytes : 0;
}

static bool try_to_remove(struct cgroup_task *cgroup, int64_t memory_bytes) {
    if (!cgroup || (memory_bytes == 0 && cgroup_task_remove(cgroup) >= 0))
        return true;
    struct cgroup_wait wait;
    return cgroup_task_kill(cgroup, &wait) > 0 && memory_bytes == 0 &&
           cgroup_task_remove(cgroup) >= 0;
}

static void remove_or_keep(struct leftover_cgroups *leftover_cgroups, struct remnant *remnant,
                           int64_t memory_bytes) {
    const bool is_removed = try_to_remove(remnant->cgroup, memory_bytes);
    list_remove(&remnant->link);
    if (!is_removed && list_is_empty(&leftover_cgroups->remnants))
        check_later(leftover_cgroups);
    list_append(&leftover_cgroups->remnants, &remnant->link);
    set_memory(leftover_cgroups, remnant, memory_bytes);
    if (is_removed)
        remnant_free(remnant);
}

static void remove_put_off(struct leftover_cgroups *leftover_cgroups) {
    LIST_FOREACH (struct remnant, remnant, &leftover_cgroups->put_off, link)
        remove_or_keep(leftover_cgroups, remnant, 0);
}

bool leftover_cgroups_step(struct leftover_cgroups *leftover_cgroups) {
    struct remnant *remnant = LIST_FIRST(&leftover_cgroups->put_off, struct remnant, link);
    if (!remnant)
        return false;
    remove_or_keep(leftover_cgroups, remnant, 0);
    return true;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    struct leftover_cgroups *leftover_cgroups = userdata;
    const size_t n_checks = MIN(list_count(&leftover_cgroups->remnants), (size_t)CHECKS_AT_ONCE);
    for (size_t left = n_checks; left > 0; left--) {
        struct remnant *remnant =
            CONTAINER_OF(leftover_cgroups->remnants.next, struct remnant, link);
        remove_or_keep(leftover_cgroups, remnant,
                       remnant->cgroup ? leftover_bytes(leftover_cgroups->node, remnant->cgroup)
                                       : 0);
    }
    if (!list_is_empty(&leftover_cgroups->remnants))
        check_later(leftover_cgroups);
    return 0;
}

int leftover_cgroups_new(struct node *node, struct leftover_cgroups **ret_leftover_cgroups) {
    AUTO_FREE struct leftover_cgroups *leftover_cgroups = calloc(1, sizeof *leftover_cgroups);
    if (!leftover_cgroups)
        return -ENOMEM;
    leftover_cgroups->node = node;
    list_init(&leftover_cgroups->remnants);
    list_init(&leftover_cgroups->put_off);
    const int r = timer_new(node->event, on_timer, leftover_cgroups, &leftover_cgroups->timer);
    if (r < 0)
        return r;
    *ret_leftover_cgroups = MOVE(leftover_cgroups);
    return 0;
}

void leftover_cgroups_free(struct leftover_cgroups *leftover_cgroups) {
    if (!leftover_cgroups)
        return;
    remove_put_off(leftover_cgroups);
    LIST_FOREACH (struct remnant, remnant, &leftover_cgroups->remnants, link)
        remnant_free(remnant);
    sd_event_source_disable_unref(leftover_cgroups->timer);
    free(leftover_cgroups);
}

/* What there is no memory to keep, the next agent's sweep finds. */
void leftover_cgroups_dispose(struct leftover_cgroups *leftover_cgroups, const char *queue,
                              const char *name, struct cgroup_task *cgroup) {
    const int64_t memory_bytes = leftover_bytes(leftover_cgroups->node, cgroup);
    struct remnant *remnant = remnant_new(queue, name, cgroup);
    if (!remnant) {
        (void)try_to_remove(cgroup, memory_bytes);
        cgroup_task_free(cgroup);
    } else if (memory_bytes == 0 && list_count(&leftover_cgroups->put_off) < PUT_OFF_MAX) {
        list_append(&leftover_cgroups->put_off, &remnant->link);
        node_use_idle_time(leftover_cgroups->node);
    } else {
        remove_or_keep(leftover_cgroups, remnant, memory_bytes);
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
    struct leftover_cgroups *leftover_cgroups = userdata;
    struct cgroup_task *cgroup = NULL;
    if (is_in_use(leftover_cgroups->node, queue, name))
        return 0;
    const int r = cgroup_task_open(leftover_cgroups->node->tree, queue, name, &cgroup);
    if (r >= 0)
        leftover_cgroups_dispose(leftover_cgroups, queue, name, cgroup);
    return r < 0 ? r : 0;
}

void leftover_cgroups_sweep(struct leftover_cgroups *leftover_cgroups) {
    const int r =
        cgroup_tree_each_task(leftover_cgroups->node->tree, on_cgroup_found, leftover_cgroups);
    if (r < 0)
        (void)log_errno(r, "Cannot clear away the cgroups of ended tasks");
    remove_put_off(leftover_cgroups);
}

void leftover_cgroups_drop(struct leftover_cgroups *leftover_cgroups, const char *name) {
    LIST_FOREACH (struct remnant, remnant, &leftover_cgroups->put_off, link)
        if (text_equal(remnant->name, name))
            remove_or_keep(leftover_cgroups, remnant, 0);
    LIST_FOREACH (struct remnant, remnant, &leftover_cgroups->remnants, link)
        if (text_equal(remnant->name, name))
            cgroup_task_free(MOVE(remnant->cgroup));
}

void leftover_cgroups_leave_tree(struct leftover_cgroups *leftover_cgroups) {
    remove_put_off(leftover_cgroups);
    LIST_FOREACH (struct remnant, remnant, &leftover_cgroups->remnants, link) {
        set_memory(leftover_cgroups, remnant, 0);
        remnant_free(remnant);
    }
}

int64_t leftover_cgroups_memory_bytes(const struct leftover_cgroups *leftover_cgroups) {
    return leftover_cgroups->memory_bytes;
}
