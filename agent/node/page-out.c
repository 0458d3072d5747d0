/* Moves frozen tasks' memory to swap, one task at a time, and reports each once its memory is
 * measured to be free. It gives up on none: the controller kills one that takes too long. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"
#include "base/file.h"
#include "systemd/journal.h"

#include <stdatomic.h>

/* The kernel cannot be interrupted within a piece. */
#define PIECE "16M"
/* Pages that were on their way to the disk are freed by the next pass. */
#define PASS_PAUSE_USEC (100 * USEC_PER_MSEC)
#define LEAST_ALLOWANCE_BYTES (64 * MIB)

struct page_out {
    struct work work;
    struct node *node;
    struct execution *execution; /* NULL once the pass is called off */
    atomic_bool is_called_off;
    int reclaim_fd;
    /* The cgroup of an attempt that has ended meanwhile. Removing it would wait for the thread. */
    struct cgroup_task *ended_cgroup;
    char *queue;
    struct attempt_name name;
};

static void page_out_free(struct page_out *pass) {
    if (!pass)
        return;
    close_fd(&pass->reclaim_fd);
    cgroup_task_free(pass->ended_cgroup);
    free(pass->queue);
    free(pass);
}

DEFINE_AUTO(struct page_out *, page_out_free);

int64_t page_out_residue_bytes(const struct node *node) {
    int64_t bytes = 0;
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        if (execution->cgroup && ledger_is_paged_out(execution->ledger))
            bytes += MAX(cgroup_task_usage(execution->cgroup, CGROUP_COUNT_MEMORY).memory_bytes, 0);
    return bytes;
}

/* Page tables and locked pages stay in memory, and are booked to nobody. So those of all tasks
 * together must fit into half of the node's reserve. */
static bool has_freed_enough(const struct execution *execution) {
    const struct node *node = execution->node;
    const int64_t left_bytes =
        cgroup_task_usage(execution->cgroup, CGROUP_COUNT_MEMORY).memory_bytes;
    return left_bytes >= 0 &&
           left_bytes + page_out_residue_bytes(node) <=
               MAX(node->config->node.reserved_memory_bytes / 2, LEAST_ALLOWANCE_BYTES);
}

static void run_pass(struct work *work) {
    struct page_out *pass = CONTAINER_OF(work, struct page_out, work);
    while (!pass->is_called_off && file_write_all(pass->reclaim_fd, PIECE, strlen(PIECE)) == 0)
        CRASH_POINT("node-page-out-under-way");
}

static void note_done(struct execution *execution) {
    CRASH_POINT("node-page-out-measured");
    execution->ledger->paged_out_in = execution->ledger->suspension.count;
    CRASH_POINT("node-page-out-recorded");
    shares_write_now(execution->node->shares);
    execution_send_report(execution);
}

static void on_pass_done(struct work *work, bool abandoned) {
    AUTO(page_out_free) struct page_out *pass = CONTAINER_OF(work, struct page_out, work);
    struct execution *execution = pass->execution;
    if (execution)
        execution->page_out = NULL;
    if (abandoned)
        return;
    if (pass->ended_cgroup)
        leftover_cgroups_dispose(pass->node->leftover_cgroups, pass->queue, pass->name.text,
                                 MOVE(pass->ended_cgroup));
    if (!execution)
        return;
    execution->next_page_out = now_monotonic() + PASS_PAUSE_USEC;
    execution_wake(execution);
    if (page_out_is_wanted(execution) && has_freed_enough(execution))
        note_done(execution);
}

static int begin_pass(struct execution *execution) {
    struct node *node = execution->node;
    AUTO(page_out_free) struct page_out *pass = malloc(sizeof(*pass));
    if (!pass)
        return -ENOMEM;
    *pass = (struct page_out){.work = {.run = run_pass, .done = on_pass_done},
                              .node = node,
                              .execution = execution,
                              .reclaim_fd = cgroup_task_open_swap(execution->cgroup),
                              .queue = strdup(ledger_queue(execution->ledger)),
                              .name = attempt_name(execution->ledger->id)};
    CRASH_POINT("node-page-out-opened");
    int r = !pass->queue ? -ENOMEM : MIN(pass->reclaim_fd, 0);
    if (r >= 0 && !node->page_out_worker)
        r = worker_new(node->event, 1, &node->page_out_worker);
    if (r >= 0)
        r = worker_submit(node->page_out_worker, &pass->work);
    if (r >= 0)
        execution->page_out = MOVE(pass);
    return r;
}

bool page_out_is_wanted(const struct execution *execution) {
    const struct ledger *ledger = execution->ledger;
    return ledger->frozen && ledger->suspension.depth == SUSPENSION_IN_SWAP &&
           !ledger_is_paged_out(ledger);
}

int page_out_follow(struct execution *execution, usec_t now) {
    if (execution->page_out || now < execution->next_page_out)
        return 0;
    execution->next_page_out = now + PASS_PAUSE_USEC;
    return begin_pass(execution);
}

void page_out_call_off(struct execution *execution) {
    if (execution->page_out)
        execution->page_out->is_called_off = true;
}

bool page_out_take_cgroup(struct execution *execution) {
    struct page_out *pass = MOVE(execution->page_out);
    if (!pass)
        return false;
    pass->is_called_off = true;
    pass->execution = NULL;
    pass->ended_cgroup = execution_detach_cgroup(execution);
    return true;
}

void page_out_leave_tree(struct node *node) {
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        page_out_call_off(execution);
    worker_free(MOVE(node->page_out_worker));
}
