/* Libraries that are loaded only when they are needed, so that the rest neither starts slower nor
 * takes more memory for them. */
#pragma once

#include <stddef.h>

struct library_function {
    const char *name;
    void *pointer; /* to the function pointer to fill in */
};

/* Defines `table`, a struct whose members are named and typed as the library's functions are, and
 * `table_functions` for library_open(). LIST(F, table) must give F(table, function) for each. */
#define DEFINE_LIBRARY(table, LIST)                                                                \
    static struct { LIST(LIBRARY_MEMBER, table) } table;                                           \
    static const struct library_function table##_functions[] = {LIST(LIBRARY_FUNCTION, table)}
#define LIBRARY_MEMBER(table, function) __typeof__(function) *function;
#define LIBRARY_FUNCTION(table, function) {#function, &(table).function},

/* Returns NULL, or the loader's reason. */
const char *library_open(const char *soname, const struct library_function *functions,
                         size_t n_functions);
