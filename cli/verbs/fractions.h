/* What it means to be guaranteed a fraction of something that tasks take whole, such as a GPU. */
#pragma once

#include "config/config.h"

/* Sentences, to be freed with strings_free(); NULL if there is nothing to say. */
char **fractions_explain(const struct config *config, const struct queue_bounds *bounds);
