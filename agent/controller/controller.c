#include "agent/controller/controller.h"

#include "agent/controller/attempt.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/health.h"
#include "agent/controller/initializer.h"
#include "agent/controller/recover.h"
#include "agent/controller/reload.h"
#include "agent/controller/save.h"
#include "agent/controller/tokens.h"
#include "base/file.h"
#include "base/text.h"

#include <fcntl.h>

static void on_started(void *userdata, const struct attempt_status *status) {
    struct attempt *attempt = attempt_by_id(userdata, status->id);
    if (attempt)
        attempt_started(userdata, attempt, status);
}

static void on_stopping(void *userdata, const struct attempt_status *status) {
    struct attempt *attempt = attempt_by_id(userdata, status->id);
    if (attempt)
        attempt_stopping(userdata, attempt, status);
}

static void on_stuck(void *userdata, const struct attempt_status *status) {
    struct attempt *attempt = attempt_by_id(userdata, status->id);
    if (attempt)
        attempt_stuck(userdata, attempt);
}

static void on_ended(void *userdata, const struct attempt_outcome *outcome) {
    struct controller *controller = userdata;
    struct attempt *attempt = attempt_by_id(controller, outcome->id);
    if (attempt)
        attempt_ended(controller, attempt, outcome);
    else
        node_forget(controller->node, outcome->id); /* the last agent saved it */
}

static void on_pressure(void *userdata, bool short_of_memory) {
    struct controller *controller = userdata;
    health_set_pressure(controller, short_of_memory);
}

static void on_leftover(void *userdata, const char *queue, int64_t memory_bytes) {
    struct controller *controller = userdata;
    const int r =
        sched_node_set_leftover(controller->sched, controller->sched_node, queue, memory_bytes);
    if (r < 0)
        log_errno(r, "Cannot book the files that tasks of queue %s left in memory", queue);
    dispatch_soon(controller);
}

static void on_fault_changed(void *userdata) {
    health_review(userdata);
}

static const struct node_events node_events = {
    .found = recover_found,
    .started = on_started,
    .stopping = on_stopping,
    .stuck = on_stuck,
    .ended = on_ended,
    .pressure = on_pressure,
    .leftover = on_leftover,
    .fault_changed = on_fault_changed,
};

static int read_boot_id(struct controller *controller) {
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    const ssize_t length = file_read_into(AT_FDCWD, path, controller->boot_id, BOOT_ID_SIZE);
    if (length < 0)
        return log_errno((int)length, "Cannot read %s", path);
    controller->boot_id[strcspn(controller->boot_id, "\n")] = '\0';
    return 0;
}

static int make_parts(struct controller *controller) {
    controller->node_name = strdup(controller->config->node.name);
    int r = controller->node_name ? 0 : -ENOMEM;
    if (r == 0)
        r = sched_new(&controller->config->policy, &controller->sched);
    if (r == 0)
        r = reload_declare_node(controller, controller->config);
    if (r == 0)
        r = dispatcher_new(controller);
    if (r == 0)
        r = saver_new(controller);
    if (r == 0)
        r = initializer_new(controller);
    if (r == 0)
        r = reloader_new(controller);
    if (r == 0)
        r = health_new(controller);
    if (r == 0)
        r = tokens_new(&controller->tokens);
    return r < 0 ? log_errno(r, "Cannot start") : 0;
}

int controller_new(sd_event *event, const char *config_path, const char *state_directory,
                   struct controller **ret_controller) {
    AUTO(controller_free) struct controller *controller = calloc(1, sizeof(*controller));
    if (!controller)
        return log_errno(-ENOMEM, "Cannot start");
    controller->event = event;
    controller->config_path = config_path;
    list_init(&controller->due_dependencies);

    struct resource_names names_in_use;
    int r = read_boot_id(controller);
    if (r == 0)
        r = store_open(event, state_directory, &controller->store);
    if (r == 0)
        r = recover_resource_names(controller->store, &names_in_use);
    if (r == 0)
        r = reload_read_first(config_path, &names_in_use, &controller->config);
    if (r == 0)
        r = make_parts(controller);
    if (r == 0)
        r = recover_jobs(controller);
    if (r == 0)
        r = node_new(event, state_directory, controller->config, &node_events, controller,
                     &controller->node);
    if (r == 0)
        r = reload_set_shares(controller);
    if (r == 0)
        r = recover_attempts(controller);
    if (r < 0)
        return r;

    save_begin(controller);
    health_reconfigure(controller);
    dispatch_soon(controller);
    *ret_controller = MOVE(controller);
    return 0;
}

void controller_free(struct controller *controller) {
    if (!controller)
        return;
    if (controller->saver)
        save_last(controller);
    reloader_free(controller->reloader);
    initializer_stop(controller->initializer);
    health_free(controller->health);
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        attempt_remove(controller, attempt);
    HASH_FOREACH (struct job, job, &controller->jobs, by_id)
        job_free(controller, job);
    hash_clear(&controller->attempts);
    hash_clear(&controller->tasks);
    hash_clear(&controller->jobs);
    hash_clear(&controller->owners);

    node_free(controller->node);
    tokens_free(controller->tokens);
    statistics_release(&controller->statistics);
    sd_event_source_disable_unref(controller->summary_timer);
    initializer_free(controller->initializer);
    saver_free(controller->saver);
    dispatcher_free(controller->dispatcher);
    sched_free(controller->sched);
    store_free(controller->store);
    config_free(controller->config);
    free(controller->node_name);
    free(controller);
}
