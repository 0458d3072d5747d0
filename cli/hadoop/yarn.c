/* YARN's keys: a tree of queues under yarn.scheduler.capacity.root. */
#include "cli/hadoop/yarn.h"

#include "base/text.h"
#include "cli/format/output.h"

#define PREEMPTION "yarn.resourcemanager.monitor.capacity.preemption."
#define MEGABYTES_MAX 1e12

/* NOLINTNEXTLINE(misc-no-recursion): hadoop_queue_add() limits the length of a path */
static void find_children(struct translation *translation, struct hadoop_queue *parent) {
    struct property *names = hadoop_queue_take(translation, parent, "queues");
    char *list = names ? trimmed(names->value) : NULL;
    for (const char *name; (name = next_item(&list));) {
        struct hadoop_queue *child = hadoop_queue_add(
            translation, parent, name, scratch_format("%s%s.", parent->prefix, name), names);
        if (!child)
            return;
        child->capacity = hadoop_queue_take(translation, child, "capacity");
        if (!child->capacity)
            property_change(
                names, "%s has no capacity, so it gets a part of what its siblings leave", name);
        find_children(translation, child);
    }
}

static void carry_lifetime(struct translation *translation, struct property *lifetime,
                           struct block *block, const char *key) {
    if (carry_number(translation, lifetime, block, (struct conversion){key, "s", 1, INT32_MAX}))
        property_change(
            lifetime,
            "it becomes %s, which counts a task's running time, not the time since submission",
            key);
}

/* What YARN passes down the tree, as we do. The root's goes to [defaults]. */
static void carry_inherited(struct translation *translation, const struct hadoop_queue *queue,
                            struct block *block) {
    carry_state(translation, hadoop_queue_take(translation, queue, "state"), block);
    carry_lifetime(translation,
                   hadoop_queue_take(translation, queue, "maximum-application-lifetime"), block,
                   "max-time");
    carry_lifetime(translation,
                   hadoop_queue_take(translation, queue, "default-application-lifetime"), block,
                   "default-time");

    struct property *protection = hadoop_queue_take(translation, queue, "disable_preemption");
    bool is_protected;
    if (!property_boolean(translation->properties, protection, &is_protected))
        return;
    block_set(block, "preemptible", is_protected ? "no" : "yes");
    if (is_protected)
        property_change(protection,
                        "it becomes preemptible = no, with which the queue cannot borrow");
}

static void carry_leaf(struct translation *translation, struct hadoop_queue *queue) {
    struct block *block = &queue->block;
    const bool has_user_limit = carry_number(
        translation, hadoop_queue_take(translation, queue, "minimum-user-limit-percent"), block,
        (struct conversion){"min-user-share", "%", 0, 100});
    struct property *ordering = hadoop_queue_take(translation, queue, "ordering-policy");
    if (ordering && text_equal(trimmed(ordering->value), "fair") && !has_user_limit) {
        block_set(block, "min-user-share", "0%");
        property_change(
            ordering, "it becomes min-user-share = 0%%, which is fair among users, not among jobs");
    } else if (ordering && !text_equal(trimmed(ordering->value), "fifo")) {
        property_drop(ordering, "a user's jobs go in the order of submission");
    }

    struct property *factor = hadoop_queue_take(translation, queue, "user-limit-factor");
    carry_user_limit_factor(
        translation, queue,
        factor ? factor : property_take(translation->properties, YARN_PREFIX "user-limit-factor"));
    (void)carry_number(translation, hadoop_queue_take(translation, queue, "maximum-applications"),
                       block, (struct conversion){"max-jobs", "", 0, INT32_MAX});
}

static void carry_preemption(struct translation *translation) {
    struct properties *properties = translation->properties;
    struct property *monitor =
        property_take(properties, "yarn.resourcemanager.scheduler.monitor.enable");
    bool is_on = true;
    (void)property_boolean(properties, monitor, &is_on);
    struct property *observe = property_take(properties, PREEMPTION "observe_only");
    if (is_on) {
        bool only_observes = false;
        if (property_boolean(properties, observe, &only_observes))
            block_set(&translation->scheduler, "observe-only", only_observes ? "yes" : "no");
        if (!only_observes)
            list_add(
                &translation->remarks,
                "borrowed capacity is taken back within reclaim-within (5min), where YARN "
                "preempts only if told to, and by no deadline; observe-only = yes turns that off");
    } else {
        block_set(&translation->scheduler, "observe-only", "yes");
        property_change(
            monitor,
            "it becomes observe-only = yes; remove that to have guarantees kept by a deadline");
    }
    (void)carry_number(translation, property_take(properties, PREEMPTION "max_wait_before_kill"),
                       &translation->defaults, (struct conversion){"grace", "ms", 0, INT32_MAX});
}

static void carry_general(struct translation *translation) {
    struct properties *properties = translation->properties;
    (void)carry_number(translation,
                       property_take(properties, "yarn.nodemanager.resource.cpu-vcores"),
                       &translation->node, (struct conversion){"cpus", "", 1, 1e6});
    (void)carry_number(translation,
                       property_take(properties, "yarn.nodemanager.resource.memory-mb"),
                       &translation->node, (struct conversion){"memory", "M", 1, MEGABYTES_MAX});
    (void)carry_number(
        translation, property_take(properties, "yarn.scheduler.maximum-allocation-mb"),
        &translation->scheduler, (struct conversion){"max-task-memory", "M", 1, MEGABYTES_MAX});
    (void)carry_number(
        translation, property_take(properties, "yarn.scheduler.minimum-allocation-mb"),
        &translation->scheduler, (struct conversion){"memory-quantum", "M", 1, MEGABYTES_MAX});
    if (!carry_number(translation,
                      property_take(properties, YARN_PREFIX "minimum-user-limit-percent"),
                      &translation->defaults, (struct conversion){"min-user-share", "%", 0, 100}))
        block_set(&translation->defaults, "min-user-share", "100%");

    struct property *priority = property_take(properties, "yarn.cluster.max-application-priority");
    double highest;
    if (property_number(properties, priority, INT32_MAX, &highest) && highest > 0) {
        block_set(&translation->defaults, "priorities", "yes");
        property_change(priority, "it becomes priorities = yes, with no highest priority");
    }
    carry_preemption(translation);
}

static void accept_whole(struct translation *translation, const char *key) {
    struct property *property = hadoop_queue_take(translation, &translation->root, key);
    double percent;
    if (property && !(java_number(property->value, "f", &percent) && percent == 100))
        property_drop(property, "the root is always the whole");
}

bool translate_yarn(struct translation *translation) {
    struct hadoop_queue *root = &translation->root;
    root->prefix = YARN_PREFIX "root.";
    find_children(translation, root);
    if (!root->first_child)
        return false;

    carry_general(translation);
    accept_whole(translation, "capacity");
    accept_whole(translation, "maximum-capacity");
    for (struct hadoop_queue *queue = root; queue; queue = queue->next) {
        if (queue->first_child)
            carry_capacities(translation, queue);
        else
            carry_leaf(translation, queue);
        carry_inherited(translation, queue, queue == root ? &translation->defaults : &queue->block);
    }
    yarn_carry_acls(translation);
    yarn_carry_mappings(translation);
    yarn_carry_user_weights(translation);
    return true;
}
