/* Text from users, which may be any bytes but NUL. */
#pragma once

#include "base/macro.h"

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

static inline bool text_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

/* What follows `prefix` in `text`, or NULL if it does not begin that way. */
static inline const char *text_after(const char *text, const char *prefix) {
    const size_t length = strlen(prefix);
    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Allocates. NULL means no memory. */
char *text_format(const char *format, ...) PRINTF_LIKE(1);
__attribute__((format(printf, 1, 0))) char *text_vformat(const char *format, va_list arguments);

/* A copy that is safe on a terminal and in a log: valid UTF-8 on one line, with control
 * characters, direction overrides and stray bytes written as \n or \x1b. NULL means no memory. */
char *text_escape(const char *text);

/* The length of the valid UTF-8 character at `text`, or 0 if there is none. */
size_t utf8_decode(const char *text, uint32_t *ret_code_point);
