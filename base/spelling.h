/* The nearest valid spelling of a mistyped word.
 *
 *     struct spelling spelling = spelling_begin(typed);
 *     for (...)
 *         spelling_consider(&spelling, candidate);
 *     if (spelling.nearest) ...
 *
 * Letter case does not count, nor does `_` for `-`. Of equally near words the first wins. */
#pragma once

#include <stddef.h>

struct spelling {
    const char *typed;
    const char *nearest; /* borrowed; NULL while no candidate is near enough to suggest */
    size_t distance;
};

struct spelling spelling_begin(const char *typed);
void spelling_consider(struct spelling *spelling, const char *candidate);

/* The same over a NULL-terminated array. */
const char *spelling_nearest(const char *typed, const char *const *candidates);
