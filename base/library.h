/* Libraries that are loaded only when they are needed, so that the rest neither starts slower nor
 * takes more memory for them. */
#pragma once

#include <stddef.h>

struct library_function {
    const char *name;
    void *pointer; /* to the function pointer to fill in */
};

/* For a struct whose members are named and typed as the library's functions are. */
#define LIBRARY_MEMBER(function) __typeof__(function) *function
#define LIBRARY_FUNCTION(table, function)                                                          \
    { #function, &(table).function }

/* Returns NULL, or the loader's reason. */
const char *library_open(const char *soname, const struct library_function *functions,
                         size_t n_functions);
