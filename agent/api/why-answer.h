/* An answer to Why, while it is put together. */
#pragma once

#include "agent/controller/controller.h"
#include "base/json.h"

/* Any failure to add to it leaves `object` NULL. */
struct answer {
    const struct context *context;
    struct controller *controller;
    json_t *object;
    bool may_name_paths;
};

/* Both take over the value. */
void answer_set(struct answer *answer, const char *key, json_t *value);
void answer_append(struct answer *answer, const char *key, json_t *value);
PRINTF_LIKE(2) void answer_say(struct answer *answer, const char *format, ...);
