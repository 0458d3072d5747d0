/* Capacities: percentages, weights such as 2w, and lists such as [memory=4096,vcores=4]. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/hadoop/translation.h"
#include "config/config.h"

#define PERCENT ((double)SHARE_WHOLE / 100)
/* YARN lets siblings miss 100% by 0.05 points. */
#define TOTAL_TOLERANCE (SHARE_WHOLE / 2000)
#define AMOUNT_MAX 1e12

static const char *share_text(share_t share) {
    return number_text((double)share / PERCENT, "%");
}

static const char *amount_text(int resource, double amount) {
    return resource_is_bytes(resource) ? number_text(amount / MIB, "M")
                                       : number_text((double)nearest_integer(amount) / MILLI, "");
}

static int resource_of(struct translation *translation, struct property *source, char *name) {
    if (text_equal(name, "memory") || text_equal(name, "memory-mb"))
        return RESOURCE_MEMORY;
    if (text_equal(name, "vcores"))
        return RESOURCE_CPUS;
    char *slash = strrchr(name, '/');
    char *own_name = slash ? slash + 1 : name;
    config_fold_name(own_name);
    const bool is_plain =
        *own_name && own_name[strspn(own_name, "abcdefghijklmnopqrstuvwxyz0123456789-")] == '\0';
    const int resource =
        is_plain ? resource_intern(&translation->resource_names, own_name) : -EINVAL;
    if (resource < RESOURCE_FIRST_NAMED) {
        property_change(source, "%s is left out, since no resource can be called that here", name);
        return -EINVAL;
    }
    if (!text_equal(own_name, "gpu")) {
        block_set(&translation->node, scratch_format("resource.%s", own_name), "0");
        property_change(source, "set resource.%s in [node] to what the machine has", own_name);
    }
    return resource;
}

static bool parse_amount(int resource, const char *text, int64_t *ret) {
    double value;
    if (!java_number(text, "", &value))
        return resource_is_bytes(resource) && !parse_size(text, ret);
    if (value < 0 || value > AMOUNT_MAX)
        return false;
    *ret = nearest_integer(value * (double)(resource_is_bytes(resource) ? MIB : MILLI));
    return true;
}

/* Returns whether the entry is well formed. */
static bool carry_entry(struct translation *translation, struct property *source, char *entry,
                        struct block *block, const char *key, struct resources *amounts) {
    char *name = trimmed(strsep(&entry, "="));
    if (!entry)
        return false;
    const int resource = resource_of(translation, source, name);
    if (resource < 0)
        return true;
    const char *our_key = scratch_format("%s.%s", key, translation->resource_names.name[resource]);
    double value;
    if (parse_amount(resource, entry, &amounts->amount[resource]))
        block_set(block, our_key, amount_text(resource, (double)amounts->amount[resource]));
    else if (java_number(entry, "%", &value) && value >= 0 && value <= 100)
        block_set(block, our_key, number_text(value, "%"));
    else if (java_number(entry, "w", &value) && strchr(entry, 'w'))
        property_change(source, "the weight for %s alone is left out, so the queue has weight 1",
                        name);
    else
        return false;
    return true;
}

static bool is_list(const struct property *property) {
    return property && *trimmed(property->value) == '[';
}

static void carry_list(struct translation *translation, struct property *source,
                       struct block *block, const char *key, struct resources *amounts) {
    char *list = trimmed(source->value) + 1;
    char *end = strchr(list, ']');
    bool is_valid = end && end[1] == '\0';
    if (is_valid)
        *end = '\0';
    for (char *entry; is_valid && (entry = next_item(&list));)
        is_valid = carry_entry(translation, source, entry, block, key, amounts);
    if (!is_valid)
        property_refuse(translation->properties, source,
                        "this is not a list such as [memory=4096,vcores=4]");
}

static void read_capacity(struct translation *translation, struct hadoop_queue *queue) {
    struct property *capacity = queue->capacity;
    double value;
    if (is_list(capacity)) {
        carry_list(translation, capacity, &queue->block, "capacity", &queue->amounts);
    } else if (capacity && strchr(capacity->value, 'w') &&
               java_number(capacity->value, "w", &value) && value >= 0) {
        queue->weight = value;
        queue->share = value == 0 ? 0 : -1;
    } else if (property_number(translation->properties, capacity, 100, &value)) {
        queue->share = nearest_integer(value * PERCENT);
    }
}

struct siblings {
    share_t shares;
    double weights;
    bool have_lists;
};

static struct siblings fit_percentages(struct translation *translation,
                                       const struct hadoop_queue *parent) {
    struct siblings siblings = {0};
    struct hadoop_queue *largest = parent->first_child;
    for (struct hadoop_queue *child = parent->first_child; child; child = child->next_sibling) {
        siblings.shares += MAX(child->share, 0);
        siblings.weights += child->share >= 0 ? 0 : child->weight > 0 ? child->weight : 1;
        siblings.have_lists |= is_list(child->capacity);
        if (child->share > largest->share)
            largest = child;
    }
    const share_t excess = siblings.shares - SHARE_WHOLE;
    if (excess > TOTAL_TOLERANCE) {
        property_refuse(translation->properties, largest->capacity,
                        "with its siblings' it totals %s; lower them to 100%%",
                        share_text(siblings.shares));
    } else if (excess > 0) {
        largest->share -= excess;
        siblings.shares = SHARE_WHOLE;
        property_change(largest->capacity, "lowered to %s, so that the siblings total 100%%",
                        share_text(largest->share));
    }
    return siblings;
}

static void write_capacity(struct hadoop_queue *queue, const struct siblings *siblings) {
    double part = (double)queue->share / (double)SHARE_WHOLE;
    if (queue->share >= 0) {
        block_set(&queue->block, "capacity", share_text(queue->share));
        if (siblings->have_lists && queue->share > 0)
            property_change(
                queue->capacity,
                "it is a percentage of the parent here, not of what the siblings' amounts leave");
    } else {
        if (queue->weight > 0)
            block_set(&queue->block, "weight", number_text(MAX(queue->weight, 0.001), ""));
        const double rest = 1 - (double)siblings->shares / (double)SHARE_WHOLE;
        part = siblings->have_lists
                   ? -1
                   : rest * (queue->weight > 0 ? queue->weight : 1) / siblings->weights;
    }
    const double above = queue->parent->share_of_the_whole;
    queue->share_of_the_whole = part < 0 || above < 0 ? -1 : part * above;
}

static void carry_ceiling(struct translation *translation, struct hadoop_queue *queue) {
    struct property *ceiling = hadoop_queue_take(translation, queue, "maximum-capacity");
    double percent;
    if (is_list(ceiling))
        carry_list(translation, ceiling, &queue->block, "max-capacity", &(struct resources){0});
    else if (property_number(translation->properties, ceiling, 100, &percent) && percent < 100)
        block_set(&queue->block, "max-capacity", number_text(percent, "%"));
}

void carry_capacities(struct translation *translation, struct hadoop_queue *parent) {
    for (struct hadoop_queue *child = parent->first_child; child; child = child->next_sibling)
        read_capacity(translation, child);
    const struct siblings siblings = fit_percentages(translation, parent);
    for (struct hadoop_queue *child = parent->first_child; child; child = child->next_sibling) {
        write_capacity(child, &siblings);
        carry_ceiling(translation, child);
    }
}

static bool cap_user_by_amounts(const struct translation *translation, struct hadoop_queue *queue,
                                double factor) {
    bool has_amounts = false;
    for (int resource = 0; resource < translation->resource_names.count; resource++) {
        if (queue->amounts.amount[resource] == 0)
            continue;
        has_amounts = true;
        block_set(&queue->block,
                  scratch_format("user-max.%s", translation->resource_names.name[resource]),
                  amount_text(resource, (double)queue->amounts.amount[resource] * factor));
    }
    return has_amounts;
}

void carry_user_limit_factor(struct translation *translation, struct hadoop_queue *queue,
                             struct property *factor) {
    static const char becomes[] = "it becomes user-max, which does not follow a later change of "
                                  "capacity and refuses a task that is larger";
    double value;
    if (!factor)
        list_add(&translation->remarks,
                 "where user-limit-factor is not set, one user may borrow beyond the queue's "
                 "guarantee; set user-max to prevent that");
    if (!property_number(translation->properties, factor, INT32_MAX, &value))
        return;

    const double percent = 100 * value * queue->share_of_the_whole;
    if (cap_user_by_amounts(translation, queue, value)) {
        property_change(factor, "%s", becomes);
    } else if (percent <= 0) {
        property_drop(factor, "it gives %s no fixed share; set user-max", queue->path);
    } else if (percent < 100) {
        block_set(&queue->block, "user-max", number_text(percent, "%"));
        property_change(factor, "%s", becomes);
    }
}
