/* Reading the configuration, and applying all of it or none. */
#pragma once

#include "agent/agent.h"
#include "base/list.h"

struct reload_request {
    struct list link;
    /* `result` is 0, -EINVAL with the errors in the report, or another negative errno. */
    void (*done)(struct reload_request *request, int result, const struct config_report *report);
};

/* Gives the agent its reloader and its configuration, as first_config_choose() finds it. Logs its
 * failures. */
int reloader_start(struct agent *agent);
/* The agent has started with that configuration, which makes it the last good one. */
void reloader_confirm_start(struct agent *agent);
void reloader_free(struct reloader *reloader);
/* The file is read off the loop, and after this call. `request` may be NULL. */
void reload(struct agent *agent, struct reload_request *request);
/* Applies the text that is in force to the machine as it is now, whatever the disk has. */
void reload_detect_again(struct agent *agent);

/* Why the files were refused when they were last read, or NULL if they are in force. */
const char *reload_refusal(const struct agent *agent);
/* There is one watcher, which is called when that may have changed. */
void reload_watch_refusal(struct agent *agent, void (*changed)(void *userdata), void *userdata);

/* For a mode's check_config(): a grant is a position in the list, so a device that is held must
 * keep its position. `holder` is such as "job 7". */
int reload_check_devices(const struct agent *agent, const struct device_grant *held,
                         const char *holder, const struct config *config,
                         struct config_report *report);
