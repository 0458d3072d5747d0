/* The agent's log: the journal when it is our standard error, else standard error itself. Messages
 * are escaped here, so users' text may be passed as it is. Safe on any thread. */
#pragma once

#include "base/macro.h"
#include "base/vocabulary.h"
#include "systemd/events.h"

#include <syslog.h>

/* What is left zero is left out. */
struct log_fields {
    job_id_t job;
    bool has_task;
    uint32_t task;
    const char *queue;
    const char *user;
    const char *node;
    const char *reason;
};

/* From here to log_close(), a thread does the writing, since the journal can block. */
void log_open(void);
/* Writes what is still queued. */
void log_close(void);

/* `fields` may be NULL. */
void log_event(enum log_event event, const struct log_fields *fields, const char *format, ...)
    PRINTF_LIKE(3);
void log_message(int priority, const char *format, ...) PRINTF_LIKE(2);
/* Logs an error with ": " and the text of `error`, a negative errno, which it returns. */
int log_errno(int error, const char *format, ...) PRINTF_LIKE(2);
