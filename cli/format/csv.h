/* CSV from JSON objects, in a form that is safe to open in a spreadsheet. */
#pragma once

#include "base/json.h"

/* `keys` ends with NULL. */
void csv_write_heading(FILE *stream, const char *const *keys);
/* A member that is missing or null leaves its field empty. */
void csv_write_row(FILE *stream, const char *const *keys, const json_t *object);
