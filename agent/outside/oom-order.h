/* Has the kernel kill first, of all that runs outside capsched, the processes of the holder that is
 * furthest over its share. This kills nothing itself. It marks them while memory is nearly used up,
 * and looks more often the less there is. */
#pragma once

#include "agent/outside/reading.h"
#include "config/config.h"

#include <systemd/sd-event.h>

struct oom_order;

int oom_order_new(sd_event *event, booked_memory_t *booked, void *userdata,
                  struct oom_order **ret_order);
/* Takes off the marks, which blocks for a moment. */
void oom_order_free(struct oom_order *order);
/* Copies what it needs. */
void oom_order_update(struct oom_order *order, const struct outside_reading *reading,
                      const struct config *config);
