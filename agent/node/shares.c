/* A reload can shrink a queue's ceiling, or the node, below what runs there. Writing that to the
 * kernel would throttle or kill tasks that were admitted in good faith, so each setting stops at
 * what is booked and follows the bookings down. */
#include "agent/node/internal.h"
#include "agent/runtime/timer.h"
#include "base/clock.h"
#include "systemd/journal.h"

/* The kernel takes seconds over thousands of queues, so the loop gets a turn after every few. */
#define SLICE_PAUSE_USEC (USEC_PER_MSEC / 2)

enum {
    SLICE_QUEUES = 16
};

struct share {
    struct cgroup_queue wanted; /* it owns its path */
    int64_t booked_cpus_milli;
    int64_t unborrowed_cpus_milli;
    struct hash_link by_path;
};

struct shares {
    struct node *node;
    struct share *queues;
    size_t n_queues;
    bool is_known;
    bool is_above_wanted; /* a setting is above what was asked for */
    bool is_weighed;      /* the weights allow for outside use */
    sd_event_source *refresh_source;
    sd_event_source *slice_timer;

    int64_t memory_limit_bytes; /* as last written, or being written; 0 if unknown */
    struct worker *worker;
    struct work lowering;
    bool is_lowering;
    int lowering_result;
};

static void free_queues(struct share *queues, size_t n_queues) {
    for (size_t i = 0; i < n_queues; i++)
        free((char *)queues[i].wanted.path);
    free(queues);
}

static void book_with_ancestors(const struct hash_table *by_path, const struct ledger *ledger) {
    const char *path = ledger_queue(ledger);
    for (size_t length = strlen(path); length > 0; length--) {
        if (path[length] != '.' && path[length] != '\0')
            continue;
        HASH_FOREACH_MATCH (struct share, share, by_path, by_path, hash_bytes(path, length))
            if (strncmp(share->wanted.path, path, length) == 0 && !share->wanted.path[length]) {
                share->booked_cpus_milli += ledger->cpus_milli;
                share->unborrowed_cpus_milli += ledger->borrowed ? 0 : ledger->cpus_milli;
            }
    }
}

/* Returns the memory that is booked. */
static int64_t count_bookings(const struct shares *shares) {
    struct hash_table by_path = {0};
    for (size_t i = 0; i < shares->n_queues; i++) {
        struct share *share = &shares->queues[i];
        share->booked_cpus_milli = 0;
        share->unborrowed_cpus_milli = 0;
        hash_insert(&by_path, &share->by_path,
                    hash_bytes(share->wanted.path, strlen(share->wanted.path)));
    }
    int64_t memory_bytes = leftover_cgroups_memory_bytes(shares->node->leftover_cgroups);
    HASH_FOREACH (struct execution, execution, &shares->node->executions, by_id) {
        const struct ledger *ledger = execution->ledger;
        memory_bytes += ledger_booked_memory(ledger);
        if (ledger->phase == PHASE_LIVE && ledger->suspension.depth == SUSPENSION_NONE)
            book_with_ancestors(&by_path, ledger);
    }
    hash_clear(&by_path);
    return memory_bytes;
}

static int write_slice(const struct shares *shares) {
    const int r = cgroup_tree_write_queues(shares->node->tree, SLICE_QUEUES);
    if (r > 0)
        timer_arm(shares->slice_timer, now_monotonic() + SLICE_PAUSE_USEC);
    return MIN(r, 0);
}

static int on_slice_due(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    const struct shares *shares = userdata;
    const int r = shares->node->tree_is_stale ? 0 : write_slice(shares);
    if (r < 0)
        (void)log_errno(r, "Cannot give the queues their shares");
    return 0;
}

static int write_queues(struct shares *shares) {
    AUTO_FREE struct cgroup_queue *settings = calloc(shares->n_queues + 1, sizeof *settings);
    if (!settings)
        return -ENOMEM;
    const struct outside *outside = shares->node->outside;
    shares->is_weighed = false;
    for (size_t i = 0; i < shares->n_queues; i++) {
        const struct share *share = &shares->queues[i];
        settings[i] = share->wanted;
        settings[i].cpu_weight = outside_queue_weight(outside, share->wanted.path, WEIGHT_CPU);
        settings[i].io_weight = outside_queue_weight(outside, share->wanted.path, WEIGHT_IO);
        shares->is_weighed |= settings[i].cpu_weight > 0;
        if (share->booked_cpus_milli > share->wanted.ceiling_cpus_milli) {
            settings[i].ceiling_cpus_milli = share->booked_cpus_milli;
            shares->is_above_wanted = true;
        }
    }
    const int r = cgroup_tree_set_queues(shares->node->tree, settings, shares->n_queues);
    const int written = write_slice(shares);
    return r < 0 ? r : written;
}

static void check_memory_result(struct shares *shares, int result) {
    if (result >= 0)
        return;
    (void)log_errno(result, "Cannot limit the memory of all tasks to %s",
                    format_size(shares->memory_limit_bytes).text);
    shares->memory_limit_bytes = 0;
    shares->is_above_wanted = true;
}

static void lower_memory_limit(struct work *work) {
    struct shares *shares = CONTAINER_OF(work, struct shares, lowering);
    shares->lowering_result =
        cgroup_tree_set_memory_limit(shares->node->tree, shares->memory_limit_bytes);
}

static void on_memory_limit_lowered(struct work *work, bool abandoned) {
    struct shares *shares = CONTAINER_OF(work, struct shares, lowering);
    shares->is_lowering = false;
    if (abandoned)
        return;
    check_memory_result(shares, shares->lowering_result);
    if (shares->lowering_result >= 0)
        shares_refresh(shares);
}

/* What one task may hold for a moment beyond its booking comes out of the reserve. At the limit on
 * all tasks the kernel would kill the largest, whoever had caused it. */
static int64_t leeway_bytes(const struct node *node) {
    if (node->config->has_elastic_memory && !cgroup_tree_brakes_growth(node->tree))
        return node->config->node.reserved_memory_bytes;
    return node->swap.has_any ? PAGE_OUT_TRANSIT_BYTES : 0;
}

static void write_memory_limit(struct shares *shares, int64_t booked_bytes) {
    const struct node *node = shares->node;
    const int64_t capacity_bytes = node->config->node.capacity.amount[RESOURCE_MEMORY];
    /* What stays of tasks that are paged out must not cost the others what they have booked. */
    const int64_t held_bytes = MAX(capacity_bytes, booked_bytes) + page_out_residue_bytes(node);
    const int64_t limit_bytes = held_bytes + leeway_bytes(node);
    shares->is_above_wanted |= held_bytes > capacity_bytes;
    if (shares->is_lowering || limit_bytes == shares->memory_limit_bytes)
        return;
    const bool is_raise =
        shares->memory_limit_bytes != 0 && limit_bytes > shares->memory_limit_bytes;
    shares->memory_limit_bytes = limit_bytes;
    if (is_raise) {
        check_memory_result(shares, cgroup_tree_set_memory_limit(node->tree, limit_bytes));
        return;
    }
    int r = shares->worker ? 0 : worker_new(node->event, 1, &shares->worker);
    if (r >= 0)
        r = worker_submit(shares->worker, &shares->lowering);
    shares->is_lowering = r >= 0;
    check_memory_result(shares, r);
}

static int write_settings(struct shares *shares) {
    const struct node *node = shares->node;
    if (!node->recovered || node->tree_is_stale)
        return 0;
    shares->is_above_wanted = false;
    const int64_t booked_bytes = count_bookings(shares);
    if (node_kernel_limits_memory(node))
        write_memory_limit(shares, booked_bytes);
    return shares->is_known ? write_queues(shares) : 0;
}

void shares_write_now(struct shares *shares) {
    const int r = write_settings(shares);
    if (r < 0)
        (void)log_errno(r, "Cannot give the queues their shares");
}

static int on_refresh(UNUSED sd_event_source *source, void *userdata) {
    shares_write_now(userdata);
    return 0;
}

int shares_new(struct node *node, struct shares **ret_shares) {
    AUTO_FREE struct shares *shares = malloc(sizeof *shares);
    if (!shares)
        return -ENOMEM;
    *shares = (struct shares){
        .node = node, .lowering = {.run = lower_memory_limit, .done = on_memory_limit_lowered}};
    int r = sd_event_add_defer(node->event, &shares->refresh_source, on_refresh, shares);
    if (r >= 0)
        r = timer_new(node->event, on_slice_due, shares, &shares->slice_timer);
    if (r < 0) {
        shares_free(MOVE(shares));
        return r;
    }
    *ret_shares = MOVE(shares);
    return 0;
}

void shares_free(struct shares *shares) {
    if (!shares)
        return;
    /* The tasks run on, and must not keep weights that suited one moment. */
    if (shares->is_weighed && !shares->node->tree_is_stale && write_queues(shares) >= 0)
        (void)cgroup_tree_write_queues(shares->node->tree, SIZE_MAX);
    shares_leave_tree(shares);
    sd_event_source_disable_unref(shares->refresh_source);
    sd_event_source_disable_unref(shares->slice_timer);
    free_queues(shares->queues, shares->n_queues);
    free(shares);
}

void shares_refresh(struct shares *shares) {
    (void)sd_event_source_set_enabled(shares->refresh_source, SD_EVENT_ONESHOT);
}

void shares_on_release(struct shares *shares) {
    if (shares->is_above_wanted)
        shares_refresh(shares);
}

void shares_leave_tree(struct shares *shares) {
    worker_free(MOVE(shares->worker));
    shares->memory_limit_bytes = 0;
}

int shares_list_queues(void *userdata, struct queue_tasks **ret_queues, size_t *ret_n_queues) {
    const struct node *node = userdata;
    const struct shares *shares = node->shares;
    struct queue_tasks *queues = calloc(shares->n_queues + 1, sizeof *queues);
    if (!queues)
        return -ENOMEM;
    (void)count_bookings(shares);
    for (size_t i = 0; i < shares->n_queues; i++) {
        const struct share *share = &shares->queues[i];
        queues[i] = (struct queue_tasks){
            share->wanted.path, share->booked_cpus_milli, share->unborrowed_cpus_milli, {-1, -1}};
        if (share->booked_cpus_milli == 0 || node->tree_is_stale)
            continue;
        const struct cgroup_usage usage =
            cgroup_queue_usage(node->tree, share->wanted.path, CGROUP_COUNT_CPU | CGROUP_COUNT_IO);
        queues[i].counters[WEIGHT_CPU] = usage.cpu_time;
        queues[i].counters[WEIGHT_IO] = usage.read_bytes + usage.written_bytes;
    }
    *ret_queues = queues;
    *ret_n_queues = shares->n_queues;
    return 0;
}

void shares_on_weights_changed(void *userdata) {
    const struct node *node = userdata;
    shares_refresh(node->shares);
}

static int replace_queues(struct shares *shares, struct share *queues, size_t n_queues) {
    free_queues(shares->queues, shares->n_queues);
    shares->queues = queues;
    shares->n_queues = n_queues;
    shares->is_known = true;
    return write_settings(shares);
}

int node_set_shares(struct node *node, const struct queue_share *shares, size_t n_shares) {
    struct share *queues = calloc(n_shares + 1, sizeof *queues);
    if (!queues)
        return -ENOMEM;
    for (size_t i = 0; i < n_shares; i++) {
        queues[i].wanted = (struct cgroup_queue){
            .path = strdup(shares[i].path),
            .guaranteed_cpus_milli = shares[i].guaranteed_cpus_milli,
            .guaranteed_memory_bytes = shares[i].guaranteed_memory_bytes,
            .ceiling_cpus_milli = shares[i].ceiling_cpus_milli,
        };
        if (!queues[i].wanted.path) {
            free_queues(queues, i);
            return -ENOMEM;
        }
    }
    return replace_queues(node->shares, queues, n_shares);
}
