/* The keys of Hadoop 0.20 and 1.x: flat queues under mapred.capacity-scheduler. */
#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/hadoop/translation.h"

#define PREFIX "mapred.capacity-scheduler."
#define BYTES_MAX 1e18

static void add_queue(struct translation *translation, const char *name, struct property *source) {
    (void)hadoop_queue_add(translation, &translation->root, name,
                           scratch_format(PREFIX "queue.%s.", name), source);
}

static bool has_queue(const struct translation *translation, const char *name) {
    for (const struct hadoop_queue *queue = translation->root.next; queue; queue = queue->next)
        if (text_equal(queue->hadoop_name, name))
            return true;
    return false;
}

/* The list of queues is in mapred-site.xml. Without it, each queue that has a setting exists. */
static bool find_queues(struct translation *translation) {
    struct property *names = property_take(translation->properties, "mapred.queue.names");
    char *list = names ? trimmed(names->value) : NULL;
    for (const char *name; (name = next_item(&list));)
        add_queue(translation, name, names);
    if (names)
        return true;

    struct property *any = NULL;
    for (struct property *property = translation->properties->first; property;
         property = property->next) {
        any = text_after(property->name, PREFIX) ? property : any;
        const char *rest = text_after(property->name, PREFIX "queue.");
        const char *dot = rest ? strrchr(rest, '.') : NULL;
        const char *name = dot ? scratch_keep(strndup(rest, (size_t)(dot - rest))) : "";
        if (*name && !has_queue(translation, name))
            add_queue(translation, name, property);
    }
    if (any && translation->n_queues == 0)
        add_queue(translation, "default", any);
    return any;
}

/* The keys that a queue and the defaults have in common. Returns whether there is a deadline. */
static bool carry_common(struct translation *translation, const char *prefix, struct block *block) {
    struct properties *properties = translation->properties;
    const bool has_user_limit =
        carry_number(translation, property_take(properties, "%sminimum-user-limit-percent", prefix),
                     block, (struct conversion){"min-user-share", "%", 0, 100});
    if (!has_user_limit && block == &translation->defaults)
        block_set(block, "min-user-share", "100%");
    (void)carry_boolean(translation, property_take(properties, "%ssupports-priority", prefix),
                        block, "priorities");
    (void)carry_number(translation,
                       property_take(properties, "%smaximum-initialized-jobs-per-user", prefix),
                       block, (struct conversion){"init-jobs-per-user", "", 1, 10000});
    return carry_number(translation, property_take(properties, "%sreclaim-time-limit", prefix),
                        block, (struct conversion){"reclaim-within", "s", 0, INT32_MAX});
}

static void carry_acls(struct translation *translation, struct hadoop_queue *queue) {
    struct properties *properties = translation->properties;
    bool are_enabled;
    if (property_boolean(properties, property_take(properties, "mapred.acls.enabled"),
                         &are_enabled) &&
        !are_enabled)
        return;
    struct property *submit =
        property_take(properties, "mapred.queue.%s.acl-submit-job", queue->hadoop_name);
    if (submit) {
        AUTO(strings_free) char **people = NULL;
        acl_read(submit, &people);
        block_set_people(&queue->block, "submit-acl", people);
    }
    carry_admin_acl(
        property_take(properties, "mapred.queue.%s.acl-administer-jobs", queue->hadoop_name),
        &queue->block, NULL);
}

static void carry_general(struct translation *translation) {
    struct properties *properties = translation->properties;
    struct block *scheduler = &translation->scheduler;
    (void)carry_number(translation, property_take(properties, PREFIX "init-worker-threads"),
                       scheduler, (struct conversion){"init-workers", "", 1, 64});
    (void)carry_number(translation, property_take(properties, PREFIX "task.limit.maxpmem"),
                       scheduler, (struct conversion){"max-task-memory", "B", 1, BYTES_MAX});
    (void)carry_number(translation, property_take(properties, "mapred.task.limit.maxvmem"),
                       scheduler, (struct conversion){"max-task-vmem", "B", 1, BYTES_MAX});

    struct block *node = &translation->node;
    (void)carry_number(translation,
                       property_take(properties, "mapred.tasktracker.map.tasks.maximum"), node,
                       (struct conversion){"resource.map-slot", "", 0, 1e6});
    (void)carry_number(translation,
                       property_take(properties, "mapred.tasktracker.reduce.tasks.maximum"), node,
                       (struct conversion){"resource.reduce-slot", "", 0, 1e6});
    (void)carry_number(
        translation,
        property_take(properties, "mapred.tasktracker.taskmemorymanager.monitoring-interval"), node,
        (struct conversion){"monitor-interval", "ms", 10, 3.6e6});
}

bool translate_mapred(struct translation *translation) {
    if (!find_queues(translation))
        return false;
    carry_general(translation);
    const bool has_default_deadline =
        carry_common(translation, PREFIX "default-", &translation->defaults);

    /* Hadoop renamed guaranteed-capacity to capacity when it dropped reclaim, so the old key shows
     * that reclaim was in use. */
    bool had_reclaim = has_default_deadline;
    for (struct hadoop_queue *queue = translation->root.next; queue; queue = queue->next) {
        queue->capacity = hadoop_queue_take(translation, queue, "capacity");
        if (!queue->capacity &&
            (queue->capacity = hadoop_queue_take(translation, queue, "guaranteed-capacity")))
            had_reclaim = true;
    }
    if (translation->root.first_child)
        carry_capacities(translation, &translation->root);

    for (struct hadoop_queue *queue = translation->root.next; queue; queue = queue->next) {
        had_reclaim |= carry_common(translation, queue->prefix, &queue->block);
        struct property *factor = hadoop_queue_take(translation, queue, "user-limit-factor");
        struct property *default_factor =
            property_take(translation->properties, PREFIX "default-user-limit-factor");
        if (factor || default_factor)
            carry_user_limit_factor(translation, queue, factor ? factor : default_factor);
        carry_acls(translation, queue);
        carry_state(
            translation,
            property_take(translation->properties, "mapred.queue.%s.state", queue->hadoop_name),
            &queue->block);
    }
    if (!had_reclaim)
        list_add(&translation->remarks, "borrowed capacity is taken back within reclaim-within "
                                        "(5min), which Hadoop after 0.20.0 never did");
    return true;
}
