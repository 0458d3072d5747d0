/* Notifications to systemd. Without systemd these do nothing. */
#pragma once

void notify_ready(void);
void notify_stopping(void);
/* The line that `systemctl status` shows. */
void notify_status(const char *status);
/* Puts a literal in front of the present status and all later ones. NULL takes it away. */
void notify_alert(const char *alert);
