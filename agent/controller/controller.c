#include "agent/controller/controller.h"

#include "agent/controller/account-check.h"
#include "agent/controller/announce.h"
#include "agent/controller/dispatch.h"
#include "agent/controller/host.h"
#include "agent/controller/launch-loader.h"
#include "agent/controller/notices.h"
#include "agent/controller/private.h"
#include "agent/controller/queue-history.h"
#include "agent/controller/recent-use.h"
#include "agent/controller/reconfigure.h"
#include "agent/controller/recover.h"
#include "agent/controller/save.h"
#include "agent/controller/start-time.h"
#include "agent/controller/tokens.h"
#include "base/clock.h"

static int make_parts(struct controller *controller) {
    int r = sched_new(&controller->config->policy, &controller->sched);
    if (r == 0)
        r = dispatcher_new(controller);
    if (r == 0)
        r = saver_new(controller);
    if (r == 0)
        r = launch_loader_new(controller);
    if (r == 0)
        r = announcer_new(controller);
    if (r == 0)
        r = storage_new(controller);
    if (r == 0)
        r = notices_new(controller);
    if (r == 0)
        r = account_checks_new(controller);
    if (r == 0)
        r = recent_use_init(controller);
    if (r == 0)
        r = queue_history_new(controller);
    if (r == 0)
        r = start_times_init(controller);
    return r < 0 ? r : tokens_new(&controller->tokens);
}

int controller_new(const struct context *context, struct store *store,
                   const struct controller_options *options, void *userdata,
                   struct controller **ret_controller) {
    AUTO(controller_free) struct controller *controller = malloc(sizeof(*controller));
    if (!controller)
        return log_errno(-ENOMEM, "Cannot set up the scheduler");
    *controller = (struct controller){
        .context = context,
        .event = context->event,
        .config = context->config,
        .store = store,
        .options = options,
        .userdata = userdata,
        .settings = json_object(),
        .statistics.started_realtime = now_realtime(),
    };
    list_init(&controller->hosts);
    list_init(&controller->unsettled_hosts);
    list_init(&controller->due_dependencies);

    const int r = controller->settings ? make_parts(controller) : -ENOMEM;
    if (r < 0)
        return log_errno(r, "Cannot set up the scheduler");
    *ret_controller = MOVE(controller);
    return 0;
}

void controller_free(struct controller *controller) {
    if (!controller)
        return;
    recovery_free(controller->recovery);
    if (controller->saver)
        save_last(controller);
    launch_loader_stop(controller->launch_loader);
    notices_free(controller->notices);
    account_checks_free(controller->account_checks);
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        attempt_remove(controller, attempt);
    HASH_FOREACH (struct job, job, &controller->jobs, by_id)
        job_free(controller, job);
    LIST_FOREACH (struct host, host, &controller->hosts, link)
        host_free(host);
    hash_clear(&controller->attempts);
    hash_clear(&controller->tasks);
    hash_clear(&controller->jobs);
    hash_clear(&controller->owners);
    hash_clear(&controller->watches);
    hash_clear(&controller->hosts_by_name);

    for (int i = 0; i < OPERATION_COUNT; i++)
        task_indices_clear(&controller->ended_arrays[i].indices);
    json_decref(controller->settings);
    tokens_free(controller->tokens);
    storage_free(controller->storage);
    announcer_free(controller->announcer);
    outside_sums_clear(&controller->outside_history.sums);
    queue_history_free(controller->queue_history);
    statistics_release(&controller->statistics);
    sd_event_source_disable_unref(controller->summary_timer);
    sd_event_source_disable_unref(controller->recent_use_timer);
    sd_event_source_disable_unref(controller->start_timer);
    launch_loader_free(controller->launch_loader);
    saver_free(controller->saver);
    dispatcher_free(controller->dispatcher);
    sched_free(controller->sched);
    free(controller);
}

int controller_set_config(struct controller *controller, const struct config *config) {
    const int r = sched_set_policy(controller->sched, &config->policy);
    if (r < 0)
        return r;
    controller->config = config;
    owners_follow_config(controller);
    dispatch_soon(controller);
    return 0;
}

void controller_set_paused(struct controller *controller, bool is_paused, const char *notice) {
    controller->pause_notice = is_paused ? notice : NULL;
    controller->is_paused = is_paused;
    dispatch_soon(controller);
}

int controller_learn_resources(struct controller *controller, const struct resource_names *names) {
    struct config *config = controller->context->config;
    struct resource_names *known = &config->policy.resource_names;
    const struct resource_names before = *known;
    int r = 0;
    for (int i = RESOURCE_FIRST_NAMED; r >= 0 && i < names->count; i++)
        r = resource_intern(known, names->name[i]);
    if (r >= 0 && known->count > before.count)
        r = controller_set_config(controller, config);
    if (r < 0)
        *known = before;
    return MIN(r, 0);
}

void controller_reserve_job_ids(struct controller *controller, job_id_t last_id) {
    controller->last_job_id = MAX(controller->last_job_id, last_id);
}

int controller_keep_setting(struct controller *controller, const char *name, const char *value) {
    return json_object_set_new_nocheck(controller->settings, name, json_string_nocheck(value)) < 0
               ? -ENOMEM
               : 0;
}

int controller_check_devices(const struct controller *controller, const struct config *config,
                             struct config_report *report) {
    int r = 0;
    HASH_FOREACH (struct attempt, attempt, &controller->attempts, by_id)
        if (r == 0 && attempt->run)
            r = context_check_devices(controller->context, &attempt->order.booking.devices,
                                      attempt_label(attempt).text, config, report);
    return r;
}

const struct controller_options *controller_options(const struct controller *controller) {
    return controller->options;
}

const struct resource_names *controller_resource_names(const struct controller *controller) {
    return &controller->config->policy.resource_names;
}

const struct sched *controller_sched(const struct controller *controller) {
    return controller->sched;
}

const struct list *controller_hosts(const struct controller *controller) {
    return &controller->hosts;
}

const char *controller_pause_notice(const struct controller *controller) {
    return controller->pause_notice;
}

job_id_t controller_last_job_id(const struct controller *controller) {
    return controller->last_job_id;
}

const struct statistics *controller_statistics(const struct controller *controller) {
    return &controller->statistics;
}

const struct job *controller_find_job(const struct controller *controller, job_id_t id) {
    return job_find(controller, id);
}

const struct task *controller_find_task(const struct controller *controller, const struct job *job,
                                        uint32_t number) {
    return task_find(controller, job, number);
}

void controller_explain_wait(const struct controller *controller, const struct job *job,
                             struct sched_why *ret_why) {
    sched_why(controller->sched, job->scheduled, ret_why);
}

void controller_tick(struct controller *controller) {
    statistics_tick(&controller->statistics);
    outside_history_tick(controller, now_monotonic());
    queue_history_follow(controller);
}
