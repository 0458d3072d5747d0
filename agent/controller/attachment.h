/* What ties a `capsched run` job to its caller: the process, whose end cancels the job, and its
 * standard streams until the task has them. The process is known by boot, PID and start time, not
 * by its socket, so the tie outlasts a restart of the agent. */
#pragma once

#include "agent/controller/job.h"

enum {
    STREAM_COUNT = 3
};

struct attachment;

/* Both set job->attachment. A caller that is already gone is -ESRCH for a new job; a restored one
 * is cancelled from the event loop. */
int attachment_new(struct controller *controller, struct job *job, pid_t caller);
int attachment_restore(struct controller *controller, struct job *job, const char *description);
void attachment_free(struct attachment *attachment);

/* What attachment_restore() takes. */
const char *attachment_describe(const struct attachment *attachment);

/* Takes over the descriptors, setting each to -1. */
void attachment_set_streams(struct attachment *attachment, int fds[STREAM_COUNT]);
/* NULL if it has none. */
const int *attachment_streams(const struct attachment *attachment);
void attachment_close_streams(struct attachment *attachment);
