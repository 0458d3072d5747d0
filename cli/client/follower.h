/* Follows a job or a task to its end, through any number of restarts of the agent, while its owner
 * waits for other things too. */
#pragma once

#include "cli/client/client.h"

#include <poll.h>

enum {
    FOLLOWER_FDS_MAX = 4,
};

struct follower {
    struct client client;
    const json_t *target;
    const int *streams; /* an attached job's, to give to each new agent; or NULL */
    json_t *progress;   /* the last answer to Wait, or NULL before the first */
    bool has_ended;
    bool is_subscribed;
    bool knows_agent;  /* until then, an agent that stays away is an error */
    usec_t away_since; /* monotonic; USEC_NEVER while the agent answers */
    usec_t retry_at;
    bool has_said_away;
};

struct follower follower_for(const struct invocation *invocation, const json_t *target);
void follower_close(struct follower *follower);
#define AUTO_FOLLOWER __attribute__((cleanup(follower_close)))

/* Waits for a change in the job, for one of `fds`, or until `deadline` on the monotonic clock, but
 * may return sooner. Returns 1 if `progress` changed, 0 if not, or a negative errno after saying
 * why. */
int follower_wait(struct follower *follower, struct pollfd *fds, size_t n_fds, usec_t deadline);
