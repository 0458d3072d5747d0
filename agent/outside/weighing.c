#include "agent/outside/weighing.h"

#include "base/array.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "sched/weights.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#define CGROUPS "/sys/fs/cgroup"
#define OUR_SLICE "/capsched.slice"
#define USER_SLICE "/user.slice"
/* Use over a shorter time is mostly noise. */
#define PERIOD_MIN (900 * USEC_PER_MSEC)

enum {
    CONTENDED_PERCENT = 75,          /* of the CPUs in use; below it nobody is held back */
    IO_BUSY_BYTES_PER_SEC = 1 << 20, /* a disk does not say when it is full */
    AGENT_CPU_WEIGHT = 1000,         /* as in capsched.service */
    STAT_SIZE = 4096,
};

static const char *const property_names[] = {[WEIGHT_CPU] = "CPUWeight", [WEIGHT_IO] = "IOWeight"};

enum entry_kind {
    ENTRY_UNIT,  /* its key is its cgroup */
    ENTRY_QUEUE, /* its key is its path */
    ENTRY_REST,  /* what else is in a slice; its key is the slice's cgroup */
    ENTRY_OURS,  /* the agent's unit or the tasks', whose weights are in their files */
};

/* A cgroup of the tree, kept from one reading to the next. */
struct entry {
    struct hash_link link;
    enum entry_kind kind;
    int64_t weights[WEIGHT_KINDS];
    int64_t counters[WEIGHT_KINDS];
    int64_t used[WEIGHT_KINDS]; /* in this period, in the counters' units */
    int position;               /* in the tree, or WEIGHTS_NONE while it is not listed */
    int queue;                  /* of an ENTRY_QUEUE, its position among the queues */
    char key[];
};

struct weighing {
    struct properties *properties;
    struct weighing_node node;
    void *userdata;
    bool has_io_weights;
    struct hash_table entries;
    usec_t last_reading;
    usec_t period; /* so far */
    int64_t outside_cpu_time;
};

/* What one period's weights are found from. */
struct draft {
    struct weighing *weighing;
    struct weights_queue *queues;
    size_t n_queues;
    struct weights_cgroup *cgroups;
    size_t cgroups_capacity;
    struct entry **entries; /* by position */
    size_t entries_capacity;
    size_t count;
    bool has_changed;
};

static void draft_cleanup(struct draft *draft) {
    free(draft->queues);
    free(draft->cgroups);
    free(draft->entries);
}

static struct entry *find_entry(const struct weighing *weighing, enum entry_kind kind,
                                const char *key) {
    HASH_FOREACH_MATCH (struct entry, entry, &weighing->entries, link, hash_string(key))
        if (entry->kind == kind && text_equal(entry->key, key))
            return entry;
    return NULL;
}

/* ---- Measuring ---- */

/* The sum of the numbers that follow the labels in one of a cgroup's files, or -1. */
static int64_t read_sum(const char *cgroup, const char *file, const char *const *labels) {
    char path[PATH_MAX];
    char text[STAT_SIZE];
    (void)snprintf(path, sizeof path, CGROUPS "%s/%s", cgroup, file);
    if (file_read_into(AT_FDCWD, path, text, sizeof text) < 0)
        return -1;
    if (!labels)
        return strtoll(text_after(text, "default ") ?: text, NULL, 10);
    int64_t sum = 0;
    for (; *labels; labels++)
        for (const char *at = text; (at = strstr(at, *labels));) {
            at += strlen(*labels);
            sum += strtoll(at, NULL, 10);
        }
    return sum;
}

static void advance_counter(struct entry *entry, enum weight_kind kind, int64_t counter) {
    if (counter < 0)
        return;
    if (entry->counters[kind] >= 0)
        entry->used[kind] = MAX(counter - entry->counters[kind], 0);
    entry->counters[kind] = counter;
}

static void measure(const struct weighing *weighing, struct entry *entry, enum weight_kind kind) {
    static const char *const cpu[] = {"usage_usec ", NULL};
    static const char *const io[] = {"rbytes=", "wbytes=", NULL};
    if (kind == WEIGHT_CPU)
        advance_counter(entry, kind, read_sum(entry->key, "cpu.stat", cpu));
    else if (weighing->has_io_weights)
        advance_counter(entry, kind, read_sum(entry->key, "io.stat", io));
}

static void add_reading(struct weighing *weighing, const struct outside_reading *reading) {
    const usec_t elapsed = weighing->last_reading ? reading->taken - weighing->last_reading : 0;
    weighing->last_reading = reading->taken;
    weighing->period += elapsed;
    for (size_t i = 0; i < reading->n_holders; i++) {
        const struct holder_reading *holder = &reading->holders[i];
        const int64_t cpu_time = mul_div(holder->recent_cpus_milli, elapsed, MILLI);
        struct entry *entry =
            holder->cgroup ? find_entry(weighing, ENTRY_UNIT, holder->cgroup) : NULL;
        weighing->outside_cpu_time += cpu_time;
        if (entry)
            entry->used[WEIGHT_CPU] += cpu_time;
    }
}

/* ---- The tree ---- */

/* Puts it in the tree, unless it is there. NULL means no memory. */
static struct entry *list_entry(struct draft *draft, enum entry_kind kind, const char *key,
                                int parent) {
    if (ARRAY_RESERVE(draft->cgroups, draft->cgroups_capacity, draft->count + 1) < 0 ||
        ARRAY_RESERVE(draft->entries, draft->entries_capacity, draft->count + 1) < 0)
        return NULL;
    struct entry *entry = find_entry(draft->weighing, kind, key);
    if (entry && entry->position != WEIGHTS_NONE)
        return entry;
    if (!entry) {
        entry = malloc(sizeof *entry + strlen(key) + 1);
        if (!entry)
            return NULL;
        *entry = (struct entry){
            .kind = kind, .weights = {WEIGHT_DEFAULT, WEIGHT_DEFAULT}, .counters = {-1, -1}};
        memcpy(entry->key, key, strlen(key) + 1);
        hash_insert(&draft->weighing->entries, &entry->link, hash_string(key));
        draft->has_changed = true;
    }
    if (parent != WEIGHTS_NONE)
        draft->cgroups[parent].role = WEIGHTS_GROUP;
    entry->position = (int)draft->count++;
    draft->entries[entry->position] = entry;
    draft->cgroups[entry->position] = (struct weights_cgroup){
        .parent = parent, .role = WEIGHTS_MEMBER, .queue = WEIGHTS_NONE, .stake_milli = MILLI};
    return entry;
}

static int list_queue(struct draft *draft, const struct queue_tasks *tasks, int all_tasks) {
    AUTO_FREE char *above = strdup(tasks->path);
    if (!above)
        return -ENOMEM;
    *(strrchr(above, '.') ?: above) = '\0';
    const struct entry *parent = find_entry(draft->weighing, ENTRY_QUEUE, above);
    if (parent && parent->position == WEIGHTS_NONE)
        parent = NULL;
    struct entry *entry =
        list_entry(draft, ENTRY_QUEUE, tasks->path, parent ? parent->position : all_tasks);
    if (!entry)
        return -ENOMEM;
    entry->queue = (int)draft->n_queues++;
    draft->queues[entry->queue] = (struct weights_queue){
        .parent = parent ? parent->queue : WEIGHTS_NONE,
        .booked_milli = tasks->guaranteed_cpus_milli,
    };
    draft->cgroups[entry->position].queue = entry->queue;
    draft->cgroups[entry->position].stake_milli = MAX(tasks->booked_cpus_milli, MILLI);
    /* Until there are two counts to compare, tasks are taken to use what they booked. */
    entry->used[WEIGHT_CPU] = mul_div(tasks->booked_cpus_milli, draft->weighing->period, MILLI);
    for (enum weight_kind kind = 0; kind < WEIGHT_KINDS; kind++)
        advance_counter(entry, kind, tasks->counters[kind]);
    return 0;
}

static int find_queue(const struct draft *draft, const char *path) {
    const struct entry *entry = path ? find_entry(draft->weighing, ENTRY_QUEUE, path) : NULL;
    return entry && entry->position != WEIGHTS_NONE ? entry->queue : WEIGHTS_NONE;
}

static int set_guarantees(const struct draft *draft, const struct config *config) {
    const struct policy *policy = &config->policy;
    AUTO_FREE struct queue_bounds *bounds = calloc(policy->n_queues, sizeof *bounds);
    if (!bounds)
        return -ENOMEM;
    policy_divide(policy, &config->node.capacity, bounds);
    for (size_t i = 0; i < policy->n_queues; i++) {
        const int queue = find_queue(draft, policy->queues[i].path);
        if (queue != WEIGHTS_NONE)
            draft->queues[queue].guarantee_milli = bounds[i].guarantee.amount[RESOURCE_CPUS];
    }
    return 0;
}

static int list_ours(struct draft *draft) {
    const struct weighing *weighing = draft->weighing;
    const struct entry *slice = list_entry(draft, ENTRY_UNIT, OUR_SLICE, WEIGHTS_NONE);
    if (!slice)
        return -ENOMEM;
    struct entry *agent =
        list_entry(draft, ENTRY_OURS, OUR_SLICE "/capsched.service", slice->position);
    const struct entry *all_tasks =
        list_entry(draft, ENTRY_OURS, OUR_SLICE "/capsched-tasks.service", slice->position);
    if (!agent || !all_tasks)
        return -ENOMEM;
    draft->cgroups[agent->position].role = WEIGHTS_SERVICES;
    agent->weights[WEIGHT_CPU] = AGENT_CPU_WEIGHT;
    for (enum weight_kind kind = 0; kind < WEIGHT_KINDS; kind++)
        measure(weighing, agent, kind);

    AUTO_FREE struct queue_tasks *queues = NULL;
    size_t n_queues = 0;
    int r = weighing->node.list_queues(weighing->userdata, &queues, &n_queues);
    draft->queues = calloc(n_queues + 1, sizeof *draft->queues);
    if (!draft->queues)
        return -ENOMEM;
    for (size_t i = 0; r >= 0 && i < n_queues; i++)
        r = list_queue(draft, &queues[i], all_tasks->position);
    return r;
}

/* Only a slice holds units of the system's systemd. */
static bool is_weighed(const struct holder_reading *holder) {
    if (!holder->cgroup || text_after(holder->cgroup, OUR_SLICE) ||
        (holder->holder.kind != HOLDER_USER && !holder->holder.queue))
        return false;
    for (const char *slash = holder->cgroup; (slash = strchr(slash + 1, '/'));)
        if (slash < holder->cgroup + strlen(".slice") ||
            !text_after(slash - strlen(".slice"), ".slice"))
            return false;
    return true;
}

static int list_holder(struct draft *draft, const struct holder_reading *holder) {
    struct entry *entry = NULL;
    const char *end = holder->cgroup;
    do {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *cgroup = strndup(holder->cgroup, (size_t)(end - holder->cgroup));
        const int parent = entry ? entry->position : WEIGHTS_NONE;
        entry = cgroup ? list_entry(draft, ENTRY_UNIT, cgroup, parent) : NULL;
        if (!entry)
            return -ENOMEM;
    } while (*end);
    struct weights_cgroup *cgroup = &draft->cgroups[entry->position];
    cgroup->queue = find_queue(draft, holder->holder.queue);
    if (cgroup->role == WEIGHTS_MEMBER && holder->holder.kind == HOLDER_USER && holder->uid == 0)
        cgroup->role = WEIGHTS_ROOT;
    /* I/O takes CPU time, so the idle, who may be hundreds, need not be read. */
    if (entry->used[WEIGHT_CPU] > 0)
        measure(draft->weighing, entry, WEIGHT_IO);
    return 0;
}

/* A slice with a named unit in it has other units too, which keep the default weight. */
static int list_rest(struct draft *draft, struct entry *slice) {
    struct entry *rest = list_entry(draft, ENTRY_REST, slice->key, slice->position);
    if (!rest)
        return -ENOMEM;
    const int queue = draft->cgroups[slice->position].queue;
    draft->cgroups[rest->position].queue = queue;
    if (queue == WEIGHTS_NONE)
        draft->cgroups[rest->position].role = WEIGHTS_SERVICES;
    for (enum weight_kind kind = 0; kind < WEIGHT_KINDS; kind++) {
        measure(draft->weighing, rest, kind);
        slice->used[kind] = rest->used[kind];
        for (int i = slice->position; i < rest->position; i++)
            if (draft->cgroups[i].parent == slice->position)
                rest->used[kind] = MAX(rest->used[kind] - draft->entries[i]->used[kind], 0);
    }
    return 0;
}

static int list_all(struct draft *draft, const struct outside_reading *reading,
                    const struct config *config) {
    int r = list_ours(draft);
    if (r >= 0)
        r = set_guarantees(draft, config);
    const size_t n_ours = draft->count;
    for (size_t i = 0; r >= 0 && i < reading->n_holders; i++)
        if (is_weighed(&reading->holders[i]))
            r = list_holder(draft, &reading->holders[i]);
    for (size_t i = draft->count; r >= 0 && i-- > n_ours;)
        if (draft->cgroups[i].role == WEIGHTS_GROUP &&
            !text_equal(draft->entries[i]->key, USER_SLICE))
            r = list_rest(draft, draft->entries[i]);
    return r;
}

/* ---- The weights ---- */

static const char *unit_of(const struct entry *entry) {
    return strrchr(entry->key, '/') + 1;
}

static bool is_contended(const struct draft *draft) {
    int64_t cpu_time = draft->weighing->outside_cpu_time;
    for (size_t i = 0; i < draft->count; i++)
        if (draft->entries[i]->kind == ENTRY_QUEUE && draft->cgroups[i].role != WEIGHTS_GROUP)
            cpu_time += draft->entries[i]->used[WEIGHT_CPU];
    const int64_t all_time = draft->weighing->period * sysconf(_SC_NPROCESSORS_ONLN);
    return cpu_time > mul_div(all_time, CONTENDED_PERCENT, 100);
}

static void load_weight(const struct weighing *weighing, const struct entry *entry,
                        enum weight_kind kind, struct weights_cgroup *cgroup) {
    cgroup->weight = entry->weights[kind];
    cgroup->is_fixed = entry->kind == ENTRY_REST || entry->kind == ENTRY_OURS;
    if (entry->kind != ENTRY_UNIT ||
        !properties_is_admins(weighing->properties, property_names[kind], unit_of(entry)))
        return;
    const int64_t weight =
        read_sum(entry->key, kind == WEIGHT_CPU ? "cpu.weight" : "io.weight", NULL);
    cgroup->is_fixed = true;
    cgroup->weight = weight < 0 ? WEIGHT_DEFAULT : MAX(weight, 1);
}

static int find_weights(struct draft *draft, enum weight_kind kind) {
    const struct weights_tree tree = {draft->queues, draft->n_queues, draft->cgroups, draft->count};
    const usec_t period = MAX(draft->weighing->period, 1);
    const bool counts_cpu = kind == WEIGHT_CPU && is_contended(draft);
    for (size_t i = 0; i < draft->count; i++) {
        struct weights_cgroup *cgroup = &draft->cgroups[i];
        const int64_t used = draft->entries[i]->used[kind];
        load_weight(draft->weighing, draft->entries[i], kind, cgroup);
        cgroup->is_busy =
            kind == WEIGHT_IO && mul_div(used, USEC_PER_SEC, period) >= IO_BUSY_BYTES_PER_SEC;
        cgroup->use_milli = counts_cpu ? mul_div(used, MILLI, period) : cgroup->is_busy;
    }
    int r = counts_cpu ? weights_find_busy(&tree) : 0;
    if (r >= 0)
        r = weights_adjust(&tree);
    for (size_t i = 0; r >= 0 && i < draft->count; i++) {
        draft->has_changed |= draft->entries[i]->weights[kind] != draft->cgroups[i].weight;
        draft->entries[i]->weights[kind] = draft->cgroups[i].weight;
    }
    return r;
}

static int set_weights(const struct draft *draft, enum weight_kind kind) {
    AUTO_FREE struct unit_value *values = calloc(draft->count + 1, sizeof *values);
    if (!values)
        return -ENOMEM;
    size_t n_values = 0;
    for (size_t i = 0; i < draft->count; i++) {
        const struct entry *entry = draft->entries[i];
        if (entry->kind == ENTRY_UNIT)
            values[n_values++] =
                (struct unit_value){unit_of(entry), (uint64_t)entry->weights[kind]};
    }
    return properties_want(draft->weighing->properties, property_names[kind], values, n_values);
}

/* Drops what was not listed. True if there was any. */
static bool end_period(struct weighing *weighing) {
    const size_t count = weighing->entries.count;
    HASH_FOREACH (struct entry, entry, &weighing->entries, link) {
        const bool is_listed = entry->position != WEIGHTS_NONE;
        entry->position = WEIGHTS_NONE;
        memset(entry->used, 0, sizeof entry->used);
        if (is_listed)
            continue;
        hash_remove(&weighing->entries, &entry->link);
        free(entry);
    }
    weighing->period = 0;
    weighing->outside_cpu_time = 0;
    return weighing->entries.count != count;
}

static void drop_weights(struct weighing *weighing) {
    for (enum weight_kind kind = 0; kind < WEIGHT_KINDS; kind++)
        (void)properties_want(weighing->properties, property_names[kind], NULL, 0);
    if (end_period(weighing))
        weighing->node.changed(weighing->userdata);
}

void weighing_update(struct weighing *weighing, const struct outside_reading *reading,
                     const struct config *config) {
    add_reading(weighing, reading);
    bool has_holder = false;
    for (size_t i = 0; !has_holder && i < reading->n_holders; i++)
        has_holder = is_weighed(&reading->holders[i]);
    if (!has_holder) {
        drop_weights(weighing);
        return;
    }
    if (weighing->entries.count == 0)
        (void)end_period(weighing); /* it may have lasted for days */
    else if (weighing->period < PERIOD_MIN)
        return;

    AUTO(draft) struct draft draft = {.weighing = weighing};
    int r = list_all(&draft, reading, config);
    const enum weight_kind last = weighing->has_io_weights ? WEIGHT_IO : WEIGHT_CPU;
    for (enum weight_kind kind = 0; r >= 0 && kind <= last; kind++) {
        r = find_weights(&draft, kind);
        if (r >= 0)
            r = set_weights(&draft, kind);
    }
    if (r < 0)
        (void)log_errno(r, "Cannot weigh outside use against the tasks");
    if (end_period(weighing) || draft.has_changed)
        weighing->node.changed(weighing->userdata);
}

int64_t weighing_queue_weight(const struct weighing *weighing, const char *queue,
                              enum weight_kind kind) {
    const struct entry *entry = weighing ? find_entry(weighing, ENTRY_QUEUE, queue) : NULL;
    return entry ? entry->weights[kind] : 0;
}

int weighing_new(struct properties *properties, const struct weighing_node *node, void *userdata,
                 struct weighing **ret_weighing) {
    struct weighing *weighing = malloc(sizeof *weighing);
    if (!weighing)
        return -ENOMEM;
    *weighing = (struct weighing){
        .properties = properties,
        .node = *node,
        .userdata = userdata,
        .has_io_weights = access(CGROUPS OUR_SLICE "/io.weight", F_OK) == 0 ||
                          access(CGROUPS OUR_SLICE "/io.bfq.weight", F_OK) == 0,
    };
    *ret_weighing = weighing;
    return 0;
}

void weighing_free(struct weighing *weighing) {
    if (!weighing)
        return;
    drop_weights(weighing);
    hash_clear(&weighing->entries);
    free(weighing);
}
