/* Runs `health-command` over and over. It passes if it exits 0 in time and prints no line that
 * begins with ERROR, which is how Hadoop's health scripts report. */
#pragma once

#include "config/config.h"

#include <systemd/sd-event.h>

struct health_command;

int health_command_new(sd_event *event, void (*changed)(void *userdata), void *userdata,
                       struct health_command **ret_check);
void health_command_free(struct health_command *check);
/* Runs it now, and again after each end. Without one, it stops and clears its verdict. Logs its
 * failures. */
void health_command_configure(struct health_command *check, const struct node_config *node);
/* NULL, or a phrase. */
const char *health_command_failure(const struct health_command *check);
/* There is a command, and its first run has not ended. */
bool health_command_awaits_verdict(const struct health_command *check);
