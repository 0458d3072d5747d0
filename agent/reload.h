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
