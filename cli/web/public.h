/* Private. What the page may be told of the agent's answers.
 *
 * Root and a job's owner are told more than other users are, and anyone who can reach the page
 * reads what it is told. So only the members that are listed here go on. Messages are not among
 * them, since one may quote a path, a command, or what a hook or a health command printed. */
#pragma once

#include "base/json.h"

enum public_kind {
    PUBLIC_HEALTH,
    PUBLIC_QUEUES,
    PUBLIC_CLAIMS,
    PUBLIC_NODES,
    PUBLIC_JOBS,
    PUBLIC_JOB,
    PUBLIC_WHY,
    PUBLIC_HISTORY,
    PUBLIC_USAGE,
    PUBLIC_KIND_COUNT,
};

json_t *public_copy(enum public_kind kind, const json_t *answer);
