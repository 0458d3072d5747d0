/* Libraries that only one verb needs are loaded by that verb, so that submit and run start no
 * slower for them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct library_function {
    const char *name;
    void *pointer; /* to the function pointer to fill in */
};

/* For a struct whose members are named and typed as the library's functions are. */
#define LIBRARY_MEMBER(function) __typeof__(function) *function
#define LIBRARY_FUNCTION(table, function)                                                          \
    { #function, &(table).function }

/* Returns false after printing why. */
bool library_load(const char *soname, const struct library_function *functions, size_t n_functions);
