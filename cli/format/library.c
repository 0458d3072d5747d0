#include "cli/format/library.h"

#include "cli/format/output.h"

bool library_load(const char *soname, const struct library_function *functions,
                  size_t n_functions) {
    const char *cause = library_open(soname, functions, n_functions);
    if (cause)
        (void)print_failure("Install the package that has %s: %s.", soname, cause);
    return !cause;
}
