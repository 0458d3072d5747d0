/* Private. Answers one route for any number of threads. It has its own connection to the agent and
 * one call under way at most, so a slow report holds up no other route. Those who ask the same
 * within a moment share an answer, so the agent's work does not grow with the open pages. */
#pragma once

#include "cli/http/server.h"
#include "cli/web/routes.h"

#include <pthread.h>

enum {
    SOURCE_ANSWERS_KEPT = 64,
};

struct kept_answer {
    char *question;
    usec_t fresh_until; /* monotonic */
    usec_t cost;        /* how long it took, or 0 if it failed or is yet to be made */
    unsigned status;
    char *body;
};

struct source {
    const struct route *route;
    pthread_mutex_t lock; /* over the rest */
    struct client client;
    struct kept_answer answers[SOURCE_ANSWERS_KEPT];
};

void source_init(struct source *source, const struct route *route, struct client client);
void source_clear(struct source *source);
struct http_reply source_answer(struct source *source, const struct http_request *request);
