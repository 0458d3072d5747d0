#include "agent/outside/eviction.h"

#include "agent/outside/processes.h"
#include "agent/runtime/timer.h"
#include "agent/runtime/worker.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/list.h"
#include "base/text.h"
#include "cgroup/ownership.h"
#include "systemd/journal.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

/* Readings move an order by less than this, which is not worth another warning. */
#define SMALL_CHANGE_BYTES (256 * MIB)
#define TERM_GRACE_USEC (2 * USEC_PER_SEC)
/* How often it looks whether those that it has signalled are gone. */
#define EXIT_CHECK_USEC (200 * USEC_PER_MSEC)
/* Before another round. Memory is not given back the moment that a process ends. */
#define SETTLE_USEC (2 * USEC_PER_SEC)

enum {
    TEXT_SIZE = 1024
};

/* Finds a holder's processes on the thread, to tell them something or to measure them. */
struct visit {
    struct work work;
    struct eviction *eviction; /* NULL if it only tells */
    char *cgroup;
    char **inner;
    char text[TEXT_SIZE];
    struct holder_processes processes;
};

struct eviction {
    struct evictions *evictions;
    struct list link;
    struct outside_order order; /* it owns the strings */
    bool is_wanted;
    sd_event_source *timer;

    char *cgroup; /* these two are NULL until it is warned */
    char **inner;
    int64_t warned_to_keep_bytes;
    usec_t warned_of;  /* the `end_at` that it was told */
    usec_t next_round; /* not by a reading from before this */
    bool is_measuring;
    int64_t excess_bytes;
    struct holder_processes ending;
    usec_t kill_at;
    bool has_ended_some;
    bool has_found_none;
};

struct evictions {
    sd_event *event;
    struct evictions_options options;
    struct worker *worker;
    struct list all;
};

static void read_soon(const struct evictions *evictions) {
    evictions->options.read_soon(evictions->options.userdata);
}

static void eviction_free(struct eviction *eviction) {
    list_remove(&eviction->link);
    sd_event_source_disable_unref(eviction->timer);
    free((char *)eviction->order.name);
    free((char *)eviction->order.for_queue);
    free(eviction->cgroup);
    strings_free(eviction->inner);
    holder_processes_clear(&eviction->ending);
    free(eviction);
}

static struct log_fields fields_of(const struct outside_order *order) {
    return (struct log_fields){.job = order->for_job,
                               .queue = order->for_queue,
                               .user = order->kind == HOLDER_USER ? order->name : NULL};
}

/* ---- Visits ---- */

static void visit_free(struct visit *visit) {
    free(visit->cgroup);
    strings_free(visit->inner);
    holder_processes_clear(&visit->processes);
    free(visit);
}

DEFINE_AUTO(struct visit *, visit_free);

static void run_visit(struct work *work) {
    struct visit *visit = CONTAINER_OF(work, struct visit, work);
    const int r = holder_processes_find(visit->cgroup, visit->inner, &visit->processes);
    if (r < 0)
        (void)log_errno(r, "Cannot list the processes in %s", visit->cgroup);
    else if (visit->eviction)
        holder_processes_measure(&visit->processes);
    else
        holder_processes_tell(&visit->processes, visit->text);
}

static void begin_ending(struct eviction *eviction, struct holder_processes *processes);

static void finish_visit(struct work *work, bool abandoned) {
    AUTO(visit_free) struct visit *visit = CONTAINER_OF(work, struct visit, work);
    if (visit->eviction && !abandoned)
        begin_ending(visit->eviction, &visit->processes);
}

/* With no `text`, it measures. */
static int start_visit(struct eviction *eviction, const char *text) {
    AUTO(visit_free) struct visit *visit = calloc(1, sizeof(*visit));
    if (!visit || !(visit->cgroup = strdup(eviction->cgroup)))
        return -ENOMEM;
    visit->work = (struct work){.run = run_visit, .done = finish_visit};
    visit->eviction = text ? NULL : eviction;
    (void)snprintf(visit->text, sizeof(visit->text), "%s", text ?: "");
    int r = 0;
    for (char **inner = eviction->inner; r == 0 && inner && *inner; inner++)
        r = strings_append(&visit->inner, *inner);
    if (r == 0)
        r = worker_submit(eviction->evictions->worker, &visit->work);
    if (r >= 0)
        visit = NULL;
    return r;
}

/* Says the same on the holder's terminals and in the journal. */
PRINTF_LIKE(3)
static int announce(struct eviction *eviction, enum log_event event, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = text_vformat(format, arguments);
    va_end(arguments);
    if (!text)
        return -ENOMEM;
    const struct log_fields fields = fields_of(&eviction->order);
    log_event(event, &fields, "%s", text);
    return start_visit(eviction, text);
}

/* ---- The warning ---- */

struct demand {
    char text[TEXT_SIZE / 2];
};

/* Such as "free 2G of memory (keeping at most 1G) and leave /dev/nvidia0". */
static struct demand describe_demand(const struct eviction *eviction, const struct config *config) {
    const struct outside_order *order = &eviction->order;
    struct demand demand = {""};
    if (order->keep_memory_bytes != UNLIMITED)
        (void)snprintf(demand.text, sizeof(demand.text), "free %s of memory (keeping at most %s)",
                       format_size(eviction->excess_bytes).text,
                       format_size(order->keep_memory_bytes).text);
    const int resource = resource_find(&config->policy.resource_names, GPU_RESOURCE);
    char *const *files = resource >= 0 ? config->node.device_files[resource] : NULL;
    const char *joint = demand.text[0] ? " and leave" : "leave";
    for (size_t i = 0; files && files[i] && i < DEVICES_MAX; i++) {
        const size_t length = strlen(demand.text);
        if (!(order->gpus >> i & 1))
            continue;
        (void)snprintf(demand.text + length, sizeof(demand.text) - length, "%s %s", joint,
                       files[i]);
        joint = ",";
    }
    return demand;
}

static int warn(struct eviction *eviction, const struct config *config) {
    const struct outside_order *order = &eviction->order;
    const usec_t left = MAX(order->end_at - now_monotonic(), 0);
    const time_t moment = (now_realtime() + left) / USEC_PER_SEC;
    struct tm local;
    char clock[32] = "";
    if (localtime_r(&moment, &local))
        (void)strftime(clock, sizeof(clock), "%T %Z", &local);
    return announce(eviction, EVENT_OUTSIDE_WARNED,
                    "%s must %s within %s, by %s, or processes will be ended. That use is beyond "
                    "its queue's guarantee, and job %" PRId64 " needs it for that of queue %s.",
                    order->name, describe_demand(eviction, config).text,
                    format_duration(left - left % USEC_PER_SEC).text, clock, order->for_job,
                    order->for_queue);
}

static void call_off(struct eviction *eviction) {
    if (eviction->warned_of != 0 && !eviction->has_ended_some)
        (void)announce(eviction, EVENT_OUTSIDE_DROPPED,
                       "The warning to %s is called off: job %" PRId64 " no longer needs the room.",
                       eviction->order.name, eviction->order.for_job);
    eviction_free(eviction);
}

/* ---- Ending processes ---- */

static bool is_in_round(const struct eviction *eviction) {
    return eviction->is_measuring || eviction->ending.count > 0;
}

/* Forgets those that are gone. */
static void signal_all(struct holder_processes *processes, int signal) {
    size_t n_left = 0;
    for (size_t i = 0; i < processes->count; i++)
        if (holder_process_signal(&processes->items[i], signal) == 0)
            processes->items[n_left++] = processes->items[i];
    processes->count = n_left;
}

static void follow_round(struct eviction *eviction) {
    const usec_t now = now_monotonic();
    signal_all(&eviction->ending, now >= eviction->kill_at ? SIGKILL : 0);
    if (eviction->ending.count > 0) {
        timer_arm(eviction->timer, now + EXIT_CHECK_USEC);
        return;
    }
    holder_processes_clear(&eviction->ending);
    eviction->next_round = now + SETTLE_USEC;
    timer_arm(eviction->timer, eviction->next_round);
    read_soon(eviction->evictions);
    if (!eviction->is_wanted)
        call_off(eviction);
}

static void announce_end(struct eviction *eviction, const struct holder_process *process) {
    const struct outside_order *order = &eviction->order;
    (void)announce(eviction, EVENT_OUTSIDE_ENDED,
                   "Ending process %d (%s) of %s, which held %s%s beyond its queue's guarantee. "
                   "Job %" PRId64 " needs that for the guarantee of queue %s.",
                   process->pid, process->stat.name, order->name,
                   process->is_on_wanted_gpu ? "a GPU" : format_size(process->memory_bytes).text,
                   process->is_on_wanted_gpu ? "" : " of memory", order->for_job, order->for_queue);
}

static void begin_ending(struct eviction *eviction, struct holder_processes *processes) {
    const struct outside_order *order = &eviction->order;
    eviction->is_measuring = false;
    if (!eviction->is_wanted || now_monotonic() < order->end_at) {
        follow_round(eviction);
        return;
    }
    for (size_t i = 0; i < processes->count; i++)
        processes->items[i].is_on_wanted_gpu =
            order->gpus &
            gpu_watch_of_process(eviction->evictions->options.gpus, processes->items[i].pid);
    holder_processes_choose(processes, eviction->excess_bytes);
    if (processes->count == 0 && eviction->excess_bytes > 0 && !eviction->has_found_none) {
        eviction->has_found_none = true;
        log_message(LOG_WARNING,
                    "Ending processes of %s would not free the %s that job %" PRId64
                    " needs. Look for files in /dev/shm or another tmpfs.",
                    order->name, format_size(eviction->excess_bytes).text, order->for_job);
    }
    signal_all(processes, SIGTERM);
    for (size_t i = 0; i < processes->count; i++)
        announce_end(eviction, &processes->items[i]);
    eviction->has_ended_some |= processes->count > 0;
    eviction->ending = *processes;
    *processes = (struct holder_processes){0};
    eviction->kill_at = now_monotonic() + TERM_GRACE_USEC;
    follow_round(eviction);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t usec, void *userdata) {
    struct eviction *eviction = userdata;
    if (eviction->ending.count > 0)
        follow_round(eviction);
    else
        read_soon(eviction->evictions);
    return 0;
}

/* ---- Readings ---- */

static bool is_for(const struct outside_order *order, enum holder_kind kind, const char *name) {
    return order->kind == kind && text_equal(order->name, name);
}

static int note_cgroups(struct eviction *eviction, const struct holder_reading *holder,
                        const struct outside_reading *reading) {
    char *cgroup = strdup(holder->cgroup);
    if (!cgroup)
        return -ENOMEM;
    free(eviction->cgroup);
    eviction->cgroup = cgroup;
    strings_free(MOVE(eviction->inner));
    int r = 0;
    for (size_t i = 0; r == 0 && i < reading->n_holders; i++) {
        const struct holder_reading *other = &reading->holders[i];
        if (other != holder && other->cgroup && cgroup_path_is_within(other->cgroup, cgroup))
            r = strings_append(&eviction->inner, other->cgroup);
    }
    return r;
}

static int advance(struct eviction *eviction, const struct holder_reading *holder,
                   const struct outside_reading *reading, const struct config *config) {
    const struct outside_order *order = &eviction->order;
    eviction->excess_bytes = MAX(holder->holder.memory_bytes - order->keep_memory_bytes, 0);
    if (eviction->excess_bytes == 0 && !(holder->holder.gpus & order->gpus))
        return 0;
    int r = note_cgroups(eviction, holder, reading);
    /* In a cluster the same moment comes out a little different each time that it is sent. */
    if (r >= 0 && llabs(order->end_at - eviction->warned_of) > USEC_PER_SEC &&
        !eviction->has_ended_some && (r = warn(eviction, config)) >= 0) {
        eviction->warned_of = order->end_at;
        eviction->warned_to_keep_bytes = order->keep_memory_bytes;
    }
    const usec_t due = MAX(order->end_at, eviction->next_round);
    if (r < 0 || reading->taken < due) {
        timer_arm(eviction->timer, r < 0 ? now_monotonic() + SETTLE_USEC : due);
        return r;
    }
    r = start_visit(eviction, NULL);
    eviction->is_measuring = r >= 0;
    return r;
}

void evictions_update(struct evictions *evictions, const struct outside_reading *reading,
                      const struct config *config) {
    LIST_FOREACH (struct eviction, eviction, &evictions->all, link)
        for (size_t i = 0; !is_in_round(eviction) && i < reading->n_holders; i++) {
            const struct holder_reading *holder = &reading->holders[i];
            const int r =
                holder->cgroup && is_for(&eviction->order, holder->holder.kind, holder->holder.name)
                    ? advance(eviction, holder, reading, config)
                    : 0;
            if (r < 0)
                (void)log_errno(r, "Cannot reclaim from %s", eviction->order.name);
        }
}

/* ---- Orders ---- */

static struct eviction *get_eviction(struct evictions *evictions,
                                     const struct outside_order *order) {
    LIST_FOREACH (struct eviction, eviction, &evictions->all, link)
        if (is_for(&eviction->order, order->kind, order->name))
            return eviction;
    struct eviction *eviction = calloc(1, sizeof(*eviction));
    if (!eviction)
        return NULL;
    eviction->evictions = evictions;
    eviction->order = (struct outside_order){.kind = order->kind, .name = strdup(order->name)};
    list_append(&evictions->all, &eviction->link);
    if (eviction->order.name &&
        timer_new(evictions->event, on_timer, eviction, &eviction->timer) >= 0)
        return eviction;
    eviction_free(eviction);
    return NULL;
}

/* What is wanted for another job or a later time, is another GPU, or is much more than was said. */
static bool needs_own_warning(const struct eviction *eviction, const struct outside_order *order) {
    const int64_t told_bytes = eviction->warned_to_keep_bytes;
    return order->for_job != eviction->order.for_job || (order->gpus & ~eviction->order.gpus) ||
           order->end_at - eviction->order.end_at > USEC_PER_SEC ||
           order->keep_memory_bytes < told_bytes - MAX(told_bytes / 8, SMALL_CHANGE_BYTES);
}

static int take_order(struct evictions *evictions, const struct outside_order *order) {
    AUTO_FREE char *queue = strdup(order->for_queue);
    struct eviction *eviction = queue ? get_eviction(evictions, order) : NULL;
    if (!eviction)
        return -ENOMEM;
    if (needs_own_warning(eviction, order)) {
        eviction->warned_of = 0;
        eviction->has_ended_some = false;
    }
    const struct outside_order before = eviction->order;
    free((char *)before.for_queue);
    eviction->order = *order;
    eviction->order.name = before.name;
    eviction->order.for_queue = MOVE(queue);
    eviction->is_wanted = true;
    if (eviction->warned_of == 0 || order->end_at != before.end_at)
        read_soon(evictions);
    return 0;
}

int evictions_set_orders(struct evictions *evictions, const struct outside_order *orders,
                         size_t n_orders) {
    int r = 0;
    LIST_FOREACH (struct eviction, eviction, &evictions->all, link)
        eviction->is_wanted = false;
    for (size_t i = 0; i < n_orders; i++)
        if (take_order(evictions, &orders[i]) < 0)
            r = -ENOMEM;
    LIST_FOREACH (struct eviction, eviction, &evictions->all, link)
        if (!eviction->is_wanted && !is_in_round(eviction))
            call_off(eviction);
    return r;
}

int evictions_new(sd_event *event, const struct evictions_options *options,
                  struct evictions **ret_evictions) {
    AUTO(evictions_free) struct evictions *evictions = malloc(sizeof(*evictions));
    if (!evictions)
        return -ENOMEM;
    *evictions = (struct evictions){.event = event, .options = *options};
    list_init(&evictions->all);
    const int r = worker_new(event, 1, &evictions->worker);
    if (r < 0)
        return r;
    *ret_evictions = MOVE(evictions);
    return 0;
}

void evictions_free(struct evictions *evictions) {
    if (!evictions)
        return;
    worker_free(evictions->worker);
    LIST_FOREACH (struct eviction, eviction, &evictions->all, link)
        eviction_free(eviction);
    free(evictions);
}
