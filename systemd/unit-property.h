/* Numeric runtime properties of other units, such as CPUWeight= of user.slice. What an admin has
 * set always wins. Each property that is ours has a record in /run, so that any later process can
 * undo it. These calls block. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-bus.h>

#define SYSTEMD_SERVICE "org.freedesktop.systemd1"
#define SYSTEMD_PATH "/org/freedesktop/systemd1"
#define SYSTEMD_MANAGER SYSTEMD_SERVICE ".Manager"

enum {
    UNIT_PROPERTY_IS_ADMINS = 1,
    /* It is the admin's, but ours hid it, and stays in force until unit_property_reload(). */
    UNIT_PROPERTY_NEEDS_RELOAD,
};

int unit_property_connect(sd_bus **ret_bus);
/* Whether the error is the connection's, so that other units would fare no better. */
bool unit_property_is_bus_error(int error);

/* Setting and undoing return 0, one of the above, or a negative errno: -ENOENT if there is no such
 * unit. */
int unit_property_set(sd_bus *bus, const char *unit, const char *name, uint64_t value);
/* Whether the drop-in that systemd wrote for us is unchanged and in force. It takes no bus. */
bool unit_property_is_ours(const char *unit, const char *name);
int unit_property_undo(sd_bus *bus, const char *unit, const char *name);
int unit_property_reload(sd_bus *bus);
/* Undoes what any agent has set since boot. With nothing to undo it does not connect. */
int unit_property_undo_all(void);
