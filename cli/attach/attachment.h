/* An attached job. The task gets the caller's own descriptors, so no data passes through here
 * but a terminal's. What is left is to forward signals and await the end. */
#pragma once

#include "cli/client/client.h"

enum {
    EXIT_CANNOT_EXECUTE = 126,
    EXIT_NOT_FOUND = 127,
};

enum attach_event {
    ATTACH_WAITING, /* it has not started after a moment */
    ATTACH_GAVE_UP,
    ATTACH_ENDED,
};

struct attach_options {
    bool has_pty;
    usec_t patience;    /* the job is cancelled if it has not started by then; 0 for no limit */
    int failure_status; /* for a reclaim, or a failure that is not the command's */
    void (*tell)(enum attach_event event, const char *job_id); /* or NULL */
    /* In place of submission_send(), or NULL. */
    json_t *(*send)(const void *context, struct client *client);
    const void *context;
};

/* Submits the request and follows the job. Returns the exit status. */
int attachment_run(const struct invocation *invocation, json_t *request,
                   const struct attach_options *options);
