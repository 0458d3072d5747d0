/* Writes memory behind to the store.
 *
 * What changes is marked, and all that is marked goes into one batch, so the disk always holds a
 * state that memory once had. If the batch fails it is all marked again: a full disk loses nothing
 * and needs no restart. What has ended is dropped from memory once it is saved. */
#pragma once

#include "agent/controller/attempt.h"

/* Nothing is written before this, so an agent that fails to start leaves the store as it was. */
void save_begin(struct controller *controller);
/* Blocks until all is written. A cluster's leader writes nothing more: its successor recovers. */
void save_last(struct controller *controller);

/* These are written within a few hundredths of a second. Each marks what it belongs to as well. */
void save_job(struct controller *controller, struct job *job);
void save_task(struct controller *controller, struct task *task);
void save_attempt(struct controller *controller, struct attempt *attempt);
/* USEC_NEVER closes the claim. */
void save_claim(struct controller *controller, job_id_t job, uint32_t task, usec_t due);
/* A host's state was set by hand. */
void save_hosts(struct controller *controller);
void save_announcements(struct controller *controller);
void save_outside_history(struct controller *controller);
void save_recent_use(struct controller *controller);
/* Deletes what has left the history, without waiting for the hour. */
void save_prune(struct controller *controller);
/* Someone waits for what is marked. */
void save_soon(struct controller *controller);

struct save_waiter {
    struct list link;
    /* `failure` is NULL, or why the disk does not have it. */
    void (*done)(struct save_waiter *waiter, const char *failure);
    /* NULL, or a new job's row, which is written with this one batch or never. */
    const struct launch_row *launch;
};

/* `done` follows when all that is marked now has been tried; before this returns, if nothing is. */
void save_wait(struct controller *controller, struct save_waiter *waiter);
/* A change to a host's state has yet to be written. */
bool save_has_hosts(const struct controller *controller);
size_t save_count_jobs(const struct controller *controller);
/* NULL, or why the last batch failed. */
const char *save_failure(const struct controller *controller);
