/* capsched import-hadoop: the capacity scheduler's XML in, a capsched.conf out. */
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/hadoop/translation.h"
#include "cli/verbs/verbs.h"
#include "config/config.h"

#define ON_EVENTS "scheduling follows events, not a timer"
#define ACLS_ARE_OFF "ACLs are turned off"

/* For settings that nothing carried over. The first whose text is in the key applies. */
static const struct {
    const char *text;
    const char *reason;
} reasons[] = {
    {"am-resource-percent", "there are no application masters"},
    {"resource-calculator", "every resource counts, and shares go by the dominant one"},
    {"locality", "tasks are not placed by where their data is"},
    {"heartbeat", "scheduling follows events, not heartbeats"},
    {"poll-interval", ON_EVENTS},
    {"reclaimCapacity.interval", ON_EVENTS},
    {"scheduling-interval", ON_EVENTS},
    {"monitoring_interval", ON_EVENTS},
    {"node-label", "there are no node labels"},
    {"auto-create-child-queue", "queues exist only in the configuration"},
    {"auto-queue-creation", "queues exist only in the configuration"},
    {"capacity.maximum-applications", "there is no limit across queues; set max-jobs for a queue"},
    {"maximum-system-jobs", "there is no limit across queues; set max-jobs for a queue"},
    {"max-parallel-apps", "running jobs are limited by resources, not by number; see user-max"},
    {"active-tasks", "a waiting job costs the same whatever its number of tasks"},
    {"init-accept-jobs-factor", "set max-jobs or max-jobs-per-user to limit waiting jobs"},
    {"maximum-allocation", "only max-task-memory, in [scheduler], limits the size of a task"},
    {"vmem", "address space is limited only on request; see vmem-ratio"},
    {"acl_application_max_priority",
     "anyone may give their own jobs any priority, where priorities = yes"},
    {"queue-mappings-override", "default-for applies only to jobs that name no queue"},
    {"acl_submit_jobs", "YARN does not read it either; to restrict who may submit, rename it to "
                        "acl_submit_applications"},
    {"acl_administer_jobs", "YARN does not read it either; its key is acl_administer_queue"},
    {"acl_administer_queues", "YARN does not read it either; its key is acl_administer_queue"},
    {"acl_submit_applications", ACLS_ARE_OFF},
    {"acl_administer_queue", ACLS_ARE_OFF},
    {"acl-submit-job", "it is not of a listed queue, or " ACLS_ARE_OFF},
    {"acl-administer-jobs", "it is not of a listed queue, or " ACLS_ARE_OFF},
};

/* The deepest queue whose prefix the name has, or NULL. */
static const struct hadoop_queue *queue_of(const struct translation *translation,
                                           const char *name) {
    const struct hadoop_queue *found = NULL;
    for (const struct hadoop_queue *queue = &translation->root; queue; queue = queue->next)
        if (queue->prefix && text_after(name, queue->prefix))
            found = queue;
    return found;
}

static const char *reason_for_dropping(const struct translation *translation, const char *name) {
    const struct hadoop_queue *queue = queue_of(translation, name);
    /* A queue's own name must not choose the reason. */
    const char *key = queue ? text_after(name, queue->prefix) : name;
    const bool may_be_unlisted = queue ? strchr(key, '.') &&
                                             !text_after(key, "accessible-node-labels.") &&
                                             !text_after(key, "auto-")
                                       : strstr(name, "scheduler.queue.") != NULL;
    if (may_be_unlisted)
        return "capsched has no such setting, or its queue is not listed";
    for (size_t i = 0; i < ARRAY_SIZE(reasons); i++)
        if (strstr(key, reasons[i].text))
            return reasons[i].reason;
    return queue && queue->first_child ? "it does not apply to a queue that has children"
                                       : "capsched has no such setting";
}

static void print_differences(const struct translation *translation) {
    for (struct property *property = translation->properties->first; property;
         property = property->next) {
        if (!property->is_used && !property->verdict)
            property_drop(property, "%s", reason_for_dropping(translation, property->name));
        /* The value of a setting that we do not know may be a password. */
        if (property->verdict)
            print_note("%s:%lu: %s %s: %s", property->file, property->line, property->verdict,
                       property->name, property->reason);
    }
    for (char **remark = translation->remarks; remark && *remark; remark++)
        print_note("changed: %s", *remark);
}

/* What Hadoop would refuse too, such as a maximum below the capacity, shows up here. */
static bool is_valid(const char *text) {
    const struct config_machine any_machine = {"node", 1024 * MILLI, 1024 * GIB, NULL};
    const struct config_options options = {.machine = &any_machine};
    AUTO(config_free) struct config *config = NULL;
    struct config_report report;
    const int r = config_parse("", text, strlen(text), &options, &config, &report);
    for (char **error = report.errors; error && *error; error++)
        (void)print_failure("These settings make no valid configuration:%s", strchr(*error, ' '));
    if (r == -ENOMEM)
        (void)print_failure("Cannot check the result: %s.", strerror(-r));
    config_report_clear(&report);
    return r == 0;
}

static int translate(struct properties *properties) {
    __attribute__((cleanup(translation_clear))) struct translation translation;
    translation_init(&translation, properties);
    const bool has_queues = translate_yarn(&translation) || translate_mapred(&translation);
    if (properties->has_errors)
        return EXIT_FAILURE;
    if (!has_queues)
        return print_failure(
            "Found neither yarn.scheduler.capacity.root.queues nor any mapred.capacity-scheduler "
            "setting. Name the capacity-scheduler.xml that defines the queues.");

    const char *text = translation_text(&translation);
    if (!is_valid(text))
        return EXIT_FAILURE;
    fputs(text, stdout);
    (void)fflush(stdout);
    print_differences(&translation);
    return EXIT_SUCCESS;
}

static int run_import(const struct invocation *invocation) {
    __attribute__((cleanup(properties_clear))) struct properties properties = {0};
    for (int i = 0; i < invocation->n_arguments; i++)
        if (!properties_read(&properties, invocation->arguments[i]))
            return EXIT_FAILURE;
    return translate(&properties);
}

const struct verb verb_import_hadoop = {
    .name = "import-hadoop",
    .arguments = "FILE...",
    .min_arguments = 1,
    .max_arguments = ARGUMENTS_ANY,
    .summary = "Turn a Hadoop capacity-scheduler.xml into a configuration",
    .description =
        "Reads the files as Hadoop does, a later one overriding an earlier, and writes a "
        "capsched.conf to standard output. It takes both YARN's keys and the older "
        "mapred.* ones; add yarn-site.xml or mapred-site.xml for the settings that they "
        "hold. Each setting that is dropped, or whose meaning changes, is listed on "
        "standard error.",
    .example = "capsched import-hadoop capacity-scheduler.xml yarn-site.xml > capsched.conf",
    .run = run_import,
};
