/* Growing arrays, and NULL-terminated arrays of strings. */
#pragma once

#include "base/cleanup.h"

#include <stdbool.h>
#include <stddef.h>

/* Makes `array` hold at least `needed` items and updates `capacity`. New items are not zeroed.
 * Returns 0, or -ENOMEM with both left as they were. */
#define ARRAY_RESERVE(array, capacity, needed)                                                     \
    array_reserve(&(array), &(capacity), needed, sizeof(__typeof__(*(array))))
int array_reserve(void *array_pointer, size_t *capacity, size_t needed, size_t item_size);

/* In all of these, NULL is the empty array. */
size_t strings_count(char *const *strings);
bool strings_contain(char *const *strings, const char *text);
/* Appends a copy. */
int strings_append(char ***strings, const char *text);
void strings_free(char **strings);
DEFINE_AUTO(char **, strings_free);
