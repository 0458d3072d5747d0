/* Threads for what must not block the event loop. One thread runs its work in order. Threads start
 * when they are first needed and block all signals. */
#pragma once

#include "base/cleanup.h"
#include "base/list.h"

#include <systemd/sd-event.h>

struct worker;

/* Embedded in the caller's own object, which lives until `done` is called. */
struct work {
    void (*run)(struct work *work); /* on a thread */
    /* On the loop. `abandoned` means that the worker is being freed: just clean up. */
    void (*done)(struct work *work, bool abandoned);
    struct list link;
};

int worker_new(sd_event *event, unsigned max_threads, struct worker **ret_worker);
/* For results that cost the loop as much as the threads. No work begins while a result waits for
 * the loop, so they cannot pile up there and hold up everything else. */
int worker_new_paced(sd_event *event, unsigned max_threads, struct worker **ret_worker);
/* Waits for the work that is running, and abandons all. */
void worker_free(struct worker *worker);
DEFINE_AUTO(struct worker *, worker_free);

/* Fails only if there is no thread and none can be started. */
int worker_submit(struct worker *worker, struct work *work);
