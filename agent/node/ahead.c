/* While an array's tasks are brief, making their cgroups is much of the time for which a CPU waits
 * between two of them. So the next task's is made ahead, when the loop has nothing else to do. It
 * is a guess, and goes as soon as room has come free and that task has not taken it. */
#include "agent/node/internal.h"
#include "agent/timer.h"
#include "base/clock.h"
#include "base/text.h"

/* On v1, systemd may sweep an empty cgroup away, so one that has stood for long is not used. */
#define FRESH_USEC (100 * USEC_PER_MSEC)

struct ahead {
    struct node *node;
    sd_event_source *idle_source;
    job_id_t brief_job; /* whose task has just ended after a brief run, or 0 */
    job_id_t wrong_job; /* whose tasks have not come one after another, or 0 */

    /* The guess. `queue` is NULL while there is none, and `cgroup` until it is made. */
    struct attempt_id id;
    char *queue;
    struct cgroup_limits limits;
    struct cgroup_task *cgroup;
    usec_t fresh_until;
    bool is_passed_over;
};

void ahead_drop(struct ahead *ahead) {
    if (ahead->cgroup)
        (void)cgroup_task_remove(ahead->cgroup);
    cgroup_task_free(MOVE(ahead->cgroup));
    free(MOVE(ahead->queue));
}

/* An empty cgroup of the same name would be replaced, so none may be in use. */
static bool is_free(const struct ahead *ahead) {
    return !execution_find(ahead->node, ahead->id) &&
           !remains_has(ahead->node->remains, attempt_name(ahead->id).text);
}

static int on_idle(UNUSED sd_event_source *source, void *userdata) {
    struct ahead *ahead = userdata;
    if (ahead->is_passed_over)
        ahead_drop(ahead);
    else if (ahead->queue && !ahead->cgroup && !ahead->node->tree_is_stale && is_free(ahead))
        (void)cgroup_task_create(ahead->node->tree, ahead->queue, attempt_name(ahead->id).text,
                                 &ahead->limits, &ahead->cgroup);
    return 0;
}

static bool denies_devices(const struct cgroup_limits *limits) {
    return limits->denied_devices && limits->denied_devices[0];
}

static bool is_guessed(const struct ahead *ahead, struct attempt_id id, const char *queue,
                       const struct cgroup_limits *limits) {
    return ahead->cgroup && now_monotonic() < ahead->fresh_until && id.job == ahead->id.job &&
           id.task == ahead->id.task && id.attempt == ahead->id.attempt &&
           text_equal(queue, ahead->queue) && limits->cpus_milli == ahead->limits.cpus_milli &&
           limits->memory_bytes == ahead->limits.memory_bytes &&
           limits->max_processes == ahead->limits.max_processes && !denies_devices(limits);
}

/* Which devices the next task will get cannot be guessed. */
static void guess_next(struct ahead *ahead, struct attempt_id id, const char *queue,
                       const struct cgroup_limits *limits) {
    if (id.job != ahead->brief_job || id.job == ahead->wrong_job || id.attempt != 1 ||
        denies_devices(limits))
        return;
    ahead->id = (struct attempt_id){.job = id.job, .task = id.task + 1, .attempt = 1};
    ahead->queue = strdup(queue);
    ahead->limits = *limits;
    ahead->limits.denied_devices = NULL;
    ahead->fresh_until = now_monotonic() + FRESH_USEC;
    ahead->is_passed_over = false;
    deferred_arm(ahead->idle_source);
}

struct cgroup_task *ahead_take(struct ahead *ahead, struct attempt_id id, const char *queue,
                               const struct cgroup_limits *limits) {
    if (ahead->queue && (id.job != ahead->id.job || id.task != ahead->id.task))
        ahead->wrong_job = ahead->id.job;
    struct cgroup_task *cgroup = is_guessed(ahead, id, queue, limits) ? MOVE(ahead->cgroup) : NULL;
    ahead_drop(ahead);
    guess_next(ahead, id, queue, limits);
    return cgroup;
}

void ahead_note_end(struct ahead *ahead, const struct execution *execution) {
    ahead->brief_job = execution_is_brief(execution) ? execution->ledger->id.job : 0;
    ahead->is_passed_over = true;
    if (ahead->queue)
        deferred_arm(ahead->idle_source);
}

int ahead_new(struct node *node, struct ahead **ret_ahead) {
    AUTO_FREE struct ahead *ahead = calloc(1, sizeof *ahead);
    if (!ahead)
        return -ENOMEM;
    ahead->node = node;
    const int r = deferred_new(node->event, on_idle, ahead, &ahead->idle_source);
    if (r < 0)
        return r;
    /* Before the removal of old cgroups, for which nothing waits. */
    (void)sd_event_source_set_priority(ahead->idle_source, SD_EVENT_PRIORITY_IDLE - 1);
    *ret_ahead = MOVE(ahead);
    return 0;
}

void ahead_free(struct ahead *ahead) {
    if (!ahead)
        return;
    ahead_drop(ahead);
    sd_event_source_disable_unref(ahead->idle_source);
    free(ahead);
}
