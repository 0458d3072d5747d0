/* The jobs and tasks that a command is to change. A target is a TaskRow with its job, ids and
 * state. If it has `whole` it stands for all of its job, and `states` has a bit for each of their
 * states. */
#pragma once

#include "cli/slurm/report/query.h"

/* What the query chooses. It takes a job as a whole wherever that comes to the same. Ids that name
 * nothing stay in the query's `ids`. NULL after saying why. */
json_t *targets_find(struct task_query *query);

/* 7 or 7_3. */
const char *target_name(const json_t *target);
bool target_has_state(const json_t *target, unsigned states);

/* Calls `method` for each, with its `id` and `task` and with `more`, which it takes over and may be
 * NULL. Each target then has the agent's `answer`, or its `refusal` as a sentence. False, after
 * saying why, if the agent could not be reached. */
bool targets_call(struct client *client, json_t *targets, const char *method, json_t *more);
