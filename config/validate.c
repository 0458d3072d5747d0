/* The checks that involve more than one line. Whatever depends on a detected amount is only a
 * warning, so that a change of hardware never keeps the agent from starting. */
#include "config/reader.h"

#include "base/spelling.h"
#include "base/text.h"

#include <stdio.h>
#include <strings.h>

struct validation {
    struct reader *reader;
    const struct policy *policy;
    const struct resources *capacity;
    const struct queue_bounds *bounds;
};

static bool is_cluster(const struct reader *reader) {
    return reader->draft.config.cluster.endpoints;
}

static bool knows_the_size(const struct reader *reader) {
    return !reader->options->ignore_node_size && !is_cluster(reader);
}

static void check_resource_is_declared(struct reader *reader, const struct setting *setting) {
    if (setting->resource < RESOURCE_FIRST_NAMED || reader->is_declared[setting->resource])
        return;
    const char *name = reader->names.name[setting->resource];
    if (text_equal(name, "gpu")) {
        if (!is_cluster(reader))
            reader_warning(reader, setting->location,
                           "%s has no effect: no GPU was detected, and [node] declares none",
                           setting_name(reader, setting).text);
        return;
    }
    struct spelling spelling = spelling_begin(name);
    for (int i = 0; i < reader->names.count; i++)
        if (i < RESOURCE_FIRST_NAMED || reader->is_declared[i])
            spelling_consider(&spelling, reader->names.name[i]);
    spelling_consider(&spelling, "gpu");
    if (!is_cluster(reader))
        reader_error(reader, setting->location, "%s: no node has a resource '%s'%s",
                     setting_name(reader, setting).text, name,
                     suggest(spelling.nearest, "declare it with resource.NAME in [node]").text);
    else if (spelling.nearest)
        reader_warning(reader, setting->location,
                       "%s: did you mean '%s'? If other nodes have '%s', say so with "
                       "resource.%s = 0 in [node]",
                       setting_name(reader, setting).text, spelling.nearest, name, name);
}

static void check_settings(struct reader *reader) {
    for (const struct section *section = reader->first_section; section; section = section->next)
        for (size_t i = 0; i < section->n_settings; i++)
            check_resource_is_declared(reader, &section->settings[i]);
}

static void check_scheduler(struct reader *reader, const struct policy *policy) {
    const struct section *section = section_find(reader, SECTION_SCHEDULER, "", "");
    const struct setting *setting = setting_find(section, "default-task-memory", NO_RESOURCE);
    if (setting && policy->default_task_memory > policy->max_task_memory)
        reader_error(reader, setting->location,
                     "default-task-memory (%s) is above max-task-memory (%s); lower it",
                     format_size(policy->default_task_memory).text,
                     format_size(policy->max_task_memory).text);
}

/* The line that gives a queue its value: for the resource, else plain, else inherited. */
static struct location locate(const struct reader *reader, const struct section *queue,
                              const char *key, int resource) {
    const struct setting *setting = setting_find(queue, key, resource);
    for (const struct section *above = queue; !setting && above->parent; above = above->parent)
        setting = setting_find(above, key, NO_RESOURCE);
    if (!setting)
        setting = setting_find(section_find(reader, SECTION_DEFAULTS, "", ""), key, NO_RESOURCE);
    return setting ? setting->location : queue->location;
}

static struct phrase name_children(const struct section *parent) {
    struct phrase out = {"the top-level queues"};
    if (parent->parent)
        (void)snprintf(out.text, sizeof(out.text), "the queues in %s", parent->name);
    return out;
}

/* With every digit: 100.0001% must not read as 100%. */
static double exact_percent(share_t share) {
    return (double)share * 100 / (double)SHARE_WHOLE;
}

struct totals {
    share_t shares;
    int64_t amounts;
    bool names_resource;
    struct location location; /* where the shares pass the whole, else of the last amount */
};

static struct totals total_children(const struct validation *validation,
                                    const struct section *parent, int resource) {
    struct totals totals = {0};
    for (const struct section *child = parent->first_child; child; child = child->next_sibling) {
        const struct portions *capacity = &validation->policy->queues[child->position].capacity;
        const struct portion portion =
            resource == NO_RESOURCE ? capacity->all : portions_get(capacity, resource);
        const bool was_over = totals.shares > SHARE_WHOLE;
        if (portion.kind == PORTION_SHARE)
            totals.shares += portion.value;
        else if (portion.kind == PORTION_AMOUNT)
            totals.amounts += MIN(portion.value, INT64_MAX - totals.amounts);
        totals.names_resource |=
            resource != NO_RESOURCE && capacity->of[resource].kind != PORTION_UNSET;
        if (!was_over && (totals.shares > SHARE_WHOLE || portion.kind == PORTION_AMOUNT))
            totals.location = locate(validation->reader, child, "capacity", resource);
    }
    return totals;
}

static void check_amounts_fit(const struct validation *validation, const struct section *parent,
                              int resource, const struct totals *totals) {
    struct reader *reader = validation->reader;
    if (!knows_the_size(reader) || validation->capacity->amount[resource] == 0)
        return;
    const struct resources *whole =
        parent->parent ? &validation->bounds[parent->position].guarantee : validation->capacity;
    const int64_t available =
        whole->amount[resource] - mul_div(whole->amount[resource], totals->shares, SHARE_WHOLE);
    if (totals->amounts > available)
        reader_warning(reader, totals->location,
                       "%s are promised %s, but only %s is there beside their percentages, so the "
                       "amounts are scaled down",
                       name_children(parent).text,
                       format_resource(&reader->names, resource, totals->amounts).text,
                       format_amount(resource, available).text);
}

static void check_children(const struct validation *validation, const struct section *parent) {
    struct reader *reader = validation->reader;
    for (int resource = NO_RESOURCE; resource < reader->names.count; resource++) {
        const bool is_plain = resource == NO_RESOURCE;
        const struct totals totals = total_children(validation, parent, resource);
        if (totals.shares > SHARE_WHOLE && (is_plain || totals.names_resource))
            reader_error(reader, totals.location,
                         "the capacities of %s total %.10g%%%s%s; lower them to 100%% or less",
                         name_children(parent).text, exact_percent(totals.shares),
                         is_plain ? "" : " of ", is_plain ? "" : reader->names.name[resource]);
        else if (totals.amounts > 0 && totals.shares <= SHARE_WHOLE)
            check_amounts_fit(validation, parent, resource, &totals);
    }
}

static bool is_sized_by_hand(const struct reader *reader, int resource) {
    const struct section *node = section_find(reader, SECTION_NODE, "", "");
    if (resource < RESOURCE_FIRST_NAMED)
        return setting_find(node, reader->names.name[resource], NO_RESOURCE);
    return setting_find(node, "resource", resource) || setting_find(node, "devices", resource);
}

static void check_resource_ceiling(const struct validation *validation,
                                   const struct section *section, int resource) {
    struct reader *reader = validation->reader;
    const struct queue_policy *queue = &validation->policy->queues[section->position];
    const struct queue_bounds *bounds = &validation->bounds[section->position];
    const struct portion capacity = portions_get(&queue->capacity, resource);
    const struct portion limit = portions_get(&queue->max_capacity, resource);
    const bool are_amounts = capacity.kind == PORTION_AMOUNT && limit.kind == PORTION_AMOUNT;
    const bool are_shares = capacity.kind != PORTION_AMOUNT && limit.kind != PORTION_AMOUNT;
    const bool is_cut = bounds->cut_to_ceiling[resource] && (are_shares || knows_the_size(reader));
    if (!(are_amounts ? limit.value < capacity.value : is_cut))
        return;

    const struct location location = locate(reader, section, "max-capacity", resource);
    const int64_t amount = are_amounts ? limit.value : bounds->ceiling.amount[resource];
    struct formatted_resources ceiling = format_resource(&reader->names, resource, amount);
    if (is_cluster(reader) && !are_amounts)
        (void)snprintf(ceiling.text, sizeof(ceiling.text), "%.10g%% of the cluster's %s",
                       exact_percent(amount), reader->names.name[resource]);
    if (are_amounts || are_shares || is_sized_by_hand(reader, resource))
        reader_error(reader, location,
                     "max-capacity gives %s a ceiling of %s, below its guarantee; raise it, or "
                     "lower capacity.%s",
                     queue->path, ceiling.text, reader->names.name[resource]);
    else
        reader_warning(reader, location,
                       "max-capacity gives %s a ceiling of %s, so its guarantee is cut to that on "
                       "this machine",
                       queue->path, ceiling.text);
}

static bool has_amount(const struct validation *validation, const struct section *parent) {
    for (int resource = 0; resource < validation->reader->names.count; resource++)
        if (total_children(validation, parent, resource).amounts > 0)
            return true;
    return false;
}

static void check_ceiling(const struct validation *validation, const struct section *section) {
    const struct queue_policy *queue = &validation->policy->queues[section->position];
    const struct queue_bounds *bounds = &validation->bounds[section->position];
    /* Percentages can be compared only if no queue on the path gets its share from what its
     * siblings' amounts leave. */
    bool is_by_percentage =
        queue->max_capacity.all.kind == PORTION_SHARE && bounds->max_share < bounds->share;
    for (const struct section *above = section; is_by_percentage && above->parent;
         above = above->parent)
        is_by_percentage =
            validation->policy->queues[above->position].capacity.all.kind == PORTION_SHARE ||
            !has_amount(validation, above->parent);

    if (is_by_percentage) {
        reader_error(validation->reader,
                     locate(validation->reader, section, "max-capacity", NO_RESOURCE),
                     "max-capacity gives %s a ceiling of %.10g%% of the whole, below its guarantee "
                     "of %.10g%%; raise it, or lower capacity",
                     queue->path, exact_percent(bounds->max_share), exact_percent(bounds->share));
        return;
    }
    for (int resource = 0; resource < validation->reader->names.count; resource++)
        check_resource_ceiling(validation, section, resource);
}

static void check_holds_a_task(const struct validation *validation, const struct section *section) {
    const struct policy *policy = validation->policy;
    struct resources task = {.amount[RESOURCE_CPUS] = MILLI};
    int64_t memory = policy_default_memory(policy, validation->capacity, MILLI);
    if (policy->memory_quantum > 0 && memory % policy->memory_quantum != 0)
        memory += policy->memory_quantum - memory % policy->memory_quantum;
    task.amount[RESOURCE_MEMORY] = memory;

    const struct resources *guarantee = &validation->bounds[section->position].guarantee;
    const int resource = guarantee->amount[RESOURCE_CPUS] < MILLI ? RESOURCE_CPUS : RESOURCE_MEMORY;
    const bool takes_turns =
        guarantee->amount[RESOURCE_CPUS] > 0 && guarantee->amount[RESOURCE_MEMORY] > 0;
    if (guarantee->amount[resource] < task.amount[resource])
        reader_warning(
            validation->reader, section->location,
            "the guarantee of %s (%s) is too small for one default task (%s): such a "
            "task %s",
            section->name,
            format_resource(&policy->resource_names, resource, guarantee->amount[resource]).text,
            format_resources(&policy->resource_names, &task).text,
            !policy->queues[section->position].preemptible
                ? "is refused, since the queue may not borrow"
            : takes_turns ? "borrows, and must wait for its queue's turn while others want the room"
                          : "can only borrow, and can never reclaim");
}

static void check_queue(const struct validation *validation, const struct section *section) {
    struct reader *reader = validation->reader;
    const struct queue_policy *queue = &validation->policy->queues[section->position];
    const struct setting *weight = setting_find(section, "weight", NO_RESOURCE);
    if (weight && queue->capacity.all.kind != PORTION_UNSET)
        reader_warning(reader, weight->location, "weight has no effect, since %s has a capacity",
                       queue->path);
    if (section->first_child) {
        check_children(validation, section);
    } else if (queue->default_time != USEC_NEVER && queue->default_time > queue->max_time) {
        reader_error(reader, locate(reader, section, "default-time", NO_RESOURCE),
                     "default-time (%s) is above the max-time of %s (%s); lower it",
                     format_duration(queue->default_time).text, queue->path,
                     format_duration(queue->max_time).text);
    }
}

static int compare_paths(const void *a, const void *b) {
    const struct section *left = *(struct section *const *)a;
    const struct section *right = *(struct section *const *)b;
    const int order = strcasecmp(left->name, right->name);
    return order != 0 ? order : COMPARE(left->position, right->position);
}

/* [queue Research] beside [queue research.vision] implies a second parent, which few would want. */
static void check_letter_case(struct reader *reader) {
    AUTO_FREE struct section **sorted =
        reader_allocated(reader, calloc(reader->n_queues, sizeof(struct section *)));
    if (!sorted)
        return;
    memcpy(sorted, reader->queue_sections, reader->n_queues * sizeof(struct section *));
    qsort(sorted, reader->n_queues, sizeof(struct section *), compare_paths);
    for (size_t i = 1; i < reader->n_queues; i++)
        if (strcasecmp(sorted[i - 1]->name, sorted[i]->name) == 0)
            reader_warning(reader, sorted[i]->location,
                           "%s and %s are two queues, since letter case counts in names",
                           sorted[i - 1]->name, sorted[i]->name);
}

static bool is_a_capacity_missing(const struct reader *reader) {
    for (const struct section *section = reader->first_section; section; section = section->next)
        for (size_t i = 0; i < section->n_settings; i++)
            if (!section->settings[i].is_valid && section->settings[i].key->type == VALUE_PORTIONS)
                return true;
    return false;
}

/* A file must get the same verdict on every node. So a cluster is taken to have SHARE_WHOLE of each
 * resource that is divided by percentages alone, and none of the others. */
static struct resources nominal_cluster_capacity(const struct policy *policy) {
    struct resources capacity = {0};
    for (int resource = 0; resource < policy->resource_names.count; resource++) {
        unsigned kinds = resource < RESOURCE_VMEM ? 1U << PORTION_SHARE : 0;
        for (size_t i = 0; i < policy->n_queues; i++)
            kinds |= 1U << policy->queues[i].capacity.of[resource].kind |
                     1U << policy->queues[i].max_capacity.of[resource].kind;
        if ((kinds & 1U << PORTION_SHARE) && !(kinds & 1U << PORTION_AMOUNT))
            capacity.amount[resource] = SHARE_WHOLE;
    }
    return capacity;
}

void reader_validate(struct reader *reader) {
    const struct config *config = &reader->draft.config;
    AUTO_FREE struct queue_bounds *bounds =
        reader_allocated(reader, calloc(reader->n_queues, sizeof(*bounds)));
    if (!bounds)
        return;
    const struct resources capacity =
        is_cluster(reader) ? nominal_cluster_capacity(&config->policy) : config->node.capacity;
    policy_divide(&config->policy, &capacity, bounds);
    const struct validation validation = {reader, &config->policy, &capacity, bounds};

    check_settings(reader);
    check_scheduler(reader, &config->policy);
    check_letter_case(reader);
    reader_check_aliases(reader);
    reader_check_units(reader);
    check_children(&validation, &reader->root);
    /* Guarantees that rest on a refused value would only add errors that are not real. */
    const bool has_guarantees = !is_a_capacity_missing(reader);
    for (size_t i = 0; i < reader->n_queues; i++) {
        check_queue(&validation, reader->queue_sections[i]);
        if (has_guarantees)
            check_ceiling(&validation, reader->queue_sections[i]);
    }
    if (reader->errors.count > 0 || !knows_the_size(reader))
        return;
    for (size_t i = 0; i < reader->n_queues; i++)
        if (!reader->queue_sections[i]->first_child)
            check_holds_a_task(&validation, reader->queue_sections[i]);
}
