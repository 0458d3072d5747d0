/* Parses the moment given to --since or --start-at, as people type it and as other programs print
 * it. */
#pragma once

#include <stdbool.h>

/* In seconds since the epoch. A time without a zone is local. */
bool moment_parse(const char *text, double *ret_seconds);
/* For one that is to come: +2h, and 18:00 for the next such time, in place of an age. */
bool moment_parse_ahead(const char *text, double *ret_seconds);
/* 2030-01, this or last, as the local moments at which it and the next month begin. */
bool month_parse(const char *text, double *ret_begin_seconds, double *ret_end_seconds);
