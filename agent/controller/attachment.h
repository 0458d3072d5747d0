/* What ties a `capsched run` job to its caller: the process, and its standard streams until the
 * task has them. In a cluster both stay with the caller's node, which the job is pinned to. */
#pragma once

#include "agent/controller/job.h"
#include "agent/runtime/caller.h"

struct attachment;

/* Sets job->attachment. The description is the caller's, followed in a cluster by "@NODE". If the
 * caller is gone, the job is cancelled from the event loop. */
int attachment_new(struct controller *controller, struct job *job, const char *description);
void attachment_free(struct attachment *attachment);

const char *attachment_describe(const struct attachment *attachment);

/* Takes over the descriptors, setting each to -1. */
void attachment_set_streams(struct attachment *attachment, int fds[CALLER_FDS_MAX]);
/* NULL if it has none. */
const int *attachment_streams(const struct attachment *attachment);
void attachment_close_streams(struct attachment *attachment);
bool attachment_awaits_streams(const struct attachment *attachment);
