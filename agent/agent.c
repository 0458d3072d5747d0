#include "agent/agent.h"

#include "agent/machine-watch.h"
#include "agent/reload.h"
#include "base/file.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <string.h>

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
