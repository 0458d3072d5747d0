#include "cli/verbs/logind.h"

#include "base/library.h"
#include "base/macro.h"
#include "base/units.h"

#include <stdbool.h>
#include <systemd/sd-bus.h>

#define ANSWER_TIMEOUT (5 * USEC_PER_SEC)

#define BUS_FUNCTIONS(F, table)                                                                    \
    F(table, sd_bus_open_system)                                                                   \
    F(table, sd_bus_set_method_call_timeout)                                                       \
    F(table, sd_bus_get_property_trivial)                                                          \
    F(table, sd_bus_close_unref)
DEFINE_LIBRARY(library, BUS_FUNCTIONS);

/* Asks logind itself, since it may not have read its configuration files since they changed. */
static bool removes_ipc(void) {
    sd_bus *bus = NULL;
    if (library_open("libsystemd.so.0", library_functions, ARRAY_SIZE(library_functions)) ||
        library.sd_bus_open_system(&bus) < 0)
        return false;
    int is_set = 0;
    (void)library.sd_bus_set_method_call_timeout(bus, ANSWER_TIMEOUT);
    (void)library.sd_bus_get_property_trivial(
        bus, "org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager",
        "RemoveIPC", NULL, 'b', &is_set);
    (void)library.sd_bus_close_unref(bus);
    return is_set;
}

const char *logind_advice(void) {
    return removes_ipc()
               ? "systemd-logind has RemoveIPC=yes, so a user's last logout deletes the shared "
                 "memory and semaphores of their tasks. Make RemoveIPC=no the last value in "
                 "'systemd-analyze cat-config systemd/logind.conf', and run 'systemctl kill "
                 "--signal=HUP systemd-logind'."
               : NULL;
}
