/* Libraries that only some verbs need are loaded by those verbs, so that submit and run start no
 * slower for them. */
#pragma once

#include "base/library.h"

#include <stdbool.h>

/* Returns false after printing why. */
bool library_load(const char *soname, const struct library_function *functions, size_t n_functions);
