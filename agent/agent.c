#include "agent/agent.h"

#include "agent/machine-watch.h"
#include "agent/reload.h"
#include "base/clock.h"
#include "base/file.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* For the answers that are on their way to clients. */
#define AFRESH_DELAY_USEC (50 * USEC_PER_MSEC)

DEFINE_AUTO(struct agent *, agent_free);

static int read_boot_id(struct agent *agent) {
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    const ssize_t length = file_read_into(AT_FDCWD, path, agent->context.boot_id, BOOT_ID_SIZE);
    if (length < 0)
        return log_errno((int)length, "Cannot read %s", path);
    agent->context.boot_id[strcspn(agent->context.boot_id, "\n")] = '\0';
    return 0;
}

static int start_errand(const struct context *context, const struct errand *errand) {
    const struct agent *agent = CONTAINER_OF(context, const struct agent, context);
    return agent->node ? node_start_errand(agent->node, errand) : -EAGAIN;
}

int agent_new(sd_event *event, const char *config_path, const char *state_directory,
              struct agent **ret_agent) {
    AUTO(agent_free) struct agent *agent = malloc(sizeof(*agent));
    if (!agent)
        return log_errno(-ENOMEM, "Cannot start");
    *agent = (struct agent){.context = {.event = event,
                                        .state_directory = state_directory,
                                        .start_errand = start_errand},
                            .config_path = config_path};
    int r = machine_watch_new(agent, &agent->machine_watch);
    if (r < 0)
        return log_errno(r, "Cannot start");
    r = read_boot_id(agent);
    if (r == 0)
        r = reloader_start(agent);
    if (r != 0)
        return r;
    agent->context.node_name = strdup(agent->context.config->node.name);
    if (!agent->context.node_name)
        return log_errno(-ENOMEM, "Cannot start");
    *ret_agent = MOVE(agent);
    return 0;
}

void agent_free(struct agent *agent) {
    if (!agent)
        return;
    machine_watch_free(agent->machine_watch);
    reloader_free(agent->reloader);
    if (agent->mode)
        agent->mode->stop(agent);
    config_free(agent->context.config);
    free(agent->context.node_name);
    free(agent);
}

static int on_afresh_due(sd_event_source *source, UNUSED uint64_t usec, UNUSED void *userdata) {
    return sd_event_exit(sd_event_source_get_event(source), AGENT_START_AFRESH);
}

void agent_start_afresh(const struct agent *agent) {
    sd_event *event = agent->context.event;
    if (sd_event_add_time(event, NULL, CLOCK_MONOTONIC,
                          (uint64_t)(now_monotonic() + AFRESH_DELAY_USEC), 1, on_afresh_due,
                          NULL) < 0)
        (void)sd_event_exit(event, AGENT_START_AFRESH);
}

void agent_stay_alone(struct agent *agent, enum join_time join_time, const char *cause) {
    agent->next.join_time = join_time;
    (void)snprintf(
        agent->next.join_obstacle, sizeof(agent->next.join_obstacle),
        JOIN_OBSTACLE_OPENING "%s. %s", cause,
        join_time == JOIN_WHEN_IDLE
            ? "It joins as soon as no task runs here, which `capsched drain` brings about."
            : "It joins once its jobs have ended, or tries again when the agent is restarted.");
}
