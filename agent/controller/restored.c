#include "agent/controller/restored.h"

#include "agent/controller/census.h"
#include "agent/controller/private.h"

#include <stdio.h>

void host_drain_for_restored_jobs(struct host *host) {
    struct controller *controller = host->controller;
    const char *last_id = json_member_text(controller->settings, SETTING_RESTORED_UP_TO);
    if (!last_id || host->drain.has_setting)
        return;
    char name[CONFIG_NAME_LENGTH_MAX + 16];
    (void)snprintf(name, sizeof(name), "drain %s", host->name);
    if (json_member(controller->settings, name))
        return;
    if (census_has_job_up_to(controller, strtoll(last_id, NULL, 10)))
        host_drain_after_restore(host);
    else
        (void)json_object_del(controller->settings, SETTING_RESTORED_UP_TO);
}
