/* What every part of an agent may know of it. The wiring changes it, except that the controller
 * adds the names of other nodes' resources to the configuration. */
#pragma once

#include "base/vocabulary.h"
#include "config/config.h"

#include <systemd/sd-event.h>

enum {
    BOOT_ID_SIZE = 40,
    REFUSAL_SIZE = 512,
};

struct errand;

struct context {
    sd_event *event;
    const char *state_directory;
    char *node_name;
    char boot_id[BOOT_ID_SIZE];
    struct config *config;             /* a reload replaces it, so keep no pointer to it */
    char config_refusal[REFUSAL_SIZE]; /* why the files are not in force; empty if they are */
    const char *join_obstacle;         /* NULL, or why it cannot take its cluster's tasks yet */
    /* node_start_errand(), on this machine's node. */
    int (*start_errand)(const struct context *context, const struct errand *errand);
};

static inline const struct resource_names *context_names(const struct context *context) {
    return &context->config->policy.resource_names;
}

/* Before a reload: a grant is a position in the list, so a device that is held must keep its
 * position in `config`. `holder` is such as "job 7". -EINVAL comes with an error in the report. */
int context_check_devices(const struct context *context, const struct device_grant *held,
                          const char *holder, const struct config *config,
                          struct config_report *report);
