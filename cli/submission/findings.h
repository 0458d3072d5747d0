/* What a job will need, as the submitter sees it now. The agent cannot check this: it must not hang
 * on a user's file system, and does not have their rights. */
#pragma once

#include "base/json.h"

/* Submit's `findings`, for a request that is otherwise complete. */
json_t *findings_for(const json_t *request);
