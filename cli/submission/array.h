/* The value of --array. */
#pragma once

#include "base/json.h"

/* Gives Submit's `array`, or returns why not, as the parsers of base/units.h do. The ranges may
 * come in any order, and an index that several of them have is still one task. */
const char *array_parse(const char *text, json_t **ret_array);
