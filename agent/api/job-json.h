/* The interface's Job, Task and Attempt, made from rows. Safe on any thread. NULL means a lack of
 * memory, or a row that makes no sense. */
#pragma once

#include "agent/controller/job.h"
#include "agent/store/reader.h"
#include "base/json.h"

json_t *job_json(const struct job_row *row);
/* The same for a job in memory, and so only for the loop. */
json_t *live_job_json(const struct controller *controller, const struct job *job);

/* Adds `tasks` from the index `first` on, at most `max_tasks`, and `next_task` if there are more.
 * Returns how many it added, or -ENOMEM. */
int job_json_add_tasks(json_t *job, const struct job_row *row, struct store_reader *reader,
                       int64_t first, int max_tasks);
/* Adds the fields of its description that GetJob gives, and the tasks' paths. */
int job_json_add_launch(json_t *job, const struct job_row *row, struct store_reader *reader);
/* Whether job_json_redact() would take a message out of it or of its attempts. */
bool job_json_has_private_message(const json_t *job);
/* Takes out what only those who manage the job may see. */
void job_json_redact(json_t *job);
/* Sets an attempt's figures. */
int attempt_json_set_usage(json_t *attempt, const struct attempt_row *row);
