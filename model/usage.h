/* An account: what some attempts add up to, as the JSON object that GetUsage gives. All of its
 * numbers are sums, so accounts can be added in any grouping. */
#pragma once

#include "base/json.h"
#include "base/vocabulary.h"

/* Adds each number, at any depth. Null stands for what is not known, and stays until a number
 * comes. Text is passed over. */
int usage_add(json_t *account, const json_t *part);

/* Waits are counted by their length, to two digits, since percentiles could not be added up. */
int64_t usage_round_wait_seconds(usec_t wait);
/* The least wait that `percent` of them did not exceed, or null if there are none. */
json_t *usage_wait_percentile(const json_t *waits, int percent);

/* Whether the attempt went wrong, as opposed to well or being stopped on purpose. */
bool end_is_failure(enum end_reason reason, bool has_exit_code_0);
