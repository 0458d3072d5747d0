/* CSV on standard output, from JSON objects, in a form that is safe to open in a spreadsheet. */
#pragma once

#include "base/json.h"

/* `keys` ends with NULL. */
void csv_print_heading(const char *const *keys);
/* A member that is missing or null leaves its field empty. */
void csv_print_row(const char *const *keys, const json_t *object);
