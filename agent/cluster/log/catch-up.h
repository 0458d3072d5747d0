/* Waits until this node's copy has all that the log had when the wait began. */
#pragma once

#include "agent/cluster/log/replica.h"
#include "base/list.h"

struct catch_up;

/* `failure` is NULL, or a phrase. */
typedef void catch_up_done_fn(void *userdata, const char *failure);

/* `done` follows once, within seconds. Meanwhile the wait is in `waits`. */
int catch_up_start(struct session *session, struct replica *replica, struct list *waits,
                   catch_up_done_fn *done, void *userdata);
/* Fails them all. */
void catch_ups_stop(struct list *waits);
