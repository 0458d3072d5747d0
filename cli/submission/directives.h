/* The #CAPSCHED lines among a script's leading comments, which are options. A line that was meant
 * as one and cannot be read is refused, and so is a header for another scheduler alone. */
#pragma once

#include "base/json.h"

#define DIRECTIVE "#CAPSCHED"

/* Sets the options in `request`. Returns 0, or EXIT_USAGE after saying why. */
int directives_apply(const char *path, const char *text, json_t *request);

/* Says so if a script whose options are not read has some, for us or for another scheduler. */
void directives_note_unread(const char *path, const char *text);
