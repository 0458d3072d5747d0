#include "systemd/notify.h"

#include <stdbool.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

static struct {
    const char *alert;
    char status[512];
} current = {.status = "starting"};

void notify_ready(void) {
    (void)sd_notify(false, "READY=1");
}

void notify_stopping(void) {
    (void)sd_notify(false, "STOPPING=1");
}

static void send_status(void) {
    (void)sd_notifyf(false, "STATUS=%s%s%s", current.alert ? current.alert : "",
                     current.alert ? "; " : "", current.status);
}

void notify_status(const char *status) {
    (void)snprintf(current.status, sizeof(current.status), "%s", status);
    send_status();
}

void notify_alert(const char *alert) {
    current.alert = alert;
    send_status();
}
