/* Copies tasks' output files to the standard streams, each from where it left off. The files are
 * opened with the caller's own rights: the agent only names them. */
#pragma once

#include "base/json.h"

struct log_files {
    json_t *offsets;      /* by path; null for a file that cannot be read */
    char *last_path;      /* the file that the last heading named */
    bool has_headings;    /* for the files of several tasks */
    int64_t n_last_lines; /* to begin a file with, or negative for all */
    bool has_failed;
    json_t *awaited; /* the paths that we have said we wait for */
};

void log_files_clear(struct log_files *files);

/* What is known of the attempt that writes a file. */
struct log_source {
    const char *node;    /* NULL if it is this one */
    bool may_be_missing; /* it has yet to open the file, or we have yet to see that */
    bool is_overdue;     /* but by now the user should hear of that */
};

void log_files_copy(struct log_files *files, const json_t *path, FILE *stream,
                    struct log_source source);
