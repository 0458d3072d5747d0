/* Private. The questions that the page can ask, and the calls to the agent that answer them. */
#pragma once

#include "cli/client/client.h"

enum {
    ROUTE_ARGUMENTS_MAX = 8,
    ROUTE_COUNT = 7,
};

struct route_argument {
    const char *name;
    enum {
        ARGUMENT_TEXT,
        ARGUMENT_NUMBER,
        ARGUMENT_FLAG, /* 0 or 1 */
    } type;
    bool is_required;
};

struct route {
    const char *path;
    struct route_argument arguments[ROUTE_ARGUMENTS_MAX];
    /* `arguments` are those that were given. The errors are those of client_call_quietly(). */
    int (*fetch)(struct client *client, const json_t *arguments, json_t **ret_answer);
    /* NULL for JSON. */
    void (*write_csv)(FILE *stream, const json_t *answer);
    usec_t fresh_for; /* how long an answer serves everyone who asks the same */
    usec_t timeout;
};

extern const struct route routes[ROUTE_COUNT];
