/* Parses the moment given to --since, as people type it and as other programs print it. */
#pragma once

#include <stdbool.h>

/* In seconds since the epoch. A time without a zone is local. */
bool moment_parse(const char *text, double *ret_seconds);
