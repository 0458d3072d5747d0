/* Takes the readings. It does so at intervals while anyone is logged in or a named unit runs, and
 * otherwise sleeps until systemd makes a cgroup for one of them. */
#pragma once

#include "agent/outside/reading.h"
#include "agent/outside/survey.h"
#include "config/config.h"

#include <systemd/sd-event.h>

struct counter;

/* There is a new reading. `holders` are its own, for the caller to add the GPUs to. Returns whether
 * readings must go on though nobody is logged in. */
typedef bool counter_read_t(void *userdata, struct holder_reading *holders, size_t n_holders);

/* `by_units` needs cgroup v2 under systemd. */
int counter_new(sd_event *event, const struct config *config, const struct tasks_place *tasks,
                bool by_units, counter_read_t *on_read, void *userdata,
                struct counter **ret_counter);
void counter_free(struct counter *counter);
DEFINE_AUTO(struct counter *, counter_free);
void counter_set_config(struct counter *counter, const struct config *config);
void counter_set_tasks(struct counter *counter, const struct tasks_place *tasks);

/* Blocks, and does not call back. Only before the loop runs. */
int counter_read_first(struct counter *counter);
void counter_read_soon(struct counter *counter);
const struct outside_reading *counter_reading(const struct counter *counter);
/* The memory that is in use outside at this moment, from two files. Negative if that is unknown. If
 * the counter was asleep, a reading follows. */
int64_t counter_glance(struct counter *counter);
