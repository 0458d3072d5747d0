/* Environments, as NULL-terminated arrays of "NAME=VALUE". NULL is the empty one. */
#pragma once

#include "base/text.h"

/* The value of `variable` if it has this name, or NULL. */
static inline const char *variable_value(const char *variable, const char *name) {
    const char *rest = text_after(variable, name);
    return rest && *rest == '=' ? rest + 1 : NULL;
}

static inline const char *variables_find(char *const *variables, const char *name) {
    const char *value = NULL;
    for (size_t i = 0; !value && variables && variables[i]; i++)
        value = variable_value(variables[i], name);
    return value;
}
