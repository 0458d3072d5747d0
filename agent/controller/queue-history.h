/* Gives the core's history (sched/history.h) the wall clock, and stores it.
 *
 * It causes no write and no wake-up of its own. All queues' samples are written with the record of
 * recent use. Those of the queues that have changed also join another batch once a minute. */
#pragma once

#include "agent/controller/controller.h"
#include "sched/history.h"

struct queue_history;

int queue_history_new(struct controller *controller);
void queue_history_free(struct queue_history *history);

/* For each iteration of the loop. */
void queue_history_follow(struct controller *controller);
void queue_history_count(struct controller *controller, const char *queue,
                         enum sampled_event event);
/* Visits what is in memory. A queue's stored samples of a step hold only up to the first of these.
 */
int queue_history_visit(struct controller *controller, history_visitor *visit, void *userdata);

int queue_history_put(const struct controller *controller, struct store_batch *batch, bool is_all);
void queue_history_note_commit(struct controller *controller, bool is_saved);
