/* --export: which of the submitter's variables a job gets. */
#pragma once

#include "base/json.h"

/* Gives the environment as Submit takes it, or returns why not, as the parsers of base/units.h do.
 */
const char *export_parse(const char *text, json_t **ret_environment);
