/* Every verb, grouped as the help and the man page list them. */
#pragma once

#include "cli/verb.h"

struct verb_group {
    const char *title;
    const struct verb *const *verbs; /* ends with NULL */
};

/* Ends with {0}. */
extern const struct verb_group verb_groups[];

/* The verb at `position` among all, or NULL past the end. */
const struct verb *verb_at(size_t position);
/* NULL, after a usage error, if there is none of that name. */
const struct verb *verb_find(const char *name);

extern const struct verb verb_check;
extern const struct verb verb_help;
