/* Reading the configuration, and applying all of it or none. */
#pragma once

#include "agent/controller/controller.h"

struct reload_request {
    struct list link;
    /* `result` is 0, -EINVAL with the errors in the report, or another negative errno. */
    void (*done)(struct reload_request *request, int result, const struct config_report *report);
};

int reloader_new(struct controller *controller);
void reloader_free(struct reloader *reloader);
/* The file is read off the loop, and after this call. `request` may be NULL. */
void reload(struct controller *controller, struct reload_request *request);

/* For starting up. The first and the last log their failures. */
int reload_read_first(const char *path, const struct resource_names *names_in_use,
                      struct config **ret_config);
int reload_declare_node(struct controller *controller, const struct config *config);
int reload_set_shares(struct controller *controller);
