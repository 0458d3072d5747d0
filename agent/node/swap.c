/* How much swap there is for tasks that are paged out, and what to say if there is none. */
#include "agent/node/internal.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>
#include <stdio.h>

/* Nothing announces that other processes have taken swap. */
#define REVIEW_EVERY_USEC (10 * USEC_PER_SEC)

enum {
    STEPS = 32, /* the figure moves in steps, so that a cluster does not hear of every page */
    SWAPS_TEXT_BYTES = 8192,
};

struct swap_space {
    int64_t total_bytes;
    int64_t free_bytes;
    bool has_zram; /* which is not counted, since its pages stay in memory */
};

static struct swap_space read_space(const struct node *node) {
    struct swap_space space = {0};
    char text[SWAPS_TEXT_BYTES];
    if (node->swap.list_fd < 0 || file_reread(node->swap.list_fd, text, sizeof(text)) < 0)
        return space;
    for (char *line = strchr(text, '\n'); line && line[1]; line = strchr(line + 1, '\n')) {
        char *figures = line + 1;
        for (int field = 0; field < 2; field++) { /* the file and the type */
            figures += strcspn(figures, " \t\n");
            figures += strspn(figures, " \t");
        }
        const int64_t size_kib = strtoll(figures, &figures, 10);
        const int64_t used_kib = strtoll(figures, NULL, 10);
        if (text_after(line + 1, "/dev/zram")) {
            space.has_zram = true;
            continue;
        }
        space.total_bytes += size_kib * KIB;
        space.free_bytes += (size_kib - used_kib) * KIB;
    }
    return space;
}

static bool is_swappiness_zero(const struct node *node) {
    char text[16];
    return file_read_into(node->proc_fd, "sys/vm/swappiness", text, sizeof(text)) > 0 &&
           text_equal(text, "0\n");
}

/* NULL if nothing is in the way. */
static const char *find_obstacle(const struct node *node, struct swap_space space) {
    if (node->config->node.swap_bytes == 0)
        return "Take `swap = 0` out of [node].";
    if (!cgroup_tree_can_page_out(node->tree))
        return "That takes the memory controller of cgroup v2, Linux 5.19 or later, and swap.";
    if (space.total_bytes == 0 && space.has_zram)
        return "Add a swap file as large as the memory that is lent. zram frees too little.";
    if (space.total_bytes == 0)
        return "Add a swap file as large as the memory that is lent. Running tasks never swap.";
    return is_swappiness_zero(node) ? "Set vm.swappiness to 1 or more." : NULL;
}

/* What is free, and what the tasks that the controller has booked into swap have taken. */
static int64_t count_usable(const struct node *node, struct swap_space space) {
    int64_t bytes = space.free_bytes;
    HASH_FOREACH (struct execution, execution, &node->executions, by_id)
        if (execution->cgroup && execution->ledger->suspension.depth == SUSPENSION_IN_SWAP)
            bytes += cgroup_task_swapped_memory(execution->cgroup);
    const int64_t step_bytes = MAX(space.total_bytes / STEPS, 1);
    return MIN(bytes - bytes % step_bytes, node->config->node.swap_bytes);
}

/* Returns whether the status has changed. */
static bool measure(struct node *node) {
    const struct swap_space space = read_space(node);
    const int64_t before_bytes = node->status.swap_bytes;
    node->status.swap_bytes = find_obstacle(node, space) ? 0 : count_usable(node, space);
    node->swap.has_any = space.total_bytes > 0 && cgroup_tree_can_page_out(node->tree);
    if (node->executions.count > 0)
        swap_review_later(node);
    return node->status.swap_bytes != before_bytes;
}

void swap_review(struct node *node) {
    const bool had_any = node->swap.has_any;
    const bool has_changed = measure(node);
    if (node->swap.has_any != had_any)
        shares_refresh(node->shares);
    if (has_changed)
        node->events.status_changed(node->userdata);
}

void swap_review_soon(const struct node *node) {
    timer_arm(node->swap.timer, 0);
}

void swap_review_later(const struct node *node) {
    if (node->swap.has_any && !timer_is_armed(node->swap.timer))
        timer_arm(node->swap.timer, now_monotonic() + REVIEW_EVERY_USEC);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    swap_review(userdata);
    return 0;
}

static int on_list_changed(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *userdata) {
    swap_review(userdata);
    return 0;
}

int swap_watch(struct node *node) {
    struct swap *swap = &node->swap;
    int r = timer_new(node->event, on_timer, node, &swap->timer);
    swap->list_fd = openat(node->proc_fd, "swaps", O_RDONLY | O_CLOEXEC);
    if (r >= 0 && swap->list_fd >= 0 && cgroup_tree_can_page_out(node->tree))
        r = sd_event_add_io(node->event, &swap->list_source, swap->list_fd, EPOLLPRI,
                            on_list_changed, node);
    if (r >= 0)
        (void)measure(node);
    return MIN(r, 0);
}

void swap_clear(struct swap *swap) {
    sd_event_source_disable_unref(swap->timer);
    sd_event_source_disable_unref(swap->list_source);
    close_fd(&swap->list_fd);
}

const char *swap_advice(struct node *node) {
    const char *remedy = find_obstacle(node, read_space(node));
    if (!remedy)
        return NULL;
    int64_t memory_bytes = 0;
    usec_t cpu_time = 0;
    const usec_t now = now_monotonic();
    HASH_FOREACH (struct execution, execution, &node->executions, by_id) {
        const struct ledger *ledger = execution->ledger;
        if (ledger->phase != PHASE_LIVE || !ledger->borrowed)
            continue;
        memory_bytes += ledger->memory_bytes;
        cpu_time += mul_div(now - ledger->started - suspension_time(&ledger->suspension, now),
                            ledger->cpus_milli, MILLI);
    }
    char stake[256] = "";
    if (memory_bytes > 0)
        (void)snprintf(stake, sizeof(stake), " Now %s of swap would protect %s of CPU time.",
                       format_size(memory_bytes).text, format_duration(cpu_time).text);
    (void)snprintf(node->swap.advice, sizeof(node->swap.advice),
                   "A borrowed task is killed when its memory is needed back, where it could be "
                   "paged out and keep its work.%s %s",
                   stake, remedy);
    return node->swap.advice;
}
