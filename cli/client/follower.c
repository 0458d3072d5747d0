#include "cli/client/follower.h"

#include <assert.h>

#include "base/clock.h"
#include "cli/format/output.h"

#define RECONNECT_PAUSE (100 * USEC_PER_MSEC)

struct follower follower_for(const struct invocation *invocation, const json_t *target) {
    return (struct follower){
        .client = client_for(invocation),
        .target = target,
        .away_since = USEC_NEVER,
    };
}

void follower_close(struct follower *follower) {
    client_close(&follower->client);
    json_decref(MOVE(follower->progress));
}

static int attach(struct follower *follower) {
    struct client *client = &follower->client;
    const usec_t retry_period = client->retry_period;
    client->retry_period = 0;
    client->fds = follower->streams;
    AUTO_JSON json_t *answer = NULL;
    const int r = client_call_quietly(client, "Attach", json_deep_copy(follower->target), &answer);
    client->fds = NULL;
    client->retry_period = retry_period;
    return r;
}

static int subscribe(struct follower *follower) {
    int r = follower->streams && follower->client.stream.fd < 0 ? attach(follower) : 0;
    if (r >= 0)
        r = client_send(&follower->client, "Wait", follower->target, true);
    follower->is_subscribed = r >= 0;
    return r;
}

static int read_progress(struct follower *follower) {
    int has_changed = 0;
    while (!follower->has_ended) {
        json_t *answer = NULL;
        bool continues;
        const int r = client_receive(&follower->client, 0, &answer, &continues);
        if (r <= 0)
            return r < 0 ? r : has_changed;
        json_decref(follower->progress);
        follower->progress = answer;
        follower->has_ended = !continues;
        follower->knows_agent = true;
        follower->away_since = USEC_NEVER;
        follower->has_said_away = false;
        has_changed = 1;
    }
    return has_changed;
}

/* Returns 0 if it is worth trying again. */
static int handle_error(struct follower *follower, int error) {
    const usec_t now = now_monotonic();
    follower->is_subscribed = false;
    follower->away_since = MIN(follower->away_since, now);
    follower->retry_at = now + RECONNECT_PAUSE;
    const bool is_late =
        now - follower->away_since >= client_retry_period(&follower->client, error);
    const bool is_transient = client_error_is_transient(error) || error == -ETIMEDOUT;
    if (!is_transient || (is_late && !follower->knows_agent)) {
        (void)client_report(&follower->client, error);
        return error;
    }
    if (is_late && !follower->has_said_away) {
        print_note("The agent is away, which stops no task. Waiting for it to come back.");
        follower->has_said_away = true;
    }
    return 0;
}

int follower_wait(struct follower *follower, struct pollfd *fds, size_t n_fds, usec_t deadline) {
    assert(n_fds <= FOLLOWER_FDS_MAX);
    if (!follower->is_subscribed && now_monotonic() >= follower->retry_at) {
        const int r = subscribe(follower);
        if (r < 0 && handle_error(follower, r) < 0)
            return r;
    }
    if (!follower->is_subscribed)
        deadline = MIN(deadline, follower->retry_at);

    struct pollfd all[1 + FOLLOWER_FDS_MAX] = {
        {.fd = follower->is_subscribed ? follower->client.stream.fd : -1, .events = POLLIN},
    };
    for (size_t i = 0; i < n_fds; i++)
        all[1 + i] = (struct pollfd){.fd = fds[i].fd, .events = fds[i].events};
    (void)poll(all, 1 + n_fds, milliseconds_until(deadline));
    for (size_t i = 0; i < n_fds; i++)
        fds[i].revents = all[1 + i].revents;

    const int r = all[0].revents ? read_progress(follower) : 0;
    return r < 0 ? handle_error(follower, r) : r;
}
