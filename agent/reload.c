#include "agent/reload.h"

#include "agent/controller/controller.h"
#include "base/array.h"
#include "base/text.h"
#include "systemd/journal.h"

struct reloader {
    struct work work;
    struct agent *agent;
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

int reload_read_first(const char *path, struct config **ret_config) {
    struct config_report report = {0};
    const int r = config_load(path, NULL, ret_config, &report);
    log_report(r, &report, "The agent cannot start; tasks that run are not affected.");
    config_report_clear(&report);
    return r;
}

int reload_check_devices(const struct agent *agent, const struct device_grant *held,
                         const char *holder, const struct config *config,
                         struct config_report *report) {
    for (int resource = RESOURCE_FIRST_NAMED; resource < RESOURCE_MAX; resource++) {
        char *const *before = agent->config->node.device_files[resource];
        char *const *after = config->node.device_files[resource];
        for (size_t i = 0; before && before[i]; i++) {
            const bool is_held = held->mask[resource] >> i & 1;
            if (!is_held || (i < strings_count(after) && text_equal(before[i], after[i])))
                continue;
            AUTO_FREE char *error =
                text_format("devices.%s: %s is held by %s, so it must stay entry %zu of the list. "
                            "Keep its place, or drain the node first",
                            agent_names(agent)->name[resource], before[i], holder, i + 1);
            return error && strings_append(&report->errors, error) == 0 ? -EINVAL : -ENOMEM;
        }
    }
    return 0;
}

static bool same_text(const char *a, const char *b) {
    return a && b ? text_equal(a, b) : a == b;
}

static bool same_membership(const struct cluster_config *a, const struct cluster_config *b) {
    if (!a->endpoints || !b->endpoints)
        return !a->endpoints && !b->endpoints;
    for (size_t i = 0; a->endpoints[i] || b->endpoints[i]; i++)
        if (!same_text(a->endpoints[i], b->endpoints[i]))
            return false;
    return same_text(a->name, b->name) && same_text(a->ca_file, b->ca_file) &&
           same_text(a->cert_file, b->cert_file) && same_text(a->key_file, b->key_file) &&
           a->lost_after == b->lost_after && a->may_lead == b->may_lead;
}

static int check(struct agent *agent, struct reloader *reloader) {
    if (same_membership(&agent->config->cluster, &reloader->config->cluster))
        return agent->mode->check_config(agent, reloader->config, &reloader->report);
    const int r = strings_append(&reloader->report.errors,
                                 "[cluster] has changed, which takes a restart of the agent: "
                                 "`systemctl restart capsched` ends no task");
    return r < 0 ? r : -EINVAL;
}

static int apply(struct agent *agent, struct reloader *reloader) {
    int r = check(agent, reloader);
    if (r == 0 && agent->controller)
        r = controller_set_config(agent->controller, reloader->config);
    if (r < 0)
        return r;
    /* From here the core borrows the new configuration, so there is no way back. */
    struct config *old = agent->config;
    agent->config = reloader->config;
    reloader->config = old; /* freed once the node has let go of it */
    node_set_config(agent->node, agent->config);
    agent->mode->reconfigured(agent, &reloader->report);
    if (!text_equal(agent->config->node.name, agent->node_name))
        (void)strings_append(&reloader->report.warnings,
                             "The node's new name takes effect when the agent restarts.");
    log_event(EVENT_RELOADED, NULL, "Applied the configuration: %zu queues share %s%s.",
              agent->config->policy.n_queues,
              format_resources(agent_names(agent), &agent->config->node.capacity).text,
              agent->config->cluster.endpoints ? " here" : "");
    return 0;
}

static void read_config(struct work *work) {
    struct reloader *reloader = CONTAINER_OF(work, struct reloader, work);
    reloader->result = config_load(reloader->agent->config_path, &reloader->names,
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
    /* A node has brought a new resource meanwhile, and what we read would move it. */
    if (reloader->result == 0 && reloader->names.count != agent_names(reloader->agent)->count) {
        reloader->is_wanted_again = true;
    } else {
        if (reloader->result == 0)
            reloader->result = apply(reloader->agent, reloader);
        if (!abandoned)
            log_report(reloader->result, &reloader->report, "The old one stays in force.");
        answer(reloader, &reloader->reading);
    }
    config_free(MOVE(reloader->config));
    config_report_clear(&reloader->report);
    reloader->report = (struct config_report){0};
    reloader->is_reading = false;
    if (abandoned)
        answer(reloader, &reloader->next);
    else if (reloader->is_wanted_again)
        reload(reloader->agent, NULL);
}

void reload(struct agent *agent, struct reload_request *request) {
    struct reloader *reloader = agent->reloader;
    if (request)
        list_append(&reloader->next, &request->link);
    reloader->is_wanted_again = reloader->is_reading;
    if (reloader->is_reading)
        return;
    list_splice(&reloader->reading, &reloader->next);
    reloader->names = *agent_names(agent);
    const int r = worker_submit(reloader->worker, &reloader->work);
    reloader->is_reading = r == 0;
    if (r < 0) {
        reloader->result = log_errno(r, "Cannot read the configuration");
        answer(reloader, &reloader->reading);
    }
}

int reloader_new(struct agent *agent) {
    struct reloader *reloader = calloc(1, sizeof(*reloader));
    if (!reloader)
        return -ENOMEM;
    reloader->work = (struct work){.run = read_config, .done = finish_reading};
    reloader->agent = agent;
    list_init(&reloader->reading);
    list_init(&reloader->next);
    agent->reloader = reloader;
    return worker_new(agent->event, 1, &reloader->worker);
}

void reloader_free(struct reloader *reloader) {
    if (reloader)
        worker_free(reloader->worker);
    free(reloader);
}
