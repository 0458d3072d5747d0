#include "systemd/notify.h"

#include <stdbool.h>
#include <systemd/sd-daemon.h>

void notify_ready(void) {
    (void)sd_notify(false, "READY=1");
}

void notify_stopping(void) {
    (void)sd_notify(false, "STOPPING=1");
}

void notify_status(const char *status) {
    (void)sd_notifyf(false, "STATUS=%s", status);
}
