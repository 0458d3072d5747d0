/* Telling a job's owner what `--notify` asked for, once for each job and event.
 *
 * A notice is a row of the settings, written in the same transaction as its event and deleted once
 * it has been sent. So the next agent or leader sends what this one could not. */
#pragma once

#include "agent/controller/job.h"
#include "model/notify.h"

struct notices;

#define NOTICE_NO_TASK INT64_C(-1)

int notices_new(struct controller *controller);
void notices_free(struct notices *notices);
/* Takes up the stored ones. */
void notices_recover(struct controller *controller);

/* Does nothing unless the job asks for this event and has not had it. */
void notices_raise(struct controller *controller, struct job *job, enum notify_event event,
                   int64_t task_index);
/* The array was held for its failures. It will not end by itself, so whoever waits for its end or a
 * failure is told, even after an earlier notice. */
void notices_raise_hold(struct controller *controller, struct job *job);
/* The job has ended. A retry of it is told of anew. */
void notices_raise_end(struct controller *controller, struct job *job);

/* For each batch, and its result. */
int notices_put(const struct controller *controller, struct store_batch *batch);
void notices_note_commit(struct controller *controller, bool is_saved);

/* Whether there is a program to send them with. */
bool notices_can_be_sent(const struct controller *controller);
/* Those that were tried, and wait for another try. */
size_t notices_count_failing(const struct controller *controller);
