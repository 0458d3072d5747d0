/* While tasks are brief, making their cgroups is much of the time for which a CPU waits between two
 * of them. So where attempts follow each other in even steps and ask for the same, as an array's or
 * a shell loop's do, the next one's cgroup is made ahead, when the loop has nothing else to do. */
#include "agent/node/internal.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "base/text.h"

/* A cgroup that no attempt has taken by then is removed. */
#define KEEP_USEC (100 * USEC_PER_MSEC)

struct ahead {
    struct node *node;
    sd_event_source *expiry_timer;
    bool last_was_brief;
    struct attempt_id last_id;

    /* The guess. */
    struct attempt_id id;
    char *queue;                 /* NULL if there is none */
    struct cgroup_limits limits; /* it owns the ranges */
    bool is_worth_making;
    struct cgroup_task *cgroup; /* NULL unless it has been made */
    usec_t expires;
};

void ahead_drop(struct ahead *ahead) {
    if (ahead->cgroup)
        (void)cgroup_task_remove(ahead->cgroup);
    cgroup_task_free(MOVE(ahead->cgroup));
    free(MOVE(ahead->queue));
    free(MOVE(ahead->limits.denied.ranges));
    ahead->is_worth_making = false;
}

/* The timer is not moved for each guess, which would cost a system call. */
static int on_expiry(sd_event_source *timer, UNUSED uint64_t due, void *userdata) {
    struct ahead *ahead = userdata;
    if (ahead->cgroup && now_monotonic() < ahead->expires)
        timer_set(timer, ahead->expires);
    else if (ahead->cgroup)
        ahead_drop(ahead);
    return 0;
}

/* If this fails, the attempt makes its own cgroup, and reports why it cannot. */
bool ahead_step(struct ahead *ahead) {
    if (!ahead->is_worth_making)
        return false;
    ahead->is_worth_making = false;
    const struct node *node = ahead->node;
    const struct attempt_name name = attempt_name(ahead->id);
    /* An empty cgroup of that name would be replaced. */
    if (node->tree_is_stale || execution_find(node, ahead->id) ||
        leftover_cgroups_has(node->leftover_cgroups, name.text) ||
        leftover_cgroups_create_successor(node->leftover_cgroups, ahead->id, ahead->queue,
                                          &ahead->limits, &ahead->cgroup) < 0)
        return false;
    ahead->expires = now_monotonic() + KEEP_USEC;
    if (!timer_is_armed(ahead->expiry_timer))
        timer_set(ahead->expiry_timer, ahead->expires);
    return true;
}

static bool are_same_devices(const struct cgroup_devices *a, const struct cgroup_devices *b) {
    if (a->n_ranges != b->n_ranges)
        return false;
    for (size_t i = 0; i < a->n_ranges; i++) {
        const struct cgroup_device_range *ours = &a->ranges[i];
        const struct cgroup_device_range *theirs = &b->ranges[i];
        if (ours->is_block != theirs->is_block || ours->major_number != theirs->major_number ||
            ours->first_minor != theirs->first_minor || ours->last_minor != theirs->last_minor)
            return false;
    }
    return true;
}

static bool was_guessed(const struct ahead *ahead, struct attempt_id id, const char *queue,
                        const struct cgroup_limits *limits) {
    return ahead->queue && attempt_id_equal(id, ahead->id) && text_equal(queue, ahead->queue) &&
           limits->cpus_milli == ahead->limits.cpus_milli &&
           limits->memory_bytes == ahead->limits.memory_bytes &&
           limits->max_processes == ahead->limits.max_processes &&
           are_same_devices(&limits->denied, &ahead->limits.denied);
}

static void guess_next(struct ahead *ahead, struct attempt_id id, const char *queue,
                       const struct cgroup_limits *limits) {
    ahead->id = (struct attempt_id){.job = id.job + (id.job == ahead->last_id.job ? 0 : 1),
                                    .task = id.task + (id.task - ahead->last_id.task),
                                    .attempt = 1};
    ahead->last_id = id;
    ahead->limits = *limits;
    const size_t ranges_bytes = limits->denied.n_ranges * sizeof *limits->denied.ranges;
    ahead->limits.denied.ranges = malloc(MAX(ranges_bytes, 1));
    if (!ahead->limits.denied.ranges)
        return;
    memcpy(ahead->limits.denied.ranges, limits->denied.ranges, ranges_bytes);
    ahead->queue = strdup(queue);
}

struct cgroup_task *ahead_take(struct ahead *ahead, struct attempt_id id, const char *queue,
                               const struct cgroup_limits *limits) {
    const bool was_right = was_guessed(ahead, id, queue, limits);
    struct cgroup_task *cgroup = was_right ? MOVE(ahead->cgroup) : NULL;
    ahead_drop(ahead);
    guess_next(ahead, id, queue, limits);
    ahead->is_worth_making = was_right && ahead->last_was_brief && ahead->queue;
    return cgroup;
}

void ahead_note_end(struct ahead *ahead, const struct execution *execution) {
    ahead->last_was_brief = execution_is_brief(execution);
}

int ahead_new(struct node *node, struct ahead **ret_ahead) {
    AUTO_FREE struct ahead *ahead = calloc(1, sizeof *ahead);
    if (!ahead)
        return -ENOMEM;
    ahead->node = node;
    const int r = node_add_timer(node, on_expiry, ahead, &ahead->expiry_timer);
    if (r < 0)
        return r;
    *ret_ahead = MOVE(ahead);
    return 0;
}

void ahead_free(struct ahead *ahead) {
    if (!ahead)
        return;
    ahead_drop(ahead);
    sd_event_source_disable_unref(ahead->expiry_timer);
    free(ahead);
}
