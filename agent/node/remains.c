/* Cgroups that have no attempt and cannot go yet. One that is on no record may still have
 * processes, which are killed. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/text.h"
#include "systemd/journal.h"

enum {
    CHECKS_AT_ONCE = 64
};

struct remnant {
    struct list link;
    struct cgroup_task *cgroup;
    char *queue;
    char *name;
};

struct remains {
    struct node *node;
    struct list remnants;
    sd_event_source *timer;
};

static void remnant_free(struct remnant *remnant) {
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

static bool try_to_remove(struct cgroup_task *cgroup) {
    struct cgroup_wait wait;
    return cgroup_task_remove(cgroup) >= 0 ||
           (cgroup_task_kill(cgroup, &wait) > 0 && cgroup_task_remove(cgroup) >= 0);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *userdata) {
    struct remains *remains = userdata;
    struct list checked;
    list_init(&checked);
    struct remnant *remnant;
    for (int count = 0;
         count < CHECKS_AT_ONCE && (remnant = LIST_FIRST(&remains->remnants, struct remnant, link));
         count++) {
        list_remove(&remnant->link);
        if (try_to_remove(remnant->cgroup))
            remnant_free(remnant);
        else
            list_append(&checked, &remnant->link);
    }
    list_splice(&remains->remnants, &checked);
    if (!list_is_empty(&remains->remnants))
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
    remains_drop(remains, NULL);
    sd_event_source_disable_unref(remains->timer);
    free(remains);
}

/* What there is no memory to keep, the next agent's sweep finds. */
void remains_dispose(struct remains *remains, const char *queue, const char *name,
                     struct cgroup_task *cgroup) {
    struct remnant *remnant = try_to_remove(cgroup) ? NULL : malloc(sizeof *remnant);
    if (!remnant) {
        cgroup_task_free(cgroup);
        return;
    }
    *remnant = (struct remnant){.cgroup = cgroup, .queue = strdup(queue), .name = strdup(name)};
    if (list_is_empty(&remains->remnants))
        check_later(remains);
    list_append(&remains->remnants, &remnant->link);
    if (!remnant->queue || !remnant->name)
        remnant_free(remnant);
}

static bool is_in_use(const struct node *node, const char *queue, const char *name) {
    char *next = NULL;
    struct attempt_id id = {.job = strtoll(name, &next, 10)};
    if (*next == '.')
        id.task = (uint32_t)strtoul(next + 1, &next, 10);
    if (*next == '.')
        id.attempt = (uint32_t)strtoul(next + 1, &next, 10);
    const struct attempt *attempt = attempt_find(node, id);
    return attempt && attempt->ledger->phase == PHASE_LIVE &&
           text_equal(ledger_queue(attempt->ledger), queue) &&
           (attempt->cgroup || record_claimant(attempt->record) > 0);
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
        if (!name || text_equal(remnant->name, name))
            remnant_free(remnant);
}
