#include "agent/outside/oom-order.h"

#include "agent/monitor/pressure.h"
#include "agent/outside/oom-marks.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "base/clock.h"
#include "base/text.h"
#include "cgroup/group.h"
#include "cgroup/ownership.h"
#include "sched/memory-share.h"
#include "systemd/journal.h"

#include <fcntl.h>

/* Memory is short below an eighth of the machine, and is taken to fill by that much in a second. */
#define SHORT_LEAST_BYTES (512 * MIB)
#define FILL_LEAST_BYTES_PER_SEC (2 * GIB)
/* These keep the cost down when there are many holders or processes. */
#define PAUSE_LEAST_USEC (100 * USEC_PER_MSEC)
#define PAUSE_PER_HOLDER_USEC (2 * USEC_PER_MSEC)
#define SWEEP_PAUSE_PER_PROCESS_USEC (50 * USEC_PER_MSEC)

/* The holders that have a cgroup, each before those below it, and their queues. It owns its
 * strings. */
struct roster {
    struct outside_holder *holders;
    char **cgroups;
    size_t n_holders;
    struct memory_share *shares;
    size_t n_shares;
    int64_t machine_bytes;
};

/* A thread owns all this while a pass runs. */
struct pass {
    struct work work;
    struct hierarchy unified;
    int proc_fd;
    struct roster roster;
    int64_t available_bytes;
    bool is_short;
    bool sweeps; /* it looks at every user's processes */
    usec_t next_sweep;
    struct group_path marked; /* the cgroup of the holder that has marks, or empty */
};

struct oom_order {
    booked_memory_t *booked;
    void *userdata;
    sd_event_source *timer;
    struct worker *worker;
    struct roster latest; /* empty once a pass has taken it */
    bool is_passing;
    struct pass pass;
};

static void roster_cleanup(struct roster *roster) {
    for (size_t i = 0; i < roster->n_holders; i++)
        free(roster->cgroups[i]);
    for (size_t i = 0; i < roster->n_shares; i++)
        free((char *)roster->shares[i].queue);
    free(roster->holders);
    free(roster->cgroups);
    free(roster->shares);
    *roster = (struct roster){0};
}

static void roster_move(struct roster *from, struct roster *to) {
    roster_cleanup(to);
    *to = *from;
    *from = (struct roster){0};
}

/* Gives the holder the roster's copy of its queue's path, unless the policy has no such queue. */
static int roster_add_share(struct roster *roster, const char *queue, const struct policy *policy,
                            const struct queue_bounds *bounds, struct outside_holder *holder) {
    for (size_t i = 0; !holder->queue && i < roster->n_shares; i++)
        if (text_equal(roster->shares[i].queue, queue))
            holder->queue = roster->shares[i].queue;
    for (size_t i = 0; !holder->queue && i < policy->n_queues; i++) {
        if (!text_equal(policy->queues[i].path, queue))
            continue;
        if (!(holder->queue = strdup(queue)))
            return -ENOMEM;
        roster->shares[roster->n_shares++] =
            (struct memory_share){.queue = holder->queue,
                                  .guaranteed_bytes = bounds[i].guarantee.amount[RESOURCE_MEMORY]};
    }
    return 0;
}

static int compare_lengths(const void *a, const void *b) {
    const size_t of_a = strlen(((const struct holder_reading *)a)->cgroup);
    const size_t of_b = strlen(((const struct holder_reading *)b)->cgroup);
    return (of_a > of_b) - (of_a < of_b);
}

static int roster_fill(struct roster *roster, const struct outside_reading *reading,
                       const struct config *config) {
    AUTO_FREE struct queue_bounds *bounds = calloc(config->policy.n_queues, sizeof *bounds);
    AUTO_FREE struct holder_reading *sorted = calloc(reading->n_holders + 1, sizeof *sorted);
    roster->holders = calloc(reading->n_holders + 1, sizeof *roster->holders);
    roster->cgroups = calloc(reading->n_holders + 1, sizeof *roster->cgroups);
    roster->shares = calloc(reading->n_holders + 1, sizeof *roster->shares);
    roster->machine_bytes = reading->machine_memory_bytes;
    if (!bounds || !sorted || !roster->holders || !roster->cgroups || !roster->shares)
        return -ENOMEM;
    policy_divide(&config->policy, &config->node.capacity, bounds);
    size_t n_sorted = 0;
    for (size_t i = 0; i < reading->n_holders; i++)
        if (reading->holders[i].cgroup)
            sorted[n_sorted++] = reading->holders[i];
    qsort(sorted, n_sorted, sizeof *sorted, compare_lengths);
    for (const struct holder_reading *read = sorted; read < sorted + n_sorted; read++) {
        struct outside_holder *holder = &roster->holders[roster->n_holders];
        if (!(roster->cgroups[roster->n_holders++] = strdup(read->cgroup)) ||
            (read->holder.queue &&
             roster_add_share(roster, read->holder.queue, &config->policy, bounds, holder) < 0))
            return -ENOMEM;
    }
    return 0;
}

/* Leaves out the holders below it. What cannot be listed keeps its score. */
static void list_processes(const struct pass *pass, const char *cgroup, struct pid_list *list) {
    AUTO(strings_free) char **groups = NULL;
    (void)strings_append(&groups, cgroup);
    for (size_t i = 0; groups && groups[i]; i++) {
        AUTO(strings_free) char **names = NULL;
        (void)group_list(&pass->unified, groups[i], list);
        (void)group_children(&pass->unified, groups[i], &names);
        for (char **name = names; name && *name; name++) {
            const struct group_path child = group_path_format("%s/%s", groups[i], *name);
            if (*child.text && !strings_contain(pass->roster.cgroups, child.text))
                (void)strings_append(&groups, child.text);
        }
    }
}

/* The last reading is too old, since memory can run out in a second. */
static void measure_holders(struct pass *pass) {
    const struct roster *roster = &pass->roster;
    for (size_t i = 0; i < roster->n_holders; i++) {
        char text[4096] = "";
        (void)group_read(&pass->unified, roster->cgroups[i], "memory.stat", text, sizeof text);
        roster->holders[i].memory_bytes =
            MAX(keyed_number(text, "anon"), 0) + MAX(keyed_number(text, "shmem"), 0);
    }
}

/* From the last, so that a holder's figure is final before those above it use it. */
static void subtract_inner_holders(const struct roster *roster) {
    for (size_t outer = roster->n_holders; outer-- > 0;)
        for (size_t inner = outer + 1; inner < roster->n_holders; inner++)
            if (cgroup_path_is_within(roster->cgroups[inner], roster->cgroups[outer]))
                roster->holders[outer].memory_bytes -= roster->holders[inner].memory_bytes;
}

/* Returns the cgroup of the holder that it marked, or "". */
static const char *mark_furthest(struct pass *pass) {
    const struct roster *roster = &pass->roster;
    measure_holders(pass);
    subtract_inner_holders(roster);
    for (;;) {
        const struct memory_excess excess = memory_furthest_over(
            roster->shares, roster->n_shares, roster->holders, roster->n_holders);
        if (excess.bytes == 0)
            return "";
        struct outside_holder *holder = &roster->holders[excess.holder];
        const struct mark_terms terms = {.machine_bytes = roster->machine_bytes,
                                         .available_bytes = pass->available_bytes,
                                         .least_bytes =
                                             MIN(excess.bytes, holder->memory_bytes / 2)};
        AUTO(pid_list) struct pid_list list = {0};
        list_processes(pass, roster->cgroups[excess.holder], &list);
        if (oom_marks_set(pass->proc_fd, list.pids, list.count, &terms))
            return roster->cgroups[excess.holder];
        /* Killing would not free what it has, such as files in tmpfs. */
        holder->memory_bytes = 0;
    }
}

/* Only users' slices: that is where a task's processes can get to, and a container engine gives
 * scores like ours for reasons of its own. */
static void sweep(struct pass *pass) {
    size_t n_processes = 0;
    for (char **cgroup = pass->roster.cgroups; cgroup && *cgroup; cgroup++) {
        if (!cgroup_path_is_within(*cgroup, "/user.slice"))
            continue;
        AUTO(pid_list) struct pid_list list = {0};
        list_processes(pass, *cgroup, &list);
        oom_marks_clear_guarantee(list.pids, list.count);
        if (!text_equal(*cgroup, pass->marked.text))
            oom_marks_clear(list.pids, list.count);
        n_processes += list.count;
    }
    pass->next_sweep = now_monotonic() + (usec_t)n_processes * SWEEP_PAUSE_PER_PROCESS_USEC;
}

static void run_pass(struct work *work) {
    struct pass *pass = CONTAINER_OF(work, struct pass, work);
    const char *marked = pass->is_short ? mark_furthest(pass) : "";
    if (*pass->marked.text && !text_equal(pass->marked.text, marked)) {
        AUTO(pid_list) struct pid_list list = {0};
        list_processes(pass, pass->marked.text, &list);
        oom_marks_clear(list.pids, list.count);
    }
    pass->marked = group_path_format("%s", marked);
    if (pass->sweeps)
        sweep(pass);
}

static int64_t short_below(int64_t machine_bytes) {
    return MAX(machine_bytes / 8, SHORT_LEAST_BYTES);
}

static void look_again(const struct oom_order *order, int64_t available_bytes) {
    const struct roster *roster = &order->pass.roster;
    const int64_t margin_bytes = MAX(available_bytes - short_below(roster->machine_bytes), 0);
    const usec_t pause = MAX(PAUSE_LEAST_USEC, (usec_t)roster->n_holders * PAUSE_PER_HOLDER_USEC);
    const usec_t until_short = mul_div(margin_bytes, USEC_PER_SEC,
                                       MAX(roster->machine_bytes / 8, FILL_LEAST_BYTES_PER_SEC));
    if (order->latest.holders)
        timer_arm(order->timer, 0);
    else if (roster->n_shares > 0)
        timer_arm(order->timer, now_monotonic() + MAX(pause, until_short));
}

static void on_pass_done(struct work *work, bool abandoned) {
    struct oom_order *order = CONTAINER_OF(work, struct oom_order, pass.work);
    order->is_passing = false;
    if (!abandoned)
        look_again(order, order->pass.available_bytes);
}

/* At the very end, what one kill frees can be gone again before we look. */
static bool may_have_changed(const struct pass *pass, int64_t available_bytes) {
    return llabs(available_bytes - pass->available_bytes) > available_bytes / 8 ||
           available_bytes < short_below(pass->roster.machine_bytes) / 4;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct oom_order *order = userdata;
    struct pass *pass = &order->pass;
    if (order->is_passing)
        return 0;
    const bool is_news = order->latest.holders != NULL;
    if (is_news)
        roster_move(&order->latest, &pass->roster);
    const int64_t available_bytes = pressure_available_bytes();
    const bool was_short = pass->is_short;
    pass->is_short = available_bytes < short_below(pass->roster.machine_bytes);
    pass->sweeps = (pass->is_short && !was_short) || now_monotonic() >= pass->next_sweep;
    if (pass->is_short ? is_news || pass->sweeps || may_have_changed(pass, available_bytes)
                       : *pass->marked.text || (is_news && pass->sweeps)) {
        pass->available_bytes = available_bytes;
        for (size_t i = 0; i < pass->roster.n_shares; i++)
            pass->roster.shares[i].booked_bytes =
                order->booked(order->userdata, pass->roster.shares[i].queue);
        order->is_passing = worker_submit(order->worker, &pass->work) >= 0;
    }
    if (!order->is_passing)
        look_again(order, available_bytes);
    return 0;
}

void oom_order_update(struct oom_order *order, const struct outside_reading *reading,
                      const struct config *config) {
    AUTO(roster) struct roster roster = {0};
    const int r = roster_fill(&roster, reading, config);
    if (r < 0) {
        (void)log_errno(r, "Cannot note who holds memory outside capsched");
        return;
    }
    roster_move(&roster, &order->latest);
    timer_arm(order->timer, 0);
}

int oom_order_new(sd_event *event, booked_memory_t *booked, void *userdata,
                  struct oom_order **ret_order) {
    struct oom_order *order = calloc(1, sizeof *order);
    if (!order)
        return -ENOMEM;
    order->booked = booked;
    order->userdata = userdata;
    struct pass *pass = &order->pass;
    pass->work = (struct work){.run = run_pass, .done = on_pass_done};
    pass->unified.top[0] = '.';
    pass->unified.base_fd = open("/sys/fs/cgroup", O_PATH | O_DIRECTORY | O_CLOEXEC);
    pass->proc_fd = open("/proc", O_PATH | O_DIRECTORY | O_CLOEXEC);
    int r = pass->unified.base_fd < 0 || pass->proc_fd < 0 ? -errno : 0;
    if (r >= 0)
        r = timer_new(event, on_timer, order, &order->timer);
    if (r >= 0)
        r = worker_new(event, 1, &order->worker);
    if (r < 0) {
        oom_order_free(order);
        return r;
    }
    *ret_order = order;
    return 0;
}

void oom_order_free(struct oom_order *order) {
    if (!order)
        return;
    struct pass *pass = &order->pass;
    worker_free(order->worker);
    pass->is_short = false;
    pass->sweeps = true;
    run_pass(&pass->work);
    sd_event_source_disable_unref(order->timer);
    roster_cleanup(&order->latest);
    roster_cleanup(&pass->roster);
    close_fd(&pass->unified.base_fd);
    close_fd(&pass->proc_fd);
    free(order);
}
