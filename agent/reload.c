#include "agent/reload.h"

#include "agent/controller/controller.h"
#include "agent/controller/reconfigure.h"
#include "agent/first-config.h"
#include "agent/last-good.h"
#include "agent/runtime/worker.h"
#include "base/array.h"
#include "base/text.h"
#include "systemd/journal.h"
#include "systemd/notify.h"

#include <stdio.h>

struct reloader {
    struct agent *agent;
    struct config_files in_force;

    struct worker *worker;
    struct list reading; /* requests that the present read answers */
    struct list next;    /* those that came since it began */
    bool is_busy;
    bool wants_reading;
    bool wants_detection;

    /* The step that is under way. Its thread may also read `in_force`. */
    struct work work;
    struct resource_names names;
    struct config_files files;
    struct config *config;
    struct config_report report;
    int result;
};

static void set_refusal(struct reloader *reloader, const char *cause) {
    struct agent *agent = reloader->agent;
    (void)snprintf(agent->context.config_refusal, REFUSAL_SIZE, "%s", cause ? cause : "");
    notify_alert(cause ? "CONFIGURATION REFUSED, the last good one is in force" : NULL);
    if (agent->mode && agent->mode->refusal_changed)
        agent->mode->refusal_changed(agent);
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
    if (same_membership(&agent->context.config->cluster, &reloader->config->cluster))
        return agent->mode->check_config(agent, reloader->config, &reloader->report);
    const int r = strings_append(&reloader->report.errors,
                                 "[cluster] has changed, which takes a restart of the agent: "
                                 "`systemctl restart capsched` ends no task");
    return r < 0 ? r : -EINVAL;
}

static int apply(struct agent *agent, struct reloader *reloader, const char *occasion) {
    struct controller *controller = agent->mode->controller(agent);
    int r = check(agent, reloader);
    if (r == 0 && controller)
        r = controller_set_config(controller, reloader->config);
    if (r < 0)
        return r;
    /* From here the core borrows the new configuration, so there is no way back. */
    struct config *old = agent->context.config;
    agent->context.config = reloader->config;
    reloader->config = old; /* freed once the node has let go of it */
    node_set_config(agent->node, agent->context.config);
    agent->mode->reconfigured(agent, &reloader->report);
    controller = agent->mode->controller(agent);
    if (controller)
        (void)controller_list_stranded(controller, &reloader->report.warnings);
    if (!text_equal(agent->context.config->node.name, agent->context.node_name))
        (void)strings_append(&reloader->report.warnings,
                             "The node's new name takes effect when the agent restarts.");
    log_event(
        EVENT_RELOADED, NULL, "%s: %zu queues share %s%s.", occasion,
        agent->context.config->policy.n_queues,
        format_resources(context_names(&agent->context), &agent->context.config->node.capacity)
            .text,
        agent->context.config->cluster.endpoints ? " here" : "");
    return 0;
}

/* ---- Steps: each runs on the thread and is finished on the loop, one at a time ---- */

static struct reloader *reloader_of(struct work *work) {
    return CONTAINER_OF(work, struct reloader, work);
}

static void begin_wanted_step(struct reloader *reloader);

static void begin_step(struct reloader *reloader, struct work work) {
    reloader->is_busy = true;
    reloader->work = work;
    reloader->names = *context_names(&reloader->agent->context);
    reloader->result = 0;
    const int r = worker_submit(reloader->worker, &reloader->work);
    if (r < 0) {
        reloader->result = r;
        work.done(&reloader->work, false);
    }
}

static void answer(struct reloader *reloader, struct list *requests) {
    LIST_FOREACH (struct reload_request, request, requests, link) {
        list_remove(&request->link);
        request->done(request, reloader->result, &reloader->report);
    }
}

static void end_step(struct reloader *reloader, bool abandoned) {
    if (abandoned) {
        reloader->result = -ECANCELED;
        list_splice(&reloader->reading, &reloader->next);
    }
    answer(reloader, &reloader->reading);
    config_free(MOVE(reloader->config));
    config_files_cleanup(&reloader->files);
    config_report_clear(&reloader->report);
    reloader->is_busy = false;
    if (!abandoned)
        begin_wanted_step(reloader);
}

static int parse(struct reloader *reloader, const struct config_files *files) {
    const struct config_options options = {.known_names = &reloader->names};
    return config_parse_files(files, &options, &reloader->config, &reloader->report);
}

/* A node has brought a new resource meanwhile, and what was parsed would move it. */
static bool is_outdated(const struct reloader *reloader) {
    return reloader->result == 0 &&
           reloader->names.count != context_names(&reloader->agent->context)->count;
}

static void save_copy(const struct reloader *reloader, char ***warnings) {
    const char *directory = reloader->agent->context.state_directory;
    const int r = last_good_save(directory, &reloader->in_force);
    if (r == 0)
        return;
    AUTO_FREE char *warning =
        text_format("Cannot keep a copy of the configuration in %s: %s. Until a reload does, an "
                    "error in the file would keep the agent from starting.",
                    directory, strerror(-r));
    if (warning)
        (void)strings_append(warnings, warning);
}

static void run_saving(struct work *work) {
    struct reloader *reloader = reloader_of(work);
    save_copy(reloader, &reloader->report.warnings);
}

static void run_checking(struct work *work) {
    struct reloader *reloader = reloader_of(work);
    (void)config_check_people(&reloader->in_force, &reloader->report.warnings);
}

static void finish_with_warnings(struct work *work, bool abandoned) {
    struct reloader *reloader = reloader_of(work);
    config_log_report(0, &reloader->report, NULL);
    end_step(reloader, abandoned);
}

static void run_reading(struct work *work) {
    struct reloader *reloader = reloader_of(work);
    int r = config_files_read(&reloader->files, reloader->agent->config_path);
    if (r == 0)
        r = parse(reloader, &reloader->files);
    if (r == 0)
        r = config_check_people(&reloader->files, &reloader->report.warnings);
    reloader->result = r;
}

static void finish_reading(struct work *work, bool abandoned) {
    struct reloader *reloader = reloader_of(work);
    if (abandoned || is_outdated(reloader)) {
        list_splice(&reloader->next, &reloader->reading);
        reloader->wants_reading = true;
        end_step(reloader, abandoned);
        return;
    }
    if (reloader->result == 0)
        reloader->result = apply(reloader->agent, reloader, "Applied the configuration");
    if (reloader->result < 0) {
        config_log_report(reloader->result, &reloader->report, "The old one stays in force.");
        set_refusal(reloader, config_first_error(reloader->result, &reloader->report));
        end_step(reloader, false);
        return;
    }
    set_refusal(reloader, NULL);
    config_files_cleanup(&reloader->in_force);
    reloader->in_force = reloader->files;
    reloader->files = (struct config_files){0};
    begin_step(reloader, (struct work){.run = run_saving, .done = finish_with_warnings});
}

static void run_detection(struct work *work) {
    struct reloader *reloader = reloader_of(work);
    reloader->result = parse(reloader, &reloader->in_force);
}

static void finish_detection(struct work *work, bool abandoned) {
    struct reloader *reloader = reloader_of(work);
    if (abandoned || is_outdated(reloader)) {
        reloader->wants_detection = true;
        end_step(reloader, abandoned);
        return;
    }
    if (reloader->result == 0)
        reloader->result = apply(reloader->agent, reloader, "The machine's devices have changed");
    if (reloader->result < 0)
        log_message(LOG_ERR, "Cannot follow a change in the machine's devices: %s.",
                    config_first_error(reloader->result, &reloader->report));
    end_step(reloader, false);
}

static void begin_wanted_step(struct reloader *reloader) {
    if (reloader->is_busy)
        return;
    if (reloader->wants_reading) {
        reloader->wants_reading = false;
        list_splice(&reloader->reading, &reloader->next);
        begin_step(reloader, (struct work){.run = run_reading, .done = finish_reading});
    } else if (reloader->wants_detection) {
        reloader->wants_detection = false;
        begin_step(reloader, (struct work){.run = run_detection, .done = finish_detection});
    }
}

void reload(struct agent *agent, struct reload_request *request) {
    if (request)
        list_append(&agent->reloader->next, &request->link);
    agent->reloader->wants_reading = true;
    begin_wanted_step(agent->reloader);
}

void reload_detect_again(struct agent *agent) {
    agent->reloader->wants_detection = true;
    begin_wanted_step(agent->reloader);
}

/* ---- Its life ---- */

int reloader_start(struct agent *agent) {
    struct reloader *reloader = calloc(1, sizeof(*reloader));
    if (!reloader)
        return log_errno(-ENOMEM, "Cannot start");
    reloader->agent = agent;
    list_init(&reloader->reading);
    list_init(&reloader->next);
    agent->reloader = reloader;
    int r = worker_new(agent->context.event, 1, &reloader->worker);
    if (r < 0)
        return log_errno(r, "Cannot start");
    char refusal[REFUSAL_SIZE];
    r = first_config_choose(agent->config_path, agent->context.state_directory, &reloader->in_force,
                            &agent->context.config, refusal);
    if (r == 0 && refusal[0])
        set_refusal(reloader, refusal);
    return r;
}

void reloader_confirm_start(struct agent *agent) {
    struct reloader *reloader = agent->reloader;
    struct config_report report = {0};
    save_copy(reloader, &report.warnings);
    config_log_report(0, &report, NULL);
    config_report_clear(&report);
    if (!reloader->is_busy)
        begin_step(reloader, (struct work){.run = run_checking, .done = finish_with_warnings});
}

void reloader_free(struct reloader *reloader) {
    if (!reloader)
        return;
    worker_free(reloader->worker);
    config_files_cleanup(&reloader->in_force);
    free(reloader);
}
