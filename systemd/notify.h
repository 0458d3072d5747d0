/* What systemd hears of the agent. Without systemd these do nothing. */
#pragma once

void notify_ready(void);
void notify_stopping(void);
/* The line that `systemctl status` shows. */
void notify_status(const char *status);
