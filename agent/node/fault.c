/* Why the node cannot start tasks. A fault of the node must not fail the jobs that meet it, so they
 * go back to wait, and the node tests itself until it is mended. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/text.h"

#include <stdio.h>

#define RETEST_USEC USEC_PER_SEC

/* No job has this number. */
static const struct attempt_id probe_id = {0};

void fault_set(struct node *node, const char *phrase, int error) {
    struct fault *fault = &node->fault;
    char text[sizeof fault->text];
    (void)snprintf(text, sizeof text, "%s%s%s", phrase, error < 0 ? ": " : "",
                   error < 0 ? strerror(-error) : "");
    if (text_equal(text, fault->text))
        return;
    memcpy(fault->text, text, sizeof text);
    fault->error = error;
    deferred_arm(node->wake_source);
}

void fault_note_shortage(struct node *node, int error) {
    fault_set(node, "it cannot start processes", error);
    timer_arm(node->fault.retest_timer, now_monotonic() + RETEST_USEC);
}

static int probe(struct node *node, const char *queue) {
    const struct order order = {
        .id = probe_id, .booking = {.queue = queue, .resources.amount = {[RESOURCE_CPUS] = MILLI}}};
    AUTO(cgroup_task_free) struct cgroup_task *cgroup = NULL;
    const int r = start_make_cgroup(node, &order, &cgroup);
    return r < 0 ? r : cgroup_task_remove(cgroup);
}

bool fault_test_tree(struct node *node, const char *queue) {
    const int r = probe(node, queue);
    char *copy = r < 0 && r != -ENAMETOOLONG ? strdup(queue) : NULL;
    if (!copy)
        return false;
    free(node->fault.queue);
    node->fault.queue = copy;
    fault_set(node, "it cannot make cgroups for tasks", r);
    timer_arm(node->fault.retest_timer, now_monotonic() + RETEST_USEC);
    return true;
}

static int on_retest(UNUSED sd_event_source *source, UNUSED uint64_t due, void *userdata) {
    struct node *node = userdata;
    if (node->tree_is_stale)
        return 0;
    /* The only test for a shortage is the next task. */
    AUTO_FREE char *queue = MOVE(node->fault.queue);
    if (!queue || !fault_test_tree(node, queue))
        fault_set(node, "", 0);
    else if (node->fault.error == -ENOENT)
        node_remake_tree(node); /* someone has removed it */
    return 0;
}

int fault_init(struct node *node) {
    return timer_new(node->event, on_retest, node, &node->fault.retest_timer);
}

void fault_clear(struct fault *fault) {
    sd_event_source_disable_unref(fault->retest_timer);
    free(fault->queue);
    *fault = (struct fault){0};
}
