/* GetMetrics: Prometheus' text format. Every gauge is computed from the state, so none can drift.
 * The configuration restricts the characters of queue and resource names, so only a holder's name
 * is escaped. */
#include "agent/api/connection.h"
#include "agent/api/methods.h"
#include "agent/api/outside-holders.h"
#include "agent/api/problems.h"
#include "agent/controller/host.h"
#include "agent/controller/notices.h"
#include "base/array.h"
#include "model/limits.h"

#include <stdio.h>

/* For each resource, so that the number of series does not grow with the number of users. */
enum {
    HOLDERS_LISTED = 10
};

struct page {
    FILE *out;
    const struct resource_names *names;
    struct sched_queue_report *queues;
    size_t n_queues;
};

static void print_head(const struct page *page, const char *name, const char *type,
                       const char *help) {
    (void)fprintf(page->out, "# HELP capsched_%s %s\n# TYPE capsched_%s %s\n", name, help, name,
                  type);
}

/* `labels` is empty or such as `queue="a"`, and `more` another label. */
static void print_sample(const struct page *page, const char *name, const char *suffix,
                         const char *labels, const char *more, double value) {
    const bool has_labels = labels[0] || more[0];
    (void)fprintf(page->out, "capsched_%s%s%s%s%s%s%s %.15g\n", name, suffix, has_labels ? "{" : "",
                  labels, labels[0] && more[0] ? "," : "", more, has_labels ? "}" : "", value);
}

struct label {
    char text[CONFIG_QUEUE_PATH_LENGTH_MAX + 32];
};

static struct label label(const char *name, const char *value) {
    struct label made;
    (void)snprintf(made.text, sizeof(made.text), "%s=\"%s\"", name, value);
    return made;
}

static void print_single(const struct page *page, const char *name, const char *type,
                         const char *help, double value) {
    print_head(page, name, type, help);
    print_sample(page, name, "", "", "", value);
}

static void print_histogram(const struct page *page, const char *name, const char *labels,
                            const struct histogram *histogram) {
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        char bound[32] = "+Inf";
        if (i < HISTOGRAM_BOUNDS)
            (void)snprintf(bound, sizeof(bound), "%g", (double)histogram_bounds[i] / USEC_PER_SEC);
        count += histogram->counts[i];
        print_sample(page, name, "_bucket", labels, label("le", bound).text, (double)count);
    }
    print_sample(page, name, "_sum", labels, "", histogram->sum_seconds);
    print_sample(page, name, "_count", labels, "", (double)count);
}

/* A metric has one unit, so a vector is three: CPUs, memory, and the counted resources by name. */
static const struct vector_part {
    const char *suffix;
    const char *what;
    int first;
    int last;
} vector_parts[] = {
    {"cpus", "CPUs", RESOURCE_CPUS, RESOURCE_CPUS},
    {"memory_bytes", "Memory", RESOURCE_MEMORY, RESOURCE_MEMORY},
    {"resources", "Counted resources", RESOURCE_FIRST_NAMED, RESOURCE_MAX},
};

struct metric_name {
    char text[64];
};

static struct metric_name print_part_head(const struct page *page, const char *prefix,
                                          const struct vector_part *part, const char *help) {
    struct metric_name name;
    char text[160];
    (void)snprintf(name.text, sizeof(name.text), "%s_%s", prefix, part->suffix);
    (void)snprintf(text, sizeof(text), "%s %s.", part->what, help);
    if (part->first < page->names->count)
        print_head(page, name.text, "gauge", text);
    return name;
}

static void print_part(const struct page *page, const char *name, const struct vector_part *part,
                       const char *labels, const struct resources *vector) {
    for (int i = part->first; i <= part->last && i < page->names->count; i++)
        print_sample(page, name, "", labels,
                     i >= RESOURCE_FIRST_NAMED ? label("resource", page->names->name[i]).text : "",
                     (double)vector->amount[i] / (resource_is_bytes(i) ? 1 : MILLI));
}

static void print_vector(const struct page *page, const char *prefix, const char *help,
                         const struct resources *vector) {
    for (size_t k = 0; k < ARRAY_SIZE(vector_parts); k++)
        print_part(page, print_part_head(page, prefix, &vector_parts[k], help).text,
                   &vector_parts[k], "", vector);
}

static void print_nodes(const struct page *page, const struct controller *controller) {
    const struct hosts_total total = hosts_sum(controller);
    print_head(page, "nodes", "gauge", "Nodes in each state.");
    for (int state = 0; state < NODE_STATE_COUNT; state++)
        print_sample(page, "nodes", "", label("state", node_state_names[state]).text, "",
                     (double)total.counts[state]);
    print_vector(page, "capacity", "of the active nodes", &total.active_capacity);
    print_vector(page, "used", "booked by tasks", &total.used);
}

struct holder_labels {
    char text[sizeof(struct label) + LIMIT_NAME_BYTES + 32];
};

/* A backslash, as in a unit's name, is doubled. Whatever else a label cannot hold becomes "?". */
static struct holder_labels holder_labels(const struct holder_total *holder) {
    char name[LIMIT_NAME_BYTES];
    size_t length = 0;
    for (const char *letter = holder->name; *letter && length + 2 < sizeof(name); letter++) {
        if (*letter == '\\')
            name[length++] = '\\';
        name[length++] = (char)(*letter >= ' ' && *letter <= '~' && *letter != '"' ? *letter : '?');
    }
    name[length] = '\0';
    struct holder_labels made;
    (void)snprintf(made.text, sizeof(made.text), "%s,kind=\"%s\",name=\"%s\"",
                   label("queue", holder->queue ? holder->queue : "").text,
                   holder_kind_text(holder->kind), name);
    return made;
}

static void print_largest_holders(const struct page *page, const struct vector_part *part,
                                  struct holder_totals *holders) {
    const struct metric_name name =
        print_part_head(page, "outside_holder", part, "of the largest holders of outside use");
    for (int r = part->first; r <= part->last && r < page->names->count; r++) {
        const struct vector_part one = {.first = r, .last = r};
        holder_totals_sort(holders, r);
        for (size_t i = 0; i < MIN(holders->count, (size_t)HOLDERS_LISTED); i++)
            if (holders->all[i].used.amount[r] > 0)
                print_part(page, name.text, &one, holder_labels(&holders->all[i]).text,
                           &holders->all[i].used);
    }
}

/* False without memory. */
static bool print_outside_use(const struct page *page, const struct controller *controller) {
    AUTO(holder_totals) struct holder_totals holders = {0};
    if (holder_totals_gather(controller, NULL, NULL, &holders) < 0)
        return false;
    struct resources sum = {0};
    for (size_t i = 0; i < holders.count; i++)
        for (int r = 0; r < RESOURCE_MAX; r++)
            sum.amount[r] += holders.all[i].used.amount[r];
    print_vector(page, "outside", "used outside capsched, in any queue or none", &sum);
    for (size_t k = 0; k < ARRAY_SIZE(vector_parts); k++)
        print_largest_holders(page, &vector_parts[k], &holders);
    return true;
}

/* False without memory. */
static bool print_health(const struct page *page, const struct call *call) {
    AUTO_JSON json_t *problems = problems_json(call);
    size_t n_refused = 0;
    LIST_FOREACH (const struct host, host, controller_hosts(call->controller), link)
        n_refused += host_has_refused_config(call, host);
    print_single(page, "problems", "gauge", "Problems that `capsched health` lists.",
                 (double)json_array_size(problems));
    print_single(page, "config_refused_nodes", "gauge",
                 "Nodes that serve with their last good configuration.", (double)n_refused);
    print_single(page, "notices_failing", "gauge",
                 "Notices that could not be sent, and wait for another try.",
                 (double)notices_count_failing(call->controller));
    return problems != NULL;
}

static void print_scheduler(const struct page *page, const struct controller *controller) {
    const struct statistics *statistics = controller_statistics(controller);
    const struct {
        const char *name;
        const char *help;
        const struct histogram *histogram;
    } delays[] = {
        {"allocation_delay_seconds", "From a task's submission or requeueing to its placement.",
         &statistics->allocation_delay},
        {"launch_delay_seconds", "From a task's placement until its node has the order.",
         &statistics->launch_delay},
        {"startup_delay_seconds", "From that order until the task's process exists.",
         &statistics->startup_delay},
    };
    for (size_t i = 0; i < ARRAY_SIZE(delays); i++) {
        print_head(page, delays[i].name, "histogram", delays[i].help);
        print_histogram(page, delays[i].name, "", delays[i].histogram);
    }
    struct sched_health health;
    sched_report_health(controller_sched(controller), &health);
    print_single(page, "tasks_assigned_total", "counter", "Tasks placed on a node.",
                 (double)health.operations[OPERATION_ALLOCATION].total);
    print_single(page, "tasks_preempted_total", "counter", "Tasks that had to give way.",
                 (double)health.operations[OPERATION_PREEMPTION].total);
}

static void print_loop(const struct page *page, const struct call *call) {
    double average;
    double maximum;
    controller_tick(call->controller);
    statistics_loop_load(controller_statistics(call->controller), &average, &maximum);
    print_single(page, "event_loop_cpu_average_ratio", "gauge",
                 "The event loop's use of one CPU over the last 60 s.", average);
    print_single(page, "event_loop_cpu_maximum_ratio", "gauge",
                 "The same in the busiest of those seconds.", maximum);
    print_head(page, "event_queue_length", "gauge",
               "Work that the event loop has accepted and not finished.");
    print_sample(page, "event_queue_length", "", label("kind", "calls").text, "",
                 (double)call->server->n_calls - 1);
    print_sample(page, "event_queue_length", "", label("kind", "unsaved-jobs").text, "",
                 (double)save_count_jobs(call->controller));
    print_sample(page, "event_queue_length", "", label("kind", "job-loads").text, "",
                 (double)controller_count_loads(call->controller));
}

static void print_queue_vectors(const struct page *page) {
    static const struct {
        const char *prefix;
        const char *help;
        size_t offset;
    } vectors[] = {
        {"queue_guaranteed", "guaranteed to the queue",
         offsetof(struct sched_queue_report, bounds.guarantee)},
        {"queue_used", "booked by the queue and those below it",
         offsetof(struct sched_queue_report, used)},
        {"queue_borrowed", "booked by their borrowed tasks",
         offsetof(struct sched_queue_report, borrowed)},
        {"queue_waiting", "asked for by their waiting tasks",
         offsetof(struct sched_queue_report, waiting)},
        {"queue_outside", "used outside capsched that count toward them",
         offsetof(struct sched_queue_report, outside)},
        {"queue_recent", "that they have used lately, on the average that decides turns",
         offsetof(struct sched_queue_report, recent)},
    };
    for (size_t v = 0; v < ARRAY_SIZE(vectors); v++) {
        for (size_t k = 0; k < ARRAY_SIZE(vector_parts); k++) {
            const struct metric_name name =
                print_part_head(page, vectors[v].prefix, &vector_parts[k], vectors[v].help);
            for (size_t i = 0; i < page->n_queues; i++)
                print_part(page, name.text, &vector_parts[k],
                           label("queue", page->queues[i].path).text,
                           (const void *)((const char *)&page->queues[i] + vectors[v].offset));
        }
    }
}

static void print_queue_counts(const struct page *page) {
    static const struct {
        const char *name;
        const char *help;
        size_t offset;
    } counts[] = {
        {"queue_running_tasks", "Tasks that hold resources.",
         offsetof(struct sched_queue_report, n_running_tasks)},
        {"queue_waiting_tasks", "Tasks that wait for resources.",
         offsetof(struct sched_queue_report, n_waiting_tasks)},
        {"queue_open_claims", "Waiting tasks that have a deadline.",
         offsetof(struct sched_queue_report, n_claims)},
    };
    for (size_t c = 0; c < ARRAY_SIZE(counts); c++) {
        print_head(page, counts[c].name, "gauge", counts[c].help);
        for (size_t i = 0; i < page->n_queues; i++)
            print_sample(page, counts[c].name, "", label("queue", page->queues[i].path).text, "",
                         (double)*(const uint64_t *)(const void *)((const char *)&page->queues[i] +
                                                                   counts[c].offset));
    }
}

static void print_queue_claims(const struct page *page, const struct statistics *statistics) {
    static const char latency[] = "queue_reclaim_latency_seconds";
    print_head(page, latency, "histogram",
               "From the opening of a guarantee's claim to its task's placement.");
    for (size_t i = 0; i < page->n_queues; i++) {
        const struct queue_statistics *queue =
            statistics_find_queue(statistics, page->queues[i].path);
        if (page->queues[i].is_leaf)
            print_histogram(page, latency, label("queue", page->queues[i].path).text,
                            queue ? &queue->reclaim_latency : &(struct histogram){0});
    }
}

static void print_queue_misses(const struct page *page, const struct statistics *statistics,
                               bool is_for_outside) {
    const char *missed = is_for_outside ? "queue_missed_deadlines_for_outside_total"
                                        : "queue_missed_deadlines_total";
    print_head(page, missed, "counter",
               is_for_outside ? "Those of them that outside use was the cause of."
                              : "Claims that were not met by their deadline.");
    for (size_t i = 0; i < page->n_queues; i++) {
        const struct queue_statistics *queue =
            statistics_find_queue(statistics, page->queues[i].path);
        if (page->queues[i].is_leaf)
            print_sample(page, missed, "", label("queue", page->queues[i].path).text, "",
                         !queue ? 0
                                : (double)(is_for_outside ? queue->n_missed_for_outside
                                                          : queue->n_missed_deadlines));
    }
}

static void print_queue_work(const struct page *page, const struct statistics *statistics,
                             bool is_lost) {
    const char *name = is_lost ? "queue_lost_cpu_seconds_total" : "queue_kept_cpu_seconds_total";
    print_head(page, name, "counter",
               is_lost ? "CPU time that was booked by attempts which a reclaim ended."
                       : "CPU time that other attempts had booked when a reclaim last suspended "
                         "them, counted at their end.");
    for (size_t i = 0; i < page->n_queues; i++) {
        const struct queue_statistics *queue =
            statistics_find_queue(statistics, page->queues[i].path);
        const usec_t cpu_time = !queue ? 0 : is_lost ? queue->lost_cpu_time : queue->kept_cpu_time;
        if (page->queues[i].is_leaf)
            print_sample(page, name, "", label("queue", page->queues[i].path).text, "",
                         (double)cpu_time / USEC_PER_SEC);
    }
}

/* Zeros are printed too, since Prometheus sees no increase in a series that has just appeared. */
static void print_queue_failures(const struct page *page, const struct statistics *statistics) {
    static const char name[] = "queue_failed_attempts_total";
    static const enum end_reason reasons[] = {END_EXITED,        END_SIGNALED,    END_OUT_OF_MEMORY,
                                              END_OVER_VMEM,     END_TIMEOUT,     END_NODE_LOST,
                                              END_LAUNCH_FAILED, END_LEFT_RUNNING};
    print_head(page, name, "counter", "Attempts that failed, whether or not they were retried.");
    for (size_t i = 0; i < page->n_queues; i++) {
        const struct queue_statistics *queue =
            statistics_find_queue(statistics, page->queues[i].path);
        for (size_t k = 0; page->queues[i].is_leaf && k < ARRAY_SIZE(reasons); k++)
            print_sample(page, name, "", label("queue", page->queues[i].path).text,
                         label("reason", end_reason_names[reasons[k]]).text,
                         queue ? (double)queue->n_failures[reasons[k]] : 0);
    }
}

static json_t *make_page(const struct call *call) {
    const struct controller *controller = call->controller;
    AUTO_FREE struct sched_queue_report *queues = NULL;
    size_t n_queues = 0;
    size_t capacity = 0;
    for (struct sched_queue_report queue;
         sched_report_queue(controller_sched(controller), n_queues, &queue); n_queues++) {
        if (ARRAY_RESERVE(queues, capacity, n_queues + 1) < 0)
            return NULL;
        queues[n_queues] = queue;
    }
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    const struct page page = {open_memstream(&text, &size), controller_resource_names(controller),
                              queues, n_queues};
    if (!page.out)
        return NULL;
    const bool has_health = print_health(&page, call);
    print_nodes(&page, controller);
    const bool has_outside_use = print_outside_use(&page, controller);
    print_scheduler(&page, controller);
    print_loop(&page, call);
    print_queue_vectors(&page);
    print_queue_counts(&page);
    print_queue_claims(&page, controller_statistics(controller));
    print_queue_misses(&page, controller_statistics(controller), false);
    print_queue_misses(&page, controller_statistics(controller), true);
    print_queue_work(&page, controller_statistics(controller), true);
    print_queue_work(&page, controller_statistics(controller), false);
    print_queue_failures(&page, controller_statistics(controller));
    const bool is_whole = has_health && has_outside_use && !ferror(page.out);
    return fclose(page.out) == 0 && is_whole ? json_stringn(text, size) : NULL;
}

static void get_metrics(struct call *call) {
    controller_catch_up(call->controller);
    call_reply(call, json_pack("{so}", "text", make_page(call)));
}

const struct method method_get_metrics = {
    .name = "GetMetrics", .run = get_metrics, .changes_nothing = true};
