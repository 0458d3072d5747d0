/* Samples what each queue has, as averages over time. The whole is the queue with the empty path.
 *
 * A queue's amounts hold until the next change, so nothing needs a timer. `now` is on whichever
 * clock the samples are to have, and must not go back. Without memory, some time goes unrecorded.
 */
#pragma once

#include "model/chart.h"
#include "sched/sched.h"

struct history;

/* NULL without memory. A core can be followed by only one. */
struct history *history_new(void);
void history_free(struct history *history);
DEFINE_AUTO(struct history *, history_free);

/* Takes the core's amounts as those from `now` on. It changes no decision. */
void history_follow(struct history *history, struct sched *sched, usec_t now);
/* Counts it for the leaf and all above it. */
void history_count(struct history *history, const char *path, enum sampled_event event, usec_t now);
/* Records nothing from `now` until it next follows the core, which may be at any time. */
void history_interrupt(struct history *history, usec_t now);

/* A negative result ends the walk and is returned. `step` is a position in `sample_steps`. */
typedef int history_visitor(const char *path, size_t step, const struct sample *sample,
                            void *userdata);

/* Each change gives the history a higher version, above 0. */
uint64_t history_version(const struct history *history);
/* Visits the samples that have ended, and those under way of the queues that have changed after
 * that version. Each replaces any earlier one with its path, step and start. */
int history_visit(struct history *history, usec_t now, uint64_t changed_after,
                  history_visitor *visit, void *userdata);
/* Drops the samples that had ended by that version, or ended before that moment. Those of short
 * steps go by themselves when they are no longer kept. */
void history_forget(struct history *history, uint64_t version, usec_t ended_before);

/* GetHistory's answer up to `now`, for a caller that has made it forget nothing. NULL without
 * memory. */
json_t *history_json(struct history *history, usec_t since, usec_t now, size_t max_points);
