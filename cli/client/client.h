/* The connection to the agent. The agent may restart at any moment, so a call is sent again when
 * the connection breaks, and every method that is called this way must be safe to repeat. */
#pragma once

#include "base/varlink.h"
#include "cli/options/verb.h"

#define CLIENT_RETRY_PERIOD (5 * USEC_PER_SEC)

struct client {
    const char *socket_path;
    struct varlink_stream stream;
    usec_t retry_period;   /* how long to retry while the agent restarts, or USEC_NEVER */
    usec_t answer_timeout; /* how long to wait for an agent that is connected */
    const int *fds;        /* VARLINK_FDS_MAX to send beside each call, or fewer and -1; or NULL */
    bool has_sent;         /* so an agent was there, and may have acted */
    json_t *error;         /* the agent's last refusal */
};

/* Connects on the first call.   AUTO_CLIENT struct client client = client_for(invocation); */
struct client client_for(const struct invocation *invocation);
void client_close(struct client *client);
#define AUTO_CLIENT __attribute__((cleanup(client_close)))

/* Takes over `parameters`, which may be NULL. Returns the answer, or NULL after saying why. */
json_t *client_call(struct client *client, const char *method, json_t *parameters);
/* The same, but it says nothing. Errors: -EREMOTE if the agent refused; others of the socket. */
int client_call_quietly(struct client *client, const char *method, json_t *parameters,
                        json_t **ret_answer);
/* Says what an error from one of these functions means and what to do. Returns EXIT_FAILURE. */
int client_report(const struct client *client, int error);
/* Whether the last refusal was io.capsched's error of this name. */
bool client_refused_with(const struct client *client, const char *name);

/* The parts of a call, each tried once, for callers that wait for other things too. With `more`,
 * the agent answers until `ret_continues` is false. client_receive() returns 1, or 0 if there is no
 * whole answer by `deadline`, on the monotonic clock. */
int client_send(struct client *client, const char *method, const json_t *parameters, bool more);
int client_receive(struct client *client, usec_t deadline, json_t **ret_answer,
                   bool *ret_continues);
/* Whether a restart of the agent would explain this error. */
bool client_error_is_transient(int error);
/* How long to retry after such an error. It is short if there is no socket and never was one. */
usec_t client_retry_period(const struct client *client, int error);

/* What poll() takes, for a deadline on the monotonic clock. */
int milliseconds_until(usec_t deadline);
/* Whether the last refusal was because the cluster has no leader. */
bool client_met_outage(const struct client *client);
/* Whether it was because the agent, or the leader, is of a release without the method. */
bool client_met_unknown_method(const struct client *client);
