#include "cli/library.h"

#include "cli/output.h"

#include <dlfcn.h>
#include <string.h>

bool library_load(const char *soname, const struct library_function *functions,
                  size_t n_functions) {
    void *library = dlopen(soname, RTLD_NOW);
    for (size_t i = 0; i < n_functions; i++) {
        const void *address = library ? dlsym(library, functions[i].name) : NULL;
        if (!address) {
            (void)print_failure("Install the package that has %s: %s.", soname, dlerror());
            return false;
        }
        memcpy(functions[i].pointer, &address, sizeof(address));
    }
    return true;
}
