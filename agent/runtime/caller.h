/* The process behind a `capsched run`, whose end cancels its job. It is known by boot, PID and
 * start time, not by its socket, so the tie outlasts a restart of the agent. */
#pragma once

#include "agent/runtime/context.h"

#define CALLER_ENDED_MESSAGE "The `capsched run` that it was attached to has ended."

enum {
    STREAM_COUNT = 3,
    /* A caller gives the standard streams, and may add a bundle of its other descriptors. */
    CALLER_FDS_MAX = STREAM_COUNT + 1,
    CALLER_DESCRIPTION_SIZE = 96,
};

struct caller;

/* -ESRCH if it is gone. */
int caller_describe(const struct context *context, pid_t pid,
                    char ret_description[CALLER_DESCRIPTION_SIZE]);
/* In a cluster a description ends with "@NODE". Returns that name, or NULL. */
const char *caller_node_in(const char *description);
/* Calls `ended` once, from the event loop, also if the process is gone already. */
int caller_watch(const struct context *context, const char *description,
                 void (*ended)(void *userdata), void *userdata, struct caller **ret_caller);
void caller_free(struct caller *caller);
