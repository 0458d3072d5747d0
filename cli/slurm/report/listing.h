/* What squeue and sinfo share: -o, -O, -S, and listing again and again. */
#pragma once

#include "cli/slurm/report/layout.h"
#include "cli/slurm/syntax/command.h"

struct listing_formats {
    const struct field *fields;
    const char *noun;   /* for errors */
    const char *format; /* unless one is given, as for -o */
    const char *order;
};

/* Reads --format, --Format and --sort. False after saying why. */
bool listing_read_formats(const struct invocation *invocation,
                          const struct listing_formats *formats, struct layout *layout,
                          struct layout *order);
/* With titles, unless --noheader was given. */
void listing_print(const struct invocation *invocation, struct layout *layout, const json_t *rows);
/* Calls `list` once, or with --iterate until it fails. Returns the exit status. */
int listing_repeat(const struct invocation *invocation,
                   int (*list)(const struct invocation *invocation));
