#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

const char *library_open(const char *soname, const struct library_function *functions,
                         size_t n_functions) {
    void *library = dlopen(soname, RTLD_NOW);
    for (size_t i = 0; i < n_functions; i++) {
        const void *address = library ? dlsym(library, functions[i].name) : NULL;
        if (!address)
            return dlerror() ?: "a function is missing";
        memcpy(functions[i].pointer, &address, sizeof(address));
    }
    return NULL;
}
