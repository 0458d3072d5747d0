#include "agent/controller/restored.h"

#include "agent/controller/census.h"
#include "agent/controller/private.h"
#include "agent/controller/save.h"
#include "base/text.h"

#include <stdio.h>

/* Only in memory, in place of the id. */
#define ALL_ENDED "ended"

void host_drain_for_restored_jobs(struct host *host) {
    struct controller *controller = host->controller;
    const char *last_id = json_member_text(controller->settings, SETTING_RESTORED_UP_TO);
    if (!last_id || text_equal(last_id, ALL_ENDED) || host->drain.has_setting)
        return;
    char name[CONFIG_NAME_LENGTH_MAX + 16];
    (void)snprintf(name, sizeof(name), "drain %s", host->name);
    if (json_member(controller->settings, name))
        return;
    if (census_has_job_up_to(controller, strtoll(last_id, NULL, 10)))
        host_drain_after_restore(host);
    else if (controller_keep_setting(controller, SETTING_RESTORED_UP_TO, ALL_ENDED) == 0)
        save_hosts(controller);
}

int restored_put(const struct controller *controller, struct store_batch *batch) {
    const char *last_id = json_member_text(controller->settings, SETTING_RESTORED_UP_TO);
    return last_id && text_equal(last_id, ALL_ENDED)
               ? store_batch_delete(batch, TABLE_SETTINGS,
                                    &(struct setting_row){.name = SETTING_RESTORED_UP_TO})
               : 0;
}
