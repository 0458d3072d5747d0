/* A leader refuses a parameter that its release lacks. So a method's dispensable parameters travel
 * beside the others, and the leader takes those that it knows. `call` is a Varlink call. */
#pragma once

#include "base/json.h"

/* Returns a copy, or NULL without memory. */
json_t *dispensable_set_aside(const json_t *call);
int dispensable_take_back(json_t *call);
