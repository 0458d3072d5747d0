/* The runtime properties that the agent wants on systemd's units. A thread makes them so, and
 * undoes those that are no longer wanted. A value that the admin has set is left alone. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <systemd/sd-event.h>

struct properties;

struct unit_value {
    const char *unit;
    uint64_t value;
};

/* Only for the installed service, since it begins by undoing what an earlier agent left. */
int properties_new(sd_event *event, struct properties **ret_properties);
/* Undoes nothing: the service's ExecStopPost= does, however the agent ends. So keep this across
 * reloads, and want nothing while the feature is off. */
void properties_free(struct properties *properties);
DEFINE_AUTO(struct properties *, properties_free);

/* From now on `name`, a static string such as "CPUWeight", is wanted on these units and no others.
 * It is cheap to repeat. With no values it cannot fail. */
int properties_want(struct properties *properties, const char *name,
                    const struct unit_value *values, size_t n_values);
/* Whether a property that is wanted has turned out to be the admin's. */
bool properties_is_admins(const struct properties *properties, const char *name, const char *unit);
