/* Samples the attempts that have a limit which no kernel enforces, once every monitor-interval and
 * not at all when there are none. A round is cut into slices, so that deadlines are kept while it
 * runs. The cheap figures are upper bounds; the exact one is counted on a thread, and only for a
 * task that may be over its limit or has grown. */
#include "agent/node/internal.h"
#include "base/clock.h"

#define SLICE_USEC (2 * USEC_PER_MSEC)

enum {
    COUNTING_THREADS = 2 /* a process that holds its memory map locked stalls one */
};

struct poller {
    struct node *node;
    struct list due; /* of executions, in this round */
    struct list waiting;
    sd_event_source *timer;
    usec_t round_started;
    bool is_ticking;
    struct worker *worker;
};

struct count {
    struct work work;
    struct node *node;
    struct attempt_id id;
    struct process_set current;
    struct process_set previous;
    struct reading reading;
};

static bool is_limit(int64_t bytes) {
    return bytes > 0 && bytes != UNLIMITED;
}

static bool polls_memory(const struct execution *execution) {
    return is_limit(execution->ledger->memory_bytes) && !node_kernel_limits_memory(execution->node);
}

static void raise_peak(int64_t *peak_bytes, int64_t bytes) {
    if (bytes > *peak_bytes)
        *peak_bytes = bytes;
}

static void enforce_memory_limit(struct execution *execution, struct reading reading) {
    struct ledger *ledger = execution->ledger;
    if (!execution_is_live(execution))
        return;
    raise_peak(&ledger->usage.peak_memory_without_cache_bytes, reading.all_bytes);
    const bool is_over = reading_exceeds(reading, ledger->memory_bytes);
    if (ledger->is_elastic)
        growth_note_need(execution, is_over ? reading.all_bytes : reading.settled_bytes);
    if (!is_over || ledger->is_elastic)
        return;
    ledger->memory_verdict = MEMORY_POLLED_LIMIT;
    execution_stop(execution, END_OUT_OF_MEMORY, 0, 0);
}

static void count_free(struct count *count) {
    process_set_clear(&count->current);
    process_set_clear(&count->previous);
    free(count);
}

DEFINE_AUTO(struct count *, count_free);

static void run_count(struct work *work) {
    struct count *count = CONTAINER_OF(work, struct count, work);
    count->reading = sample_owned_memory(count->node->proc_fd, &count->current, &count->previous);
}

static void on_counted(struct work *work, bool abandoned) {
    AUTO(count_free) struct count *count = CONTAINER_OF(work, struct count, work);
    struct execution *execution = abandoned ? NULL : execution_find(count->node, count->id);
    if (!execution)
        return;
    execution->measuring = false;
    enforce_memory_limit(execution, count->reading);
}

/* If allocation fails, the next round tries again. */
static void start_count(struct poller *poller, struct execution *execution,
                        const struct process_set *current) {
    struct count *count = malloc(sizeof *count);
    if (!count)
        return;
    *count = (struct count){.work = {.run = run_count, .done = on_counted},
                            .node = poller->node,
                            .id = execution->ledger->id};
    execution->measuring = process_set_copy(current, &count->current) == 0 &&
                           process_set_copy(&execution->processes, &count->previous) == 0 &&
                           (poller->worker || worker_new(poller->node->event, COUNTING_THREADS,
                                                         &poller->worker) >= 0) &&
                           worker_submit(poller->worker, &count->work) >= 0;
    if (!execution->measuring)
        count_free(count);
}

static void check_memory(struct poller *poller, struct execution *execution,
                         const struct process_set *current, const struct sample *sample) {
    const int64_t resident_bytes = sample->resident.all_bytes;
    const bool has_grown = current->count > 1 &&
                           resident_bytes - resident_bytes / 8 > execution->measured_resident_bytes;
    if (execution->measuring ||
        (!has_grown && !reading_exceeds(sample->resident, execution->ledger->memory_bytes)))
        return;
    execution->measured_resident_bytes = resident_bytes;
    start_count(poller, execution, current);
}

static void check_vmem(struct execution *execution, const struct sample *sample) {
    struct ledger *ledger = execution->ledger;
    if (!is_limit(ledger->vmem_bytes) || !reading_exceeds(sample->vmem, ledger->vmem_bytes))
        return;
    ledger->breach_bytes = sample->vmem.all_bytes;
    execution_stop(execution, END_OVER_VMEM, 0, 0);
}

static void take_sample(struct poller *poller, struct execution *execution,
                        const struct process_set *current) {
    struct attempt_usage *peaks = &execution->ledger->usage;
    const struct sample sample = sample_take(poller->node->proc_fd, current, &execution->processes);
    if (sample.vmem.all_bytes > 0) {
        raise_peak(&peaks->peak_vmem_bytes, sample.vmem.all_bytes);
        raise_peak(&peaks->peak_memory_without_cache_bytes, sample.largest_anonymous_bytes);
    }
    if (polls_memory(execution))
        check_memory(poller, execution, current, &sample);
    check_vmem(execution, &sample);
}

static void poll_execution(struct poller *poller, struct execution *execution) {
    if (execution->killed_since != 0 || !execution_has_executed(execution))
        return;
    pid_t *pids = NULL;
    size_t n_pids = 0;
    if (cgroup_task_list(execution->cgroup, &pids, &n_pids) < 0)
        return;
    struct process_set current = process_set_from(pids, n_pids);
    for (size_t i = 0; i < current.count; i++)
        taskstats_account_add(execution->account, current.pids[i]);
    take_sample(poller, execution, &current);
    process_set_clear(&execution->processes);
    execution->processes = current;
}

static void schedule_round(struct poller *poller) {
    poller->is_ticking = true;
    timer_arm(poller->timer,
              usec_add(poller->round_started, poller->node->config->node.monitor_interval));
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t due, void *userdata) {
    struct poller *poller = userdata;
    const usec_t slice_started = now_monotonic();
    if (list_is_empty(&poller->due)) {
        poller->round_started = slice_started;
        list_splice(&poller->due, &poller->waiting);
    }
    struct execution *execution;
    while ((execution = LIST_FIRST(&poller->due, struct execution, polled_link)) &&
           now_monotonic() < slice_started + SLICE_USEC) {
        list_remove(&execution->polled_link);
        list_append(&poller->waiting, &execution->polled_link);
        poll_execution(poller, execution);
    }
    if (execution)
        timer_arm(poller->timer, now_monotonic());
    else if (!list_is_empty(&poller->waiting))
        schedule_round(poller);
    else
        poller->is_ticking = false;
    return 0;
}

int poller_new(struct node *node, struct poller **ret_poller) {
    AUTO_FREE struct poller *poller = calloc(1, sizeof *poller);
    if (!poller)
        return -ENOMEM;
    poller->node = node;
    list_init(&poller->due);
    list_init(&poller->waiting);
    const int r = timer_new(node->event, on_timer, poller, &poller->timer);
    if (r < 0)
        return r;
    *ret_poller = MOVE(poller);
    return 0;
}

void poller_free(struct poller *poller) {
    if (!poller)
        return;
    worker_free(poller->worker);
    sd_event_source_disable_unref(poller->timer);
    free(poller);
}

void poller_add(struct poller *poller, struct execution *execution) {
    if (!polls_memory(execution) && !is_limit(execution->ledger->vmem_bytes))
        return;
    list_append(&poller->waiting, &execution->polled_link);
    if (!poller->is_ticking) {
        poller->round_started = now_monotonic();
        schedule_round(poller);
    }
}
