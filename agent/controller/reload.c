#include "agent/controller/reload.h"

#include "agent/controller/attempt.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/health.h"
#include "base/array.h"
#include "base/text.h"

struct reloader {
    struct work work;
    struct controller *controller;
    struct worker *worker;
    struct list reading; /* requests that the present read answers */
    struct list next;    /* those that came since it began */
    bool is_reading;
    bool is_wanted_again;

    struct resource_names names;
    struct config *config;
    struct config_report report;
    int result;
};

static void log_report(int result, const struct config_report *report, const char *consequence) {
    for (char *const *line = report->warnings; line && *line; line++)
        log_message(LOG_WARNING, "%s", *line);
    for (char *const *line = report->errors; line && *line; line++)
        log_message(LOG_ERR, "%s", *line);
    if (result < 0)
        log_event(EVENT_CONFIG_REFUSED, NULL, "Refusing the configuration (%s). %s",
                  report->errors ? report->errors[0] : strerror(-result), consequence);
}

int reload_read_first(const char *path, const struct resource_names *names_in_use,
                      struct config **ret_config) {
    struct config_report report = {0};
    const int r = config_load(path, names_in_use, ret_config, &report);
    log_report(r, &report, "The agent cannot start; tasks that run are not affected.");
    config_report_clear(&report);
    return r;
}

int reload_declare_node(struct controller *controller, const struct config *config) {
    struct sched_node_spec spec = {.name = controller->node_name,
                                   .capacity = config->node.capacity};
    for (int i = 0; i < RESOURCE_MAX; i++)
        spec.is_devices[i] = config->node.device_files[i] != NULL;
    return sched_node_put(controller->sched, &spec, &controller->sched_node);
}

/* From the configured capacity, not the core's: a drained node keeps its settings. */
static int set_shares(struct controller *controller) {
    const struct policy *policy = &controller->config->policy;
    const struct resources *capacity = &controller->config->node.capacity;
    AUTO_FREE struct queue_bounds *bounds = calloc(policy->n_queues, sizeof(*bounds));
    AUTO_FREE struct queue_share *shares = calloc(policy->n_queues, sizeof(*shares));
    if (!bounds || !shares)
        return -ENOMEM;
    policy_divide(policy, capacity, bounds);
    for (size_t i = 0; i < policy->n_queues; i++) {
        const int64_t ceiling = bounds[i].ceiling.amount[RESOURCE_CPUS];
        shares[i] = (struct queue_share){
            .path = policy->queues[i].path,
            .guaranteed_cpus_milli = bounds[i].guarantee.amount[RESOURCE_CPUS],
            .guaranteed_memory_bytes = bounds[i].guarantee.amount[RESOURCE_MEMORY],
            .ceiling_cpus_milli = ceiling < capacity->amount[RESOURCE_CPUS] ? ceiling : UNLIMITED,
        };
    }
    return node_set_shares(controller->node, shares, policy->n_queues);
}

int reload_set_shares(struct controller *controller) {
    const int r = set_shares(controller);
    return r < 0 ? log_errno(r, "Cannot give the queues their shares in the kernel") : 0;
}

/* A grant is a position in the list, so a held device must keep its position. */
static int check_devices(const struct controller *controller, const struct attempt *attempt,
                         struct reloader *reloader) {
    struct sched_run_state placement;
    sched_run_get_state(attempt->run, &placement);
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        char *const *before = controller->config->node.device_files[resource];
        char *const *after = reloader->config->node.device_files[resource];
        for (size_t i = 0; before && before[i]; i++) {
            const bool is_held = placement.devices.mask[resource] >> i & 1;
            if (!is_held || (i < strings_count(after) && text_equal(before[i], after[i])))
                continue;
            AUTO_FREE char *error =
                text_format("devices.%s: %s is held by %s, so it must stay entry %zu of the list. "
                            "Keep its place, or drain the node first",
                            controller_names(controller)->name[resource], before[i],
                            attempt_label(attempt).text, i + 1);
            return error && strings_append(&reloader->report.errors, error) == 0 ? -EINVAL
                                                                                 : -ENOMEM;
        }
    }
    return 0;
}

static int apply(struct controller *controller, struct reloader *reloader) {
    int r = 0;
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        if (r == 0 && attempt->run)
            r = check_devices(controller, attempt, reloader);
    if (r == 0)
        r = sched_set_policy(controller->sched, &reloader->config->policy);
    if (r < 0)
        return r;
    /* From here the core borrows the new configuration, so there is no way back. */
    struct config *old = controller->config;
    controller->config = reloader->config;
    reloader->config = old; /* freed once the node has let go of it */
    r = reload_declare_node(controller, controller->config);
    if (r < 0)
        log_errno(r, "Cannot change the node's capacity");
    node_set_config(controller->node, controller->config);
    if (reload_set_shares(controller) < 0)
        (void)strings_append(
            &reloader->report.warnings,
            "The kernel's shares could not be set; the agent's log has the cause.");
    if (!text_equal(controller->config->node.name, controller->node_name))
        (void)strings_append(&reloader->report.warnings,
                             "The node's new name takes effect when the agent restarts.");
    health_reconfigure(controller);
    dispatch_soon(controller);
    log_event(
        EVENT_RELOADED, NULL, "Applied the configuration: %zu queues share %s.",
        controller->config->policy.n_queues,
        format_resources(controller_names(controller), &controller->config->node.capacity).text);
    return 0;
}

static void read_config(struct work *work) {
    struct reloader *reloader = CONTAINER_OF(work, struct reloader, work);
    reloader->result = config_load(reloader->controller->config_path, &reloader->names,
                                   &reloader->config, &reloader->report);
}

static void answer(struct reloader *reloader, struct list *requests) {
    LIST_FOREACH (struct reload_request, request, requests, link) {
        list_remove(&request->link);
        request->done(request, reloader->result, &reloader->report);
    }
}

static void finish_reading(struct work *work, bool abandoned) {
    struct reloader *reloader = CONTAINER_OF(work, struct reloader, work);
    if (abandoned)
        reloader->result = -ECANCELED;
    if (reloader->result == 0)
        reloader->result = apply(reloader->controller, reloader);
    if (!abandoned)
        log_report(reloader->result, &reloader->report, "The old one stays in force.");
    answer(reloader, &reloader->reading);
    config_free(MOVE(reloader->config));
    config_report_clear(&reloader->report);
    reloader->report = (struct config_report){0};
    reloader->is_reading = false;
    if (abandoned)
        answer(reloader, &reloader->next);
    else if (reloader->is_wanted_again)
        reload(reloader->controller, NULL);
}

void reload(struct controller *controller, struct reload_request *request) {
    struct reloader *reloader = controller->reloader;
    if (request)
        list_append(&reloader->next, &request->link);
    reloader->is_wanted_again = reloader->is_reading;
    if (reloader->is_reading)
        return;
    list_splice(&reloader->reading, &reloader->next);
    reloader->names = *controller_names(controller);
    const int r = worker_submit(reloader->worker, &reloader->work);
    reloader->is_reading = r == 0;
    if (r < 0) {
        reloader->result = log_errno(r, "Cannot read the configuration");
        answer(reloader, &reloader->reading);
    }
}

int reloader_new(struct controller *controller) {
    struct reloader *reloader = calloc(1, sizeof(*reloader));
    if (!reloader)
        return -ENOMEM;
    reloader->work = (struct work){.run = read_config, .done = finish_reading};
    reloader->controller = controller;
    list_init(&reloader->reading);
    list_init(&reloader->next);
    controller->reloader = reloader;
    return worker_new(controller->event, 1, &reloader->worker);
}

void reloader_free(struct reloader *reloader) {
    if (reloader)
        worker_free(reloader->worker);
    free(reloader);
}
