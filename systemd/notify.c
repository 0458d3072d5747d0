#include "systemd/notify.h"

#include <stdbool.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

static struct {
    const char *alert;
    char status[512];
} shown = {.status = "starting"};

void notify_ready(void) {
    (void)sd_notify(false, "READY=1");
}

void notify_stopping(void) {
    (void)sd_notify(false, "STOPPING=1");
}

static void send_status(void) {
    (void)sd_notifyf(false, "STATUS=%s%s%s", shown.alert ? shown.alert : "",
                     shown.alert ? "; " : "", shown.status);
}

void notify_status(const char *status) {
    (void)snprintf(shown.status, sizeof(shown.status), "%s", status);
    send_status();
}

void notify_alert(const char *alert) {
    shown.alert = alert;
    send_status();
}
