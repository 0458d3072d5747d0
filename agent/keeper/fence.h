/* A node that has lost touch with its cluster must stop the tasks that the cluster may soon run
 * elsewhere. The agent keeps moving a deadline forward, and the keeper freezes them if it passes,
 * so that this holds even when the agent is dead. Only the agent thaws them. */
#pragma once

#include "agent/keeper/records.h"

struct fence_timer {
    int fd;           /* -1 until there is a fence */
    usec_t armed_for; /* the fence's deadline as we last saw it */
};

bool fence_is_due(const struct records *records);
/* Whether this attempt must be frozen now. */
bool fence_holds(const struct records *records, const struct record *record);
/* Records when the fence stopped it, unless that is already recorded. */
void fence_mark(struct record *record);

/* To be called before each wait. False if there is no timer, and the caller must come back soon. */
bool fence_timer_update(struct fence_timer *timer, const struct records *records);
/* To be called when the timer is readable. True if the agent should look at its attempts. */
bool fence_timer_expire(struct fence_timer *timer, const struct records *records);
