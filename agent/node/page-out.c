/* Moves frozen tasks' memory to swap, one task at a time, and reports each once its memory is
 * measured to be free. It gives up on none: the controller kills one that takes too long. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/crash.h"
#include "base/file.h"
#include "systemd/journal.h"

/* The kernel cannot be interrupted within a pass. */
#define PASS_SIZE "16M"
/* Pages that were on their way to the disk are freed by the next pass. */
#define DISK_PAUSE_USEC (10 * USEC_PER_MSEC)
#define RETRY_PAUSE_USEC (250 * USEC_PER_MSEC)
#define LEAST_ALLOWANCE_BYTES (64 * MIB)

struct page_out {
    struct work work;
    struct node *node;
    struct execution *execution; /* NULL once it has ended */
    int reclaim_fd;
    int64_t settled_bytes; /* in swap before the pass, and no longer in transit */
    bool has_freed_all_asked;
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
    pass->has_freed_all_asked = file_write_all(pass->reclaim_fd, PASS_SIZE, strlen(PASS_SIZE)) == 0;
    CRASH_POINT("node-page-out-under-way");
}

static void note_done(struct execution *execution) {
    CRASH_POINT("node-page-out-measured");
    execution->ledger->paged_out_in = execution->ledger->suspension.count;
    CRASH_POINT("node-page-out-recorded");
    shares_write_now(execution->node->shares);
    outside_note_bookings(execution->node->outside);
    execution_send_report(execution);
}

static void take_result(struct execution *execution, const struct page_out *pass) {
    if (pass->has_freed_all_asked) {
        execution->next_page_out = 0;
    } else if (cgroup_task_swapped_memory(execution->cgroup) > pass->settled_bytes ||
               cgroup_task_memory_in_transit(execution->cgroup) > 0) {
        execution->next_page_out = now_monotonic() + DISK_PAUSE_USEC;
    } else {
        /* The kernel can free no more, so it is the next task's turn either way. */
        page_out_leave_line(execution);
        execution->next_page_out = now_monotonic() + RETRY_PAUSE_USEC;
        if (execution->freeze_done && has_freed_enough(execution))
            note_done(execution);
    }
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
    execution_wake(execution);
    if (page_out_is_wanted(execution))
        take_result(execution, pass);
}

static int begin_pass(struct execution *execution) {
    struct node *node = execution->node;
    const struct cgroup_task *cgroup = execution->cgroup;
    AUTO(page_out_free) struct page_out *pass = malloc(sizeof(*pass));
    if (!pass)
        return -ENOMEM;
    const int64_t settled_bytes =
        cgroup_task_swapped_memory(cgroup) - cgroup_task_memory_in_transit(cgroup);
    *pass = (struct page_out){
        .work = {.run = run_pass, .done = on_pass_done},
        .node = node,
        .execution = execution,
        .reclaim_fd = cgroup_task_open_swap(cgroup, MAX(settled_bytes + PAGE_OUT_TRANSIT_BYTES, 0)),
        .settled_bytes = settled_bytes,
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

static struct execution *first_in_line(const struct node *node) {
    return LIST_FIRST(&node->page_out_line, struct execution, page_out_link);
}

int page_out_follow(struct execution *execution, usec_t now) {
    if (execution->page_out || now < execution->next_page_out)
        return 0;
    if (list_is_empty(&execution->page_out_link))
        list_append(&execution->node->page_out_line, &execution->page_out_link);
    if (first_in_line(execution->node) != execution)
        return 0;
    const int r = begin_pass(execution);
    if (r < 0) {
        page_out_leave_line(execution);
        execution->next_page_out = now + RETRY_PAUSE_USEC;
    }
    return r;
}

void page_out_leave_line(struct execution *execution) {
    const bool was_first = first_in_line(execution->node) == execution;
    list_remove(&execution->page_out_link);
    struct execution *next = was_first ? first_in_line(execution->node) : NULL;
    if (next)
        execution_wake(next);
}

bool page_out_take_cgroup(struct execution *execution) {
    struct page_out *pass = MOVE(execution->page_out);
    if (!pass)
        return false;
    pass->execution = NULL;
    pass->ended_cgroup = execution_detach_cgroup(execution);
    return true;
}

void page_out_leave_tree(struct node *node) {
    worker_free(MOVE(node->page_out_worker));
}
