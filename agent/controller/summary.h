/* All that is scheduled, in one line, kept up to date for `systemctl status`. */
#pragma once

#include "agent/controller/controller.h"

struct summary {
    char text[512];
};

struct summary summary_make(const struct controller *controller);
/* Tells systemd within a second, and frees spare memory once things are quiet. An idle agent is not
 * woken for it. */
void summary_review(struct controller *controller);
