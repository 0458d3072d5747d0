/* What an id on the command line names: a job, one of its tasks, or several. It is held as JSON:
 * 7 as {"id":7}, 7.3 as {"id":7,"task":3}, and 7.1-5,9 as {"id":7,"tasks":"1-5,9"}. The first two
 * are parameters of a call as they are. */
#pragma once

#include "cli/client/client.h"

/* NULL after a usage error. */
json_t *target_parse(const struct verb *verb, const char *text);
/* An array of all the arguments, so that a typo in the last is found before the first is acted
 * on. */
json_t *targets_parse(const struct invocation *invocation);
/* "Job 7", "Task 7.3" or "Range 7.1-5", as a scratch string. */
const char *show_target(const json_t *target);

bool target_is_job(const json_t *target);
/* Of the indices that it names. */
void target_get_bounds(const json_t *target, int64_t *ret_first, int64_t *ret_last);
bool target_has_task(const json_t *target, int64_t index);
/* How many of this job's tasks it names. */
int64_t target_count_tasks(const json_t *target, const json_t *job);

/* An array of targets that a call can take, by rising index. A range may reach past the job's
 * tasks, but must have one of them. NULL after saying why. */
json_t *target_unfold(struct client *client, const json_t *target);
