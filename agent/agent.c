#include "agent/agent.h"

#include "agent/controller/controller.h"
#include "agent/machine-watch.h"
#include "agent/reload.h"
#include "base/file.h"
#include "systemd/journal.h"

#include <fcntl.h>
#include <string.h>

DEFINE_AUTO(struct agent *, agent_free);

static int read_boot_id(struct agent *agent) {
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    const ssize_t length = file_read_into(AT_FDCWD, path, agent->boot_id, BOOT_ID_SIZE);
    if (length < 0)
        return log_errno((int)length, "Cannot read %s", path);
    agent->boot_id[strcspn(agent->boot_id, "\n")] = '\0';
    return 0;
}

int agent_new(sd_event *event, const char *config_path, const char *state_directory,
              struct agent **ret_agent) {
    AUTO(agent_free) struct agent *agent = malloc(sizeof(*agent));
    if (!agent)
        return log_errno(-ENOMEM, "Cannot start");
    *agent = (struct agent){
        .event = event, .config_path = config_path, .state_directory = state_directory};
    int r = machine_watch_new(agent, &agent->machine_watch);
    if (r < 0)
        return log_errno(r, "Cannot start");
    r = read_boot_id(agent);
    if (r == 0)
        r = reloader_start(agent);
    if (r != 0)
        return r;
    agent->node_name = strdup(agent->config->node.name);
    if (!agent->node_name)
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
    store_free(agent->store);
    config_free(agent->config);
    free(agent->node_name);
    free(agent);
}

int agent_learn_resources(struct agent *agent, const struct resource_names *names) {
    struct resource_names *known = &agent->config->policy.resource_names;
    const struct resource_names before = *known;
    int r = 0;
    for (int i = RESOURCE_FIRST_NAMED; r >= 0 && i < names->count; i++)
        r = resource_intern(known, names->name[i]);
    if (r >= 0 && known->count > before.count && agent->controller)
        r = controller_set_config(agent->controller, agent->config);
    if (r < 0)
        *known = before;
    return MIN(r, 0);
}
